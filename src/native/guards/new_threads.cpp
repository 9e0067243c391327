#include "guards/new_threads.h"

#include <dirent.h>

#include <chrono>
#include <fstream>
#include <memory>
#include <thread>

namespace tb {
namespace {

using namespace std::chrono_literals;

// A model may start a thread that never sleeps.
constexpr auto kLongestWait = 250ms;
constexpr char kThreads[] = "/proc/self/task/";

std::set<std::string> thread_ids() {
  std::set<std::string> ids;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(kThreads), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) ids.insert(entry->d_name);
  return ids;
}

bool is_busy(const std::string& id) {
  // The line reads "id (name) state ...", and is empty if the thread has ended.
  std::string line;
  std::getline(std::ifstream(kThreads + id + "/stat"), line);
  const size_t name_end = line.rfind(") ");
  return name_end != line.npos && line[name_end + 2] != 'S';
}

}  // namespace

NewThreads::NewThreads() : earlier_(thread_ids()) {}

void NewThreads::wait_until_idle() const noexcept {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  try {
    for (const std::string& id : thread_ids()) {
      while (!earlier_.count(id) && is_busy(id) && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(200us);
      }
    }
  } catch (const std::exception&) {
    // Out of memory: there is nothing better to do than go on.
  }
}

}  // namespace tb
