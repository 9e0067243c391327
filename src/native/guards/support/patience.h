// Waiting for something that Triton does not announce.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace tb {

using Clock = std::chrono::steady_clock;

// Looks often at first, then less and less. False if the deadline came first.
template <class Condition>
bool look_until(Clock::time_point deadline, Condition&& condition) {
  using namespace std::chrono_literals;
  for (Clock::duration pause = 200us; !condition();) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
    pause = std::min<Clock::duration>(pause + pause / 4, 20ms);
  }
  return true;
}

// How long a guard waits, and how often that was not enough.
struct Patience {
  template <class Condition>
  void wait_for(Condition&& condition) {
    if (!look_until(Clock::now() + limit, condition)) ++times_run_out;
  }

  const std::chrono::milliseconds limit;
  std::atomic<unsigned> times_run_out{0};
};

}  // namespace tb
