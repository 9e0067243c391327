// Defect: when a warm-up fails, the loading thread destroys the instance at once, and crashes if
//   the instance's thread is not yet back at its queue.
// Releases: all.
// Test: test_a_failing_warm_up_is_a_load_error
#pragma once

#include <pthread.h>

#include <atomic>

namespace tb {

// Triton calls no backend between the failure and the crash, so the loading thread is held back
// with a signal. Only our own backend knows the moment. Construct it on the loading thread.
class WarmUpGuard {
 public:
  explicit WarmUpGuard(size_t batches) : batches_left_(batches) {}

  // Whether the batch that is about to be executed is part of the warm-up.
  bool begin_batch() { return batches_left_ > 0 && batches_left_-- > 0; }
  // Before each response to such a batch.
  void before_response(bool is_error) noexcept;

 private:
  const pthread_t loader_ = pthread_self();
  size_t batches_left_;
  std::atomic<bool> has_failed_{false};
};

}  // namespace tb
