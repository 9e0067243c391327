// What the rest of the extension sees of the in-process Python backend.
#pragma once

#include "binding/errors.h"

namespace tb::backend {

// False in a second copy of this library, which Python has not imported.
bool is_bound();

void bind_backend(nb::module_& module);

}  // namespace tb::backend
