// Defect: a load returns while the thread of each model instance is still finishing its warm-up
//   call, and Triton crashes if the model is destroyed before that thread is back at its queue.
// Releases: all.
// Test: test_unload_against_a_models_own_threads
#pragma once

#include "guards/support/patience.h"
#include "guards/support/threads.h"

namespace tb {

class NewThreads {
 public:
  // The name that a server starts under, and so that of its loading and instance threads.
  static constexpr char kTritonsOwn[] = "triton";
  // The name to run a model's code under, so that its threads are not waited for.
  static constexpr char kOfModel[] = "triton-model";
  // A native backend may start a thread that never sleeps.
  static inline Patience patience{std::chrono::milliseconds(250)};

  // Until each thread of Triton's that was born since construction has been seen asleep.
  void wait_until_idle() const noexcept;

 private:
  const std::vector<int> earlier_ = thread_ids();
};

}  // namespace tb
