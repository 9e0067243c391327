// Defect: an ensemble lets go of its steps on the thread of the last one to answer. If that step
//   was unloaded or replaced meanwhile, it is destroyed before the thread is back at its queue.
// Releases: all.
// Test: test_a_step_goes_as_its_ensembles_last_request_ends
#pragma once

#include <functional>

#include "guards/model_index.h"

namespace tb {

// Keeps the steps of every ensemble loaded over a change. Use it without the GIL.
class HeldSteps {
 public:
  HeldSteps(TRITONSERVER_Server* server, ModelIndex& index);

  bool is_called_through(const std::string& ensemble) const { return steps_.count(ensemble); }
  // Those of these ensembles go once `wait_for_requests` has returned, on a thread of their own.
  // The others go now. All wait for Triton's threads to take their last steps.
  void let_go(const std::set<std::string>& busy_ensembles, std::function<void()> wait_for_requests);

 private:
  std::map<std::string, std::vector<std::shared_ptr<void>>> steps_;  // By ensemble.
};

}  // namespace tb
