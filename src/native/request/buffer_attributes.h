// Private copies of BufferAttributes, for where Python could change or keep the original.
#pragma once

#include "tensor/tensor_import.h"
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

inline auto describe_anew(const Memory& memory, BufferAttributes& original) {
  return new_buffer_attributes(memory, original.use());
}

inline Memory import_memory(nb::handle source, BufferAttributes& attributes) {
  size_t size;
  TRITONSERVER_MemoryType type;
  int64_t type_id;
  const auto given = attributes.use();
  check(c::BufferAttributesByteSize(given, &size));
  check(c::BufferAttributesMemoryType(given, &type));
  check(c::BufferAttributesMemoryTypeId(given, &type_id));
  return import_memory(source, size, type, type_id);
}

}  // namespace tb
