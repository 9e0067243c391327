// The rows of Model.map that are in flight, or answered and not yet taken.
#pragma once

#include "binding/errors.h"

namespace tb {

void bind_window(nb::module_& module);

}  // namespace tb
