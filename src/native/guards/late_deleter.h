// Defect: an instance's thread is off its queue from before a request until just after its
//   release, and Triton can crash if the model is destroyed meanwhile. The sequence batcher can
//   also hang.
// Releases: all.
// Test: test_a_model_goes_as_its_last_request_ends
#pragma once

#include <atomic>

#include "binding/errors.h"

namespace tb {

// A request keeps its model loaded. So one whose model may be going is deleted only once the
// threads have taken their last steps. One for each server.
class LateDeleter {
 public:
  enum class Stamp : uint64_t {};

  // Before a request is made.
  Stamp stamp() noexcept;
  void delete_request(TRITONSERVER_InferenceRequest* request, Stamp stamp) const noexcept;

  // Around whatever may unload a model, without the GIL. A stop has no end.
  void begin_change(bool has_unseen_requests) noexcept;
  void end_change() noexcept { ++changes_ended_; }

 private:
  std::atomic<uint64_t> changes_begun_{0}, changes_ended_{0};
  std::atomic<bool> has_had_request_{false};  // Since the last change.
};

}  // namespace tb
