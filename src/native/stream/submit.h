// The request path: one call builds and submits a request, and its responses need no GIL.
#pragma once

#include "binding/errors.h"

namespace tb {

// A request that is being served. Its trace may be of any frontend's making.
struct TraceParent {
  virtual ~TraceParent() = default;
  // Null if there is no trace. The child has its parent's callbacks, which delete it.
  virtual TRITONSERVER_InferenceTrace* spawn_child() const = 0;
};

void bind_submit(nb::module_& module);

}  // namespace tb
