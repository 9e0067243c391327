// Triton never forgets a reload that fails in the backend. Its stop then counts that model as
// live, waits out the exit timeout and fails, so we have to see the others unloaded ourselves.
#pragma once

#include <chrono>

#include "binding/errors.h"

namespace tb {

// Whether `failure` is that of a load whose model is still serving.
bool is_failed_reload(TRITONSERVER_Server* server, const Failure& failure);

// False if some model was still there after `limit`. Call it without the GIL.
bool unload_all_models(TRITONSERVER_Server* server, std::chrono::seconds limit);

}  // namespace tb
