// Defect: once an ensemble has failed or been cancelled, Triton ignores what its parallel steps
//   answer. Those responses and the request keep their models loaded for ever, so no stop ends.
// Releases: before r26.02.
// Test: test_a_stop_does_not_wait_for_a_cancelled_parallel_ensemble
#pragma once

#include "guards/model_index.h"
#include "guards/support/patience.h"

namespace tb {

constexpr int kFirstMinorVersionToKeepSteps = 66;

// The models that may never be unloaded. Call it without the GIL, once every request is answered
// and every model has been told to unload.
inline std::set<std::string> lost_models(TRITONSERVER_Server* server, ModelIndex& index,
                                         Clock::time_point deadline) {
  std::set<std::string> lost;
  look_until(deadline, [&] {
    lost.clear();
    for (const std::string& name : index.live_names(server)) {
      if (index.is_ensemble(name)) index.add_with_steps(name, lost);
    }
    return lost.empty();
  });
  return lost;
}

}  // namespace tb
