// Defect: an ensemble cannot fail while more than one of its steps is under way. If a step is still
//   to be scheduled, Triton frees the request twice. Otherwise it keeps the request for ever.
// Releases: before r26.05.
// Test: test_a_failing_parallel_step_is_an_error_and_keeps_nothing
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "binding/errors.h"

namespace tb {

// One request to such an ensemble. Our backend tells a step's failure here, and gives Triton only
// FINAL, so that the ensemble runs out of steps and ends by itself.
class EnsembleRun {
 public:
  // The request parameter that carries `key` to the steps.
  static constexpr const char* kParameter = "tritonbind_ensemble_run";

  static std::shared_ptr<EnsembleRun> begin(uint64_t timeout,
                                            std::function<void(Failure)> on_failure);
  static std::shared_ptr<EnsembleRun> find(int64_t key);

  EnsembleRun(int64_t key, uint64_t timeout, std::function<void(Failure)> on_failure)
      : key(key), timeout(timeout), on_failure_(std::move(on_failure)) {}
  ~EnsembleRun();

  // Only the first counts. The steps then see themselves cancelled.
  void fail(Failure failure);
  bool has_failed() const { return has_failed_; }

  // What keeps the request's inputs alive, if Triton may never release them.
  void keep_inputs(std::shared_ptr<void> inputs);
  // For a failure of Triton's own, which it is too late to hide. No step reads the inputs after it.
  void drop_inputs();
  // Nothing if they have been dropped.
  std::optional<std::shared_ptr<void>> hold_inputs();

  const int64_t key;
  const uint64_t timeout;  // Not given to Triton, whose queues would fail a step with it.
  // Held around each call that moves the ensemble on, so that none fails it while another
  // schedules.
  std::recursive_mutex turn;
  bool takes_turns = true;  // Not where Triton makes one step wait for another.
  // Called with the name of its model as a step leaves its queue.
  std::function<void(const std::string&)> on_step;

 private:
  const std::function<void(Failure)> on_failure_;
  std::atomic<bool> has_failed_{false};
  std::mutex mutex_;
  std::optional<std::shared_ptr<void>> inputs_{nullptr};
};

}  // namespace tb
