// The constructors that need more than their C function.
#pragma once

#include "tritonserver_handles.h"

namespace tb {

void construct_parameter(Parameter* self, const std::string& name, nb::handle value);
void construct_metric_family(MetricFamily* self, TRITONSERVER_MetricKind kind,
                             const std::string& name, const std::string& description);

}  // namespace tb
