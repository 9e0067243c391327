#include "guards/new_threads.h"

#include <iterator>

namespace tb {

void NewThreads::wait_until_idle() const noexcept {
  try {
    const std::vector<int> now = thread_ids();
    std::vector<int> busy;
    std::set_difference(now.begin(), now.end(), earlier_.begin(), earlier_.end(),
                        std::back_inserter(busy));
    const auto is_idle = [](int id) {
      const ThreadState state = thread_state(id);
      return state.is_asleep || state.name != kTritonsOwn;
    };
    patience.wait_for([&] {
      busy.erase(std::remove_if(busy.begin(), busy.end(), is_idle), busy.end());
      return busy.empty();
    });
  } catch (const std::exception&) {
    // Out of memory: there is nothing better to do than go on.
  }
}

}  // namespace tb
