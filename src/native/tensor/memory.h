// Tensors as the native layer holds them.
#pragma once

#include <memory>

#include "binding/values.h"

namespace tb {

// A span of bytes and whatever keeps it valid. A raw address has neither `block` nor `owner`.
struct Memory {
  void* data = nullptr;
  size_t size = 0;
  TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
  int64_t type_id = 0;
  bool read_only = false;
  std::shared_ptr<void> block;
  PyRef owner;
  PyRef resize_lock{};  // See prevent_resize().

  // Needs the GIL.
  Memory share() const {
    return {data, size, type, type_id, read_only, block, owner.share(), resize_lock.share()};
  }
  bool on_host() const { return type != TRITONSERVER_MEMORY_GPU; }
};

// Aligned host memory with a reference count, which starts at one. Null if there is none left.
void* allocate_block(size_t size) noexcept;
void release_block(void* data) noexcept;
// Adds a reference.
Memory share_block(void* data, size_t size);
Memory allocate_memory(size_t size);

// How each fixed-size Triton type is spelt elsewhere.
struct ElementType {
  TRITONSERVER_DataType data_type;
  uint8_t size;
  uint8_t dlpack_code;
  const char* buffer_format;  // Null if the buffer protocol has none.
};
// Null for BYTES and unknown types.
const ElementType* element_type(TRITONSERVER_DataType data_type);
// INVALID if Triton has no such type.
TRITONSERVER_DataType data_type_of(uint8_t dlpack_code, size_t size);

// Elements in row-major order.
struct TensorData {
  TRITONSERVER_DataType data_type = TRITONSERVER_TYPE_INVALID;
  Shape shape;
  Memory memory;

  TensorData share() const { return {data_type, shape, memory.share()}; }
  size_t element_count() const;
  // Throws unless the shape and type account for exactly the bytes in `memory`.
  void require_consistent() const;
};

}  // namespace tb
