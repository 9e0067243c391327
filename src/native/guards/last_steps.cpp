#include "guards/last_steps.h"

#include <unistd.h>

#include <map>

#include "guards/new_threads.h"
#include "guards/support/threads.h"

namespace tb {
namespace {

// An instance's thread runs its backend's code after a release, which may free large buffers.
// Other threads at most finish a destructor, and a program may keep many of them busy.
std::chrono::microseconds longest_last_step(const ThreadState& thread) {
  using namespace std::chrono_literals;
  return thread.name == NewThreads::kTritonsOwn ? 10ms : 200us;
}

std::chrono::nanoseconds time_of_others(const std::vector<int>& ids) {
  std::chrono::nanoseconds total{};
  const int self = gettid();
  for (const int id : ids) {
    if (id != self) total += thread_time(id);
  }
  return total;
}

}  // namespace

void LastSteps::wait() noexcept {
  try {
    std::map<int, std::chrono::nanoseconds> first_seen;
    const auto may_linger = [&, self = gettid()](int id) {
      const ThreadState thread = thread_state(id);
      if (id == self || thread.is_asleep) return false;
      const std::chrono::nanoseconds used = thread_time(id);
      return used - first_seen.try_emplace(id, used).first->second < longest_last_step(thread);
    };
    const auto is_quiet = [&](const std::vector<int>& ids) {
      if (std::count_if(ids.begin(), ids.end(), may_linger) > 0) return false;
      const std::vector<int> after = thread_ids();
      return std::includes(after.begin(), after.end(), ids.begin(), ids.end());
    };
    // One that sleeps on a lock may be woken by one that sleeps or ends later in the same look.
    // So a look during which another thread ran has to be confirmed.
    patience.wait_for([&] {
      const std::vector<int> ids = thread_ids();
      const std::chrono::nanoseconds before = time_of_others(ids);
      return is_quiet(ids) && (time_of_others(ids) == before || is_quiet(thread_ids()));
    });
  } catch (const std::exception&) {
    // Out of memory: there is nothing better to do than go on.
  }
}

}  // namespace tb
