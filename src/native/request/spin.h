// Waking a sleeping thread takes longer than a fast model does, so a short wait is spent awake.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace tb::spin {

using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::nanoseconds kLongest = std::chrono::microseconds(60);

template <class Predicate>
void until(Predicate&& is_over, std::chrono::nanoseconds timeout = kLongest) {
  const Clock::time_point end = Clock::now() + std::min(timeout, kLongest);
  while (!is_over() && Clock::now() < end) std::this_thread::yield();
}

}  // namespace tb::spin
