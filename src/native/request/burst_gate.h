// Keeps our backend from beginning a batch while a burst of requests is being submitted.
//
// With no idle core, a model's thread takes the submitter's as soon as it is woken, and would so
// run each request of the burst alone.
#pragma once

#include <chrono>
#include <mutex>
#include <shared_mutex>

namespace tb::burst_gate {

// Submitters share it.
inline std::shared_timed_mutex mutex;

// It gives up, since Triton may make a submitter wait for this very thread.
inline void pass() noexcept {
  const std::unique_lock passing(mutex,
                                 std::chrono::system_clock::now() + std::chrono::milliseconds(2));
}

}  // namespace tb::burst_gate
