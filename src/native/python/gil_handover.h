// Hands the GIL between a client and a model without putting either to sleep.
//
// The two take turns every few microseconds, and a thread that finds the GIL taken sleeps, which
// costs several times that. CPython cannot be asked whether it is free, so we note when we took it,
// and a thread that comes soon after spins until we give it back. This is only a hint: Python code
// may have released the GIL meanwhile, and then the wait just runs out.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>

#include "python/state_lock.h"

namespace tb::gil_handover {

using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::microseconds kShortTurn{40};

struct alignas(64) Turn {
  std::atomic<Clock::time_point> ends_at{};
  std::atomic<pthread_t> owner{};
  std::atomic<int> cpu{-1};
};
inline Turn turn;

inline void before_taking() noexcept {
  if (kIsFreeThreaded) return;
  const pthread_t self = pthread_self();
  const int cpu = sched_getcpu();
  const Clock::time_point start = Clock::now();
  Clock::time_point now = start;
  // An owner on this CPU cannot go on while we spin.
  while (turn.owner != self && turn.cpu != cpu && now < turn.ends_at.load() &&
         now - start < kShortTurn) {
#ifdef __x86_64__
    for (int i = 0; i < 8; ++i) __builtin_ia32_pause();
#endif
    now = Clock::now();
  }
  turn.owner.store(self, std::memory_order_relaxed);
  turn.cpu.store(cpu, std::memory_order_relaxed);
  turn.ends_at.store(now + kShortTurn, std::memory_order_relaxed);
}

// Also for a thread that is about to wait in an event loop, which releases the GIL unseen.
inline void after_releasing() noexcept {
  if (kIsFreeThreaded) return;
  // Another's turn stands: that thread may be asleep on the GIL, and would lose it to us again.
  if (turn.owner == pthread_self()) turn.ends_at = Clock::time_point{};
}

}  // namespace tb::gil_handover
