// capi.Parameter, whose C constructor depends on the type of the value.
#pragma once

#include "tritonserver_handles.h"

namespace tb {

void construct_parameter(Parameter* self, const std::string& name, nb::handle value);

}  // namespace tb
