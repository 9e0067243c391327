// The request path: one call builds and submits a request, and its responses need no GIL.
#pragma once

#include "binding/errors.h"

namespace tb {

void bind_submit(nb::module_& module);

}  // namespace tb
