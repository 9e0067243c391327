// Defect: Triton's threads report that a load or an unload is over, and only then tidy up. It
//   crashes if the model is destroyed, or the server deleted, before they have.
// Releases: all.
// Test: test_unload_against_a_models_own_threads
#pragma once

#include <sys/prctl.h>

#include <set>

#include "guards/support/patience.h"

namespace tb {

struct LastSteps {
  using Threads = std::set<int>;
  static inline Patience patience{std::chrono::seconds(2)};

  // Such a thread cannot be told from others, but it has only a little work left. So this
  // waits until every thread has ended, sleeps, or has run for longer than that. Without the GIL.
  static void wait(const Threads& except = {}) noexcept;
  static Threads threads(const Threads& except = {});
};

// Names this thread for as long as it lives. The threads that it starts inherit the name.
class ThreadName {
 public:
  // For the start of a server, and so for its loading and instance threads.
  static constexpr char kTritonsOwn[] = "triton";
  // For a model's code, whose threads have no last steps to take.
  static constexpr char kOfModel[] = "triton-model";

  explicit ThreadName(const char* name) {
    prctl(PR_GET_NAME, previous_);
    prctl(PR_SET_NAME, name);
  }
  ~ThreadName() { prctl(PR_SET_NAME, previous_); }
  ThreadName(const ThreadName&) = delete;

 private:
  char previous_[16] = {};
};

}  // namespace tb
