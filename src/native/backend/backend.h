// What the rest of the extension sees of the in-process Python backend.
#pragma once

#include "binding/errors.h"

namespace tb::backend {

// For a cancelling stop: fails the requests that models leave open, now and from now on, since each
// keeps its model loaded. Call it without the GIL.
void end_open_requests(const TRITONSERVER_Server* server);

// False in a second copy of this library, which Python has not imported.
bool is_bound();

void bind_backend(nb::module_& module);

}  // namespace tb::backend
