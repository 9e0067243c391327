// Hands the GIL between a client and a model without putting either to sleep.
//
// The two take turns every few microseconds, and a thread that finds the GIL taken sleeps, which
// costs several times that. CPython cannot be asked whether it is free, so we note when we took it,
// and a thread that comes soon after spins until we give it back. This is only a hint: Python code
// may have released the GIL meanwhile, and then the wait just runs out.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>

namespace tb::gil_handover {

using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::microseconds kShortTurn{40};
inline constexpr Clock::time_point kFree{};

alignas(64) inline std::atomic<Clock::time_point> taken_at{kFree};
inline std::atomic<int> taken_on_cpu{-1};

inline void before_taking() noexcept {
  const int cpu = sched_getcpu();
  const Clock::time_point start = Clock::now();
  for (Clock::time_point now = start; now - start < kShortTurn; now = Clock::now()) {
    Clock::time_point seen = taken_at.load(std::memory_order_relaxed);
    // A holder on this CPU cannot go on while we spin.
    const bool is_over = now - seen >= kShortTurn || taken_on_cpu == cpu;
    if (is_over && taken_at.compare_exchange_weak(seen, now)) {
      taken_on_cpu.store(cpu, std::memory_order_relaxed);
      return;
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

// Also for a thread that is about to wait in an event loop, which releases the GIL unseen.
inline void after_releasing() noexcept { taken_at.store(kFree, std::memory_order_release); }

}  // namespace tb::gil_handover
