// Defect: a failed response is cached without its error, and comes back as a success.
// Releases: all.
// Test: test_a_failure_is_not_an_answer
#pragma once

#include "binding/handle.h"
#include "tritoncache_symbols.h"

namespace tb {

// For an entry that is about to be inserted. Most failures have none.
bool has_outputs(TRITONCACHE_CacheEntry* entry);
// Such a response cannot be told from a success until it has been inserted.
bool is_failure_with_outputs(TRITONSERVER_InferenceResponse* response);

}  // namespace tb
