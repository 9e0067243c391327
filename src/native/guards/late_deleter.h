// Defect: the sequence batcher can crash or hang if its model is destroyed just after a release.
// Releases: all.
// Test: test_unload_against_a_models_own_threads
#pragma once

#include "binding/errors.h"

namespace tb {

bool is_in_sequence(TRITONSERVER_InferenceRequest* request);

// A request keeps its model loaded, so that of a sequence is deleted 100 ms later.
void delete_later(TRITONSERVER_InferenceRequest* request) noexcept;
bool has_late_deletions();

}  // namespace tb
