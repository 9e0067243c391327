// Private copies of BufferAttributes, for where Python could change or keep the original.
#pragma once

#include "tensor/memory.h"
#include "tritonserver_handles.h"

namespace tb {

inline void copy_ipc_handle(TRITONSERVER_BufferAttributes* from,
                            TRITONSERVER_BufferAttributes* to) {
  void* handle = nullptr;
  check(c::BufferAttributesCudaIpcHandle(from, &handle));
  if (handle) check(c::BufferAttributesSetCudaIpcHandle(to, handle));
}

// Describes `memory`, with the IPC handle of `ipc_source` if that is given.
inline std::shared_ptr<TRITONSERVER_BufferAttributes> new_buffer_attributes(
    const Memory& memory, TRITONSERVER_BufferAttributes* ipc_source) {
  TRITONSERVER_BufferAttributes* attributes = nullptr;
  check(c::BufferAttributesNew(&attributes));
  auto owner = own(attributes);
  check(c::BufferAttributesSetByteSize(attributes, memory.size));
  check(c::BufferAttributesSetMemoryType(attributes, memory.type));
  check(c::BufferAttributesSetMemoryTypeId(attributes, memory.type_id));
  if (ipc_source) copy_ipc_handle(ipc_source, attributes);
  return owner;
}

}  // namespace tb
