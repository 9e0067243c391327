#include "guards/last_steps.h"

#include <dirent.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <memory>

namespace tb {
namespace {

constexpr char kThreads[] = "/proc/self/task/";

// The CPU time that it has used, or 0 if it has ended.
std::chrono::nanoseconds thread_time(int id) {
  // How Linux names a thread's clock. pthread_getcpuclockid does the same, but needs a pthread_t.
  const auto clock = static_cast<clockid_t>(~static_cast<unsigned>(id) << 3 | 6);
  timespec used{};
  clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

// Zero if it sleeps or has ended. An instance's thread runs its backend's code after a release,
// which may free large buffers. Others at most finish a destructor, and many may be busy.
std::chrono::microseconds longest_last_step(int id) {
  using namespace std::chrono_literals;
  // The line reads "id (name) state ...".
  std::string line;
  std::getline(std::ifstream(kThreads + std::to_string(id) + "/stat"), line);
  const size_t open = line.find('('), close = line.rfind(") ");
  if (close == line.npos || line[close + 2] == 'S') return 0us;
  return line.substr(open + 1, close - open - 1) == ThreadName::kTritonsOwn ? 10ms : 200us;
}

std::chrono::nanoseconds time_of_others(const LastSteps::Threads& ids) {
  std::chrono::nanoseconds total{};
  const int self = gettid();
  for (const int id : ids) {
    if (id != self) total += thread_time(id);
  }
  return total;
}

}  // namespace

LastSteps::Threads LastSteps::threads(const Threads& except) {
  Threads ids;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(kThreads), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (const int id = std::atoi(entry->d_name); id && !except.count(id)) ids.insert(id);
  }
  return ids;
}

void LastSteps::wait(const Threads& except) noexcept {
  try {
    std::map<int, std::chrono::nanoseconds> first_seen;
    const auto may_linger = [&, self = gettid()](int id) {
      const std::chrono::microseconds longest = longest_last_step(id);
      if (id == self || !longest.count()) return false;
      const std::chrono::nanoseconds used = thread_time(id);
      return used - first_seen.try_emplace(id, used).first->second < longest;
    };
    const auto is_quiet = [&](const Threads& ids) {
      if (std::count_if(ids.begin(), ids.end(), may_linger) > 0) return false;
      const Threads after = threads(except);
      return std::includes(after.begin(), after.end(), ids.begin(), ids.end());
    };
    // One that sleeps on a lock may be woken by one that sleeps or ends later in the same look.
    // So a look during which another thread ran has to be confirmed.
    patience.wait_for([&] {
      const Threads ids = threads(except);
      const std::chrono::nanoseconds before = time_of_others(ids);
      return is_quiet(ids) && (time_of_others(ids) == before || is_quiet(threads(except)));
    });
  } catch (const std::exception&) {
    // Out of memory: there is nothing better to do than go on.
  }
}

}  // namespace tb
