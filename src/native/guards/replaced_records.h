// Defect: if a replaced model is destroyed before its reload has ended, Triton frees its record
//   early, and may then free whichever new record has that address, such as an ensemble's.
// Releases: all.
// Test: test_any_calls_on_models_from_many_threads
#pragma once

#include "guards/support/queries.h"
#include "tritonserver_handles.h"

namespace tb {

// An idle request, which keeps the model alive. Null if it is not loaded.
inline std::shared_ptr<void> hold_model(TRITONSERVER_Server* server, const ModelId& model) {
  TRITONSERVER_InferenceRequest* request = nullptr;
  ignore(c::InferenceRequestNew(&request, server, model.name.c_str(), model.version));
  return request ? own(request) : nullptr;
}

}  // namespace tb
