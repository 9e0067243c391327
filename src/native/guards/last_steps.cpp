#include "guards/last_steps.h"

#include <unistd.h>

#include <map>

#include "guards/support/threads.h"

namespace tb {

constexpr std::chrono::microseconds kLongestLastStep{200};

void LastSteps::wait() noexcept {
  try {
    std::map<int, std::chrono::nanoseconds> first_seen;
    const auto may_linger = [&, self = gettid()](int id) {
      if (id == self || thread_state(id).is_asleep) return false;
      const std::chrono::nanoseconds used = thread_time(id);
      return used - first_seen.try_emplace(id, used).first->second < kLongestLastStep;
    };
    // One that sleeps on a lock may be woken by one that ends later in the same look.
    patience.wait_for([&] {
      const std::vector<int> ids = thread_ids();
      if (std::count_if(ids.begin(), ids.end(), may_linger) > 0) return false;
      const std::vector<int> after = thread_ids();
      return std::includes(after.begin(), after.end(), ids.begin(), ids.end());
    });
  } catch (const std::exception&) {
    // Out of memory: there is nothing better to do than go on.
  }
}

}  // namespace tb
