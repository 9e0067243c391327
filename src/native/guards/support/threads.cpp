#include "guards/support/threads.h"

#include <dirent.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <memory>

namespace tb {

constexpr char kThreads[] = "/proc/self/task/";

ThreadName::ThreadName(const std::string& name) {
  prctl(PR_GET_NAME, previous_);
  prctl(PR_SET_NAME, name.c_str());
}

ThreadName::~ThreadName() { prctl(PR_SET_NAME, previous_); }

std::vector<int> thread_ids() {
  std::vector<int> ids;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(kThreads), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (const int id = std::atoi(entry->d_name)) ids.push_back(id);
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

ThreadState thread_state(int id) {
  // The line reads "id (name) state ...".
  std::string line;
  std::getline(std::ifstream(kThreads + std::to_string(id) + "/stat"), line);
  const size_t open = line.find('('), close = line.rfind(") ");
  if (close == line.npos) return {};
  return {line.substr(open + 1, close - open - 1), line[close + 2] == 'S'};
}

std::chrono::nanoseconds thread_time(int id) {
  // How Linux names a thread's clock. pthread_getcpuclockid does the same, but needs a pthread_t.
  const auto clock = static_cast<clockid_t>(~static_cast<unsigned>(id) << 3 | 6);
  timespec used{};
  clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace tb
