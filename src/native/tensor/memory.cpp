#include "tensor/memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "tensor/dlpack.h"

namespace tb {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 << 20;

// Lies just before the data.
struct BlockHeader {
  void* allocation;
  std::atomic<size_t> references;
};

BlockHeader* header_of(void* data) { return static_cast<BlockHeader*>(data) - 1; }

constexpr ElementType kElementTypes[] = {
    {TRITONSERVER_TYPE_FP32, 4, dlpack::kFloat, "f"},
    {TRITONSERVER_TYPE_FP16, 2, dlpack::kFloat, "e"},
    {TRITONSERVER_TYPE_FP64, 8, dlpack::kFloat, "d"},
    {TRITONSERVER_TYPE_BF16, 2, dlpack::kBfloat, nullptr},
    {TRITONSERVER_TYPE_INT8, 1, dlpack::kInt, "b"},
    {TRITONSERVER_TYPE_INT16, 2, dlpack::kInt, "h"},
    {TRITONSERVER_TYPE_INT32, 4, dlpack::kInt, "i"},
    {TRITONSERVER_TYPE_INT64, 8, dlpack::kInt, "l"},
    {TRITONSERVER_TYPE_UINT8, 1, dlpack::kUInt, "B"},
    {TRITONSERVER_TYPE_UINT16, 2, dlpack::kUInt, "H"},
    {TRITONSERVER_TYPE_UINT32, 4, dlpack::kUInt, "I"},
    {TRITONSERVER_TYPE_UINT64, 8, dlpack::kUInt, "L"},
    {TRITONSERVER_TYPE_BOOL, 1, dlpack::kBool, "?"},
};
static_assert(sizeof(long) == 8, "NumPy's int64 is spelt 'l'");

}  // namespace

void* allocate_block(size_t size) noexcept {
  size_t padded;
  if (__builtin_add_overflow(size, sizeof(BlockHeader) + kAlignment, &padded)) return nullptr;
  void* allocation = std::malloc(padded);
  if (!allocation) return nullptr;
  void* data = static_cast<BlockHeader*>(allocation) + 1;
  std::align(kAlignment, size, data, padded);
  void* pages = data;
  // As NumPy does. A fault for each small page would cost more than filling it.
  if (size >= 2 * kHugePage && std::align(kHugePage, kHugePage, pages, size)) {
    madvise(pages, size - size % kHugePage, MADV_HUGEPAGE);
  }
  new (header_of(data)) BlockHeader{allocation, 1};
  return data;
}

void release_block(void* data) noexcept {
  if (--header_of(data)->references == 0) std::free(header_of(data)->allocation);
}

Memory share_block(void* data, size_t size) {
  ++header_of(data)->references;
  Memory memory;
  memory.data = data;
  memory.size = size;
  memory.block.reset(data, release_block);
  return memory;
}

Memory allocate_memory(size_t size) {
  const std::unique_ptr<void, void (*)(void*)> data(allocate_block(size), release_block);
  if (!data) throw std::bad_alloc();
  return share_block(data.get(), size);
}

const ElementType* element_type(TRITONSERVER_DataType data_type) {
  for (const ElementType& type : kElementTypes) {
    if (type.data_type == data_type) return &type;
  }
  return nullptr;
}

TRITONSERVER_DataType data_type_of(uint8_t dlpack_code, size_t size) {
  for (const ElementType& type : kElementTypes) {
    if (type.dlpack_code == dlpack_code && type.size == size) return type.data_type;
  }
  return TRITONSERVER_TYPE_INVALID;
}

size_t TensorData::element_count() const {
  size_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

void TensorData::require_consistent() const {
  require_shape(shape, "shape");
  const ElementType* type = element_type(data_type);
  if (!type && data_type != TRITONSERVER_TYPE_BYTES) refuse("the tensor has no Triton data type");
  const size_t needed = element_count() * (type ? type->size : sizeof(uint32_t));
  if (type ? memory.size == needed : memory.size >= needed) return;
  refuse(std::to_string(element_count()) + " elements of " + c::DataTypeString(data_type) +
         " need " + (type ? "" : "at least ") + std::to_string(needed) +
         " bytes, but the buffer has " + std::to_string(memory.size));
}

}  // namespace tb
