#include "tensor/tensor_import.h"

#include <algorithm>
#include <cstring>

#include "python/hooks.h"
#include "tensor/dlpack.h"
#include "tensor/ndarray.h"
#include "tensor/tensor_view.h"

namespace tb {
namespace {

static_assert(std::is_same_v<Py_ssize_t, int64_t>);
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

struct Layout {
  size_t item_size;
  const int64_t* strides;  // Null if row-major.
  int64_t stride_unit;     // In bytes.
  bool is_swapped;
};

bool is_row_major(const Shape& shape, const Layout& layout) {
  if (!layout.strides) return true;
  int64_t expected = layout.item_size;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && layout.strides[axis] * layout.stride_unit != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

template <size_t kSize>
void gather_items(char* to, const char* from, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * stride, kSize);
}

char* gather(char* to, const char* from, const Shape& shape, const Layout& layout, size_t axis) {
  const size_t size = layout.item_size;
  if (axis == shape.size()) return std::copy_n(from, size, to);
  const int64_t count = shape[axis];
  const int64_t stride = layout.strides[axis] * layout.stride_unit;
  if (axis + 1 == shape.size()) {
    if (stride == static_cast<int64_t>(size)) return std::copy_n(from, count * size, to);
    const auto copy = size == 1   ? gather_items<1>
                      : size == 2 ? gather_items<2>
                      : size == 4 ? gather_items<4>
                      : size == 8 ? gather_items<8>
                                  : nullptr;
    if (copy) {
      copy(to, from, count, stride);
      return to + count * size;
    }
  }
  for (int64_t i = 0; i < count; ++i) to = gather(to, from + i * stride, shape, layout, axis + 1);
  return to;
}

// Sets the size of `tensor.memory`, and replaces it with a copy if Triton cannot read it as it is.
void normalize(TensorData& tensor, const Layout& layout, bool in_place) {
  require_shape(tensor.shape, "shape");
  Memory& memory = tensor.memory;
  if (__builtin_mul_overflow(tensor.element_count(), layout.item_size, &memory.size)) {
    refuse("the tensor is too large");
  }
  if (memory.size == 0) return;
  const bool in_order = is_row_major(tensor.shape, layout);
  const bool is_aligned = tensor.data_type == TRITONSERVER_TYPE_INVALID ||
                          reinterpret_cast<uintptr_t>(memory.data) % layout.item_size == 0;
  if (in_order && is_aligned && !layout.is_swapped) return;
  if (in_place) refuse("the buffer must be contiguous, aligned and in native byte order");
  if (!memory.on_host()) refuse("a GPU tensor must be contiguous");

  Memory copy = allocate_memory(memory.size);
  char* to = static_cast<char*>(copy.data);
  const char* from = static_cast<const char*>(memory.data);
  if (in_order) {
    std::memcpy(to, from, copy.size);
  } else {
    gather(to, from, tensor.shape, layout, 0);
  }
  if (layout.is_swapped) {
    for (char* item = to; item < to + copy.size; item += layout.item_size) {
      std::reverse(item, item + layout.item_size);
    }
  }
  memory = std::move(copy);
}

TRITONSERVER_DataType data_type_of_format(const char* format, size_t size) {
  if (!format) return TRITONSERVER_TYPE_INVALID;
  if (format[0] && std::strchr("@=<>!", format[0])) ++format;
  if (!format[0] || format[1]) return TRITONSERVER_TYPE_INVALID;
  if (std::strchr("fde", *format)) return data_type_of(dlpack::kFloat, size);
  if (std::strchr("bhilqn", *format)) return data_type_of(dlpack::kInt, size);
  if (std::strchr("BHILQN", *format)) return data_type_of(dlpack::kUInt, size);
  return *format == '?' ? data_type_of(dlpack::kBool, size) : TRITONSERVER_TYPE_INVALID;
}

struct BufferExport : Py_buffer {
  explicit BufferExport(nb::handle exporter) {
    if (PyObject_GetBuffer(exporter.ptr(), this, PyBUF_RECORDS_RO) == 0) return;
    // NumPy has no format for some types, bfloat16 among them.
    PyErr_Clear();
    if (PyObject_GetBuffer(exporter.ptr(), this, PyBUF_STRIDED_RO) != 0) throw nb::python_error();
  }
  ~BufferExport() { PyBuffer_Release(this); }
  BufferExport(const BufferExport&) = delete;

  TRITONSERVER_DataType data_type() const { return data_type_of_format(format, itemsize); }

  // `source` is the object whose memory this is.
  TensorData to_tensor(nb::handle source, bool in_place) const {
    if (holds_references(source) || (format && std::strcmp(format, "O") == 0)) {
      refuse("an object array has no bytes to send");
    }
    TensorData tensor{data_type(), Shape(shape, shape + ndim), {}};
    tensor.memory.data = buf;
    tensor.memory.read_only = readonly;
    tensor.memory.owner = PyRef(obj);
    tensor.memory.resize_lock = prevent_resize(source);
    const bool is_swapped =
        tensor.data_type != TRITONSERVER_TYPE_INVALID && (*format == '>' || *format == '!');
    normalize(tensor, {static_cast<size_t>(itemsize), strides, 1, is_swapped}, in_place);
    return tensor;
  }
};

// Exporters other than arrays can be resized unless a view is held.
TensorData import_buffer(nb::handle object, bool in_place) {
  nb::object view = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!view) throw nb::python_error();
  return BufferExport(view).to_tensor(view.attr("obj"), in_place);
}

TRITONSERVER_MemoryType memory_type_of(int32_t device_type) {
  switch (device_type) {
    case dlpack::kCpu:
      return TRITONSERVER_MEMORY_CPU;
    case dlpack::kCudaHost:
      return TRITONSERVER_MEMORY_CPU_PINNED;
    case dlpack::kCuda:
    case dlpack::kCudaManaged:
      return TRITONSERVER_MEMORY_GPU;
    default:
      refuse("Triton cannot read memory of DLPack device type " + std::to_string(device_type));
  }
}

template <class Managed>
TensorData consume_capsule(nb::handle capsule, bool in_place) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  TensorData tensor;
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    if (managed->major != dlpack::kMajorVersion) {
      refuse("DLPack version " + std::to_string(managed->major) + " is not supported");
    }
    tensor.memory.read_only = managed->flags & dlpack::kReadOnly;
  }
  tensor.memory.owner = PyRef(nb::capsule(managed, [](void* pointer) noexcept {
    auto* owned = static_cast<Managed*>(pointer);
    nb::error_scope exception_in_progress;
    if (owned->deleter) owned->deleter(owned);
  }));
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);

  const dlpack::Tensor& source = managed->tensor;
  if (source.dtype.lanes != 1 || source.dtype.bits == 0 || source.dtype.bits % 8 != 0) {
    refuse("Triton has no data type with vector or sub-byte elements");
  }
  const uint8_t size = source.dtype.bits / 8;
  tensor.data_type = data_type_of(source.dtype.code, size);
  tensor.shape.assign(source.shape, source.shape + source.ndim);
  tensor.memory.data = static_cast<char*>(source.data) + source.byte_offset;
  tensor.memory.type = memory_type_of(source.device.device_type);
  tensor.memory.type_id = tensor.memory.on_host() ? 0 : source.device.device_id;
  normalize(tensor, {size, source.strides, size, false}, in_place);
  return tensor;
}

TensorData import_capsule(nb::handle capsule, bool in_place) {
  const nb::ft_object_guard only_consumer(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Versioned::kName)) {
    return consume_capsule<dlpack::Versioned>(capsule, in_place);
  }
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Legacy::kName)) {
    return consume_capsule<dlpack::Legacy>(capsule, in_place);
  }
  refuse("not a DLPack capsule, or one that was already consumed");
}

bool is_producer(nb::handle object) {
  return nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__cuda_array_interface__");
}

}  // namespace

void wait_until_written(const Memory& memory) {
  if (!memory.on_host()) hooks::synchronize_gpu(memory.type_id);
}

bool is_tensor_source(nb::handle object) {
  return PyObject_CheckBuffer(object.ptr()) || PyCapsule_CheckExact(object.ptr()) ||
         is_producer(object);
}

TensorData import_tensor(nb::handle object, bool in_place) {
  if (std::optional<TensorData> tensor = lend_array(object)) return std::move(*tensor);
  if (nb::isinstance<TensorView>(object)) {
    TensorData tensor = nb::cast<const TensorView&>(object).share();
    tensor.require_consistent();
    return tensor;
  }
  if (is_array(object)) return BufferExport(object).to_tensor(object, in_place);
  if (PyCapsule_CheckExact(object.ptr()) || is_producer(object)) {
    const nb::object exported =
        PyCapsule_CheckExact(object.ptr()) ? nb::borrow(object) : hooks::export_of(object);
    TensorData tensor = nb::isinstance<TensorView>(exported) ? import_tensor(exported)
                                                             : import_capsule(exported, in_place);
    wait_until_written(tensor.memory);
    return tensor;
  }
  if (PyObject_CheckBuffer(object.ptr())) return import_buffer(object, in_place);
  refuse_type("tensor data", "a buffer or a DLPack object", object);
}

std::optional<TensorData> import_plain_tensor(nb::handle object) {
  if (auto tensor = lend_array(object); tensor && !tensor->shape.empty()) return tensor;
  if (is_plain_array(object)) {
    const BufferExport buffer(object);
    if (buffer.ndim == 0 || buffer.data_type() == TRITONSERVER_TYPE_INVALID) return std::nullopt;
    return buffer.to_tensor(object, false);
  }
  if (nb::isinstance<TensorView>(object)) return import_tensor(object);
  return std::nullopt;
}

Memory import_memory(nb::handle source, std::optional<size_t> size,
                     std::optional<TRITONSERVER_MemoryType> type, std::optional<int64_t> type_id,
                     bool for_writing) {
  Memory memory;
  if (PyLong_Check(source.ptr()) && !PyBool_Check(source.ptr())) {
    uintptr_t address = 0;
    if (!nb::try_cast(source, address)) refuse("the address is out of range");
    if (!size) refuse("a raw address needs a byte size");
    if (address == 0 && *size > 0) refuse("the address is null");
    memory.data = reinterpret_cast<void*>(address);
  } else {
    memory = import_tensor(source, for_writing).memory;
    if (for_writing && memory.read_only) refuse("the buffer is read-only");
    if (size.value_or(0) > memory.size) {
      refuse(std::to_string(*size) + " bytes do not fit in a buffer of " +
             std::to_string(memory.size));
    }
    const bool on_host = type.value_or(memory.type) != TRITONSERVER_MEMORY_GPU;
    const bool on_same_device = on_host || type_id.value_or(memory.type_id) == memory.type_id;
    if (on_host != memory.on_host() || !on_same_device) {
      refuse("the memory type or its id is not that of the buffer");
    }
  }
  memory.size = size.value_or(memory.size);
  memory.type = type.value_or(memory.type);
  memory.type_id = type_id.value_or(memory.type_id);
  return memory;
}

}  // namespace tb
