#include "tensor/tensor_view.h"

#include <nanobind/stl/pair.h>

#include <cstring>

#include "python/hooks.h"
#include "tensor/dlpack.h"
#include "tensor/ndarray.h"
#include "tensor/tensor_import.h"

namespace tb {
namespace {

using namespace nb::literals;

// A copy for each export, since a view's shape can be assigned.
struct Geometry {
  Geometry(const Shape& extents, int64_t unit) : values(2 * extents.size()), rank(extents.size()) {
    std::copy(extents.begin(), extents.end(), values.begin());
    for (size_t axis = rank; axis-- > 0;) {
      values[rank + axis] = unit;
      unit *= std::max<int64_t>(values[axis], 1);
    }
  }
  int64_t* shape() { return values.data(); }
  int64_t* strides() { return values.data() + rank; }

  std::vector<int64_t> values;
  size_t rank;
};

void fill_buffer(const TensorView& self, Py_buffer& view, int flags) {
  const Exclusive reading(self.lock);
  const TensorData& tensor = self.tensor;
  if (!tensor.memory.on_host()) throw std::runtime_error("the tensor is in GPU memory");
  if ((flags & PyBUF_WRITABLE) && tensor.memory.read_only) {
    throw std::runtime_error("the tensor is read-only");
  }
  tensor.require_consistent();
  const ElementType* type = element_type(tensor.data_type);
  const bool is_raw = !type || !type->buffer_format;
  if (is_raw && !self.exports_raw_bytes) {
    throw std::runtime_error("the buffer protocol has no format for BYTES or BF16");
  }
  if (is_raw) type = element_type(TRITONSERVER_TYPE_UINT8);

  view = {};
  view.buf = exported_address(tensor.memory);
  view.len = tensor.memory.size;
  view.readonly = tensor.memory.read_only;
  view.itemsize = type->size;
  view.ndim = 1;
  if (flags & PyBUF_FORMAT) view.format = const_cast<char*>(type->buffer_format);
  if (!(flags & PyBUF_ND)) return;
  auto geometry = is_raw ? std::make_unique<Geometry>(Shape{view.len}, type->size)
                         : std::make_unique<Geometry>(tensor.shape, type->size);
  view.ndim = static_cast<int>(geometry->rank);
  view.shape = geometry->shape();
  if ((flags & PyBUF_STRIDES) == PyBUF_STRIDES) view.strides = geometry->strides();
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && !PyBuffer_IsContiguous(&view, 'F')) {
    throw std::runtime_error("the tensor is not in column-major order");
  }
  view.internal = geometry.release();
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  try {
    if (!nb::inst_ready(self)) throw std::runtime_error("the tensor is not initialised");
    fill_buffer(*nb::inst_ptr<TensorView>(self), *view, flags);
    view->obj = Py_NewRef(self);
    return 0;
  } catch (const std::exception& error) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

void release_buffer(PyObject*, Py_buffer* view) noexcept {
  delete static_cast<Geometry*>(view->internal);
}

using Device = std::pair<int32_t, int32_t>;

// Pinned memory counts as CPU memory: most consumers refuse DLPack's own type for it.
Device dlpack_device(const TensorView& self) {
  const Memory& memory = self.tensor.memory;
  if (memory.on_host()) return {dlpack::kCpu, 0};
  return {dlpack::kCuda, static_cast<int32_t>(memory.type_id)};
}

template <class Managed>
struct Export : Managed {
  Export(nb::handle view, const Shape& shape) : view(view), geometry(shape, 1) {}
  PyRef view;
  Geometry geometry;
};

template <class Managed>
nb::object make_capsule(nb::handle view, const ElementType& type, uint64_t flags) {
  const TensorView& self = *nb::inst_ptr<TensorView>(view);
  auto managed = std::make_unique<Export<Managed>>(view, self.tensor.shape);
  dlpack::Tensor& tensor = managed->tensor;
  tensor.data = exported_address(self.tensor.memory);
  std::tie(tensor.device.device_type, tensor.device.device_id) = dlpack_device(self);
  tensor.ndim = static_cast<int32_t>(managed->geometry.rank);
  tensor.dtype = {type.dlpack_code, static_cast<uint8_t>(type.size * 8), 1};
  tensor.shape = managed->geometry.shape();
  tensor.strides = managed->geometry.strides();
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) managed->flags = flags;
  managed->deleter = [](Managed* done) { delete static_cast<Export<Managed>*>(done); };

  nb::object capsule = nb::steal(
      PyCapsule_New(static_cast<Managed*>(managed.get()), Managed::kName, [](PyObject* o) {
        if (!PyCapsule_IsValid(o, Managed::kName)) return;
        auto* unconsumed = static_cast<Managed*>(PyCapsule_GetPointer(o, Managed::kName));
        unconsumed->deleter(unconsumed);
      }));
  if (!capsule) throw nb::python_error();
  managed.release();
  return capsule;
}

Memory copy_to(Device device, const Memory& source) {
  Memory copy;
  if (device == Device{dlpack::kCpu, 0}) {
    copy = allocate_memory(source.size);
  } else if (device.first == dlpack::kCuda) {
    const nb::object owner = hooks::allocate_gpu_memory(source.size, device.second);
    copy =
        import_memory(owner.attr("address"), source.size, TRITONSERVER_MEMORY_GPU, device.second);
    copy.owner = PyRef(owner);
  } else {
    throw nb::buffer_error("a tensor can be exported only to the CPU or to a CUDA device");
  }
  if (copy.on_host() && source.on_host()) {
    std::memcpy(copy.data, exported_address(source), source.size);
  } else {
    hooks::copy_gpu_memory(uintptr_t(copy.data), uintptr_t(source.data), source.size,
                           (source.on_host() ? copy : source).type_id);
  }
  return copy;
}

// `stream` needs no action: neither Triton nor we still write to a tensor that Python can see.
nb::object to_dlpack(nb::pointer_and_handle<TensorView> self, nb::handle /* stream */,
                     std::optional<std::pair<int, int>> max_version, std::optional<Device> device,
                     std::optional<bool> copy) {
  const Exclusive reading(self.p->lock);
  const TensorData& tensor = self.p->tensor;
  tensor.require_consistent();
  const ElementType* type = element_type(tensor.data_type);
  if (!type) throw nb::buffer_error("DLPack has no type for BYTES");
  const Device own = dlpack_device(*self.p), target = device.value_or(own);
  if (target != own && copy == false) throw nb::buffer_error("the tensor is on another device");
  const bool is_versioned = max_version && max_version->first >= 1;
  nb::object view = nb::borrow(self.h);
  uint64_t flags = tensor.memory.read_only ? dlpack::kReadOnly : 0;
  // The old capsule cannot say read-only, so its consumer gets a copy that it may write to.
  if (copy.value_or(target != own || (flags && !is_versioned))) {
    TensorData copied{tensor.data_type, tensor.shape, copy_to(target, tensor.memory)};
    view = make_instance<TensorView>(nb::type<TensorView>(), std::move(copied));
    flags = dlpack::kIsCopied;
  }
  if (is_versioned) return make_capsule<dlpack::Versioned>(view, *type, flags);
  if (flags & dlpack::kReadOnly) throw nb::buffer_error("the tensor is read-only");
  return make_capsule<dlpack::Legacy>(view, *type, flags);
}

void construct(TensorView* self, TRITONSERVER_DataType data_type, Shape shape, nb::handle source,
               std::optional<size_t> size, std::optional<TRITONSERVER_MemoryType> memory_type,
               std::optional<int64_t> memory_type_id, nb::handle owner, bool read_only) {
  TensorData tensor{data_type, std::move(shape),
                    import_memory(source, size, memory_type, memory_type_id)};
  if (!owner.is_none()) {
    tensor.memory.owner = PyRef(owner);
    tensor.memory.resize_lock = prevent_resize(owner);
  }
  tensor.memory.read_only |= read_only;
  tensor.require_consistent();
  new (self) TensorView(std::move(tensor));
}

}  // namespace

void* exported_address(const Memory& memory) {
  alignas(64) static char nothing;
  return memory.data ? memory.data : &nothing;
}

void bind_tensor_view(nb::module_& module) {
  import_numpy();
  static const PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_slot<TensorView>)},
      {Py_tp_clear, reinterpret_cast<void*>(clear_slot<TensorView>)},
      {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {0, nullptr}};
  using View = TensorView;
  nb::class_<View>(module, "TensorView", nb::type_slots(slots))
      .def("__init__", construct, "data_type"_a, "shape"_a, "source"_a, "size"_a = nb::none(),
           "memory_type"_a = nb::none(), "memory_type_id"_a = nb::none(), "owner"_a = nb::none(),
           "read_only"_a = false)
      .def_prop_rw(
          "data_type",
          [](const View& self) {
            const Exclusive reading(self.lock);
            return self.tensor.data_type;
          },
          [](View& self, TRITONSERVER_DataType type) {
            const Exclusive writing(self.lock);
            self.tensor.data_type = type;
          })
      .def_prop_rw(
          "shape",
          [](const View& self) {
            const Exclusive reading(self.lock);
            return to_tuple(self.tensor.shape);
          },
          [](View& self, Shape shape) {
            require_shape(shape, "shape");
            const Exclusive writing(self.lock);
            self.tensor.shape = std::move(shape);
          })
      .def_prop_ro("data_ptr", [](const View& self) { return uintptr_t(self.tensor.memory.data); })
      .def_prop_ro("size", [](const View& self) { return self.tensor.memory.size; })
      .def_prop_ro("memory_type", [](const View& self) { return self.tensor.memory.type; })
      .def_prop_ro("memory_type_id", [](const View& self) { return self.tensor.memory.type_id; })
      .def_prop_ro("read_only", [](const View& self) { return self.tensor.memory.read_only; })
      .def("__dlpack__", to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device);

  module.def("array_over", array_over);
  module.def(
      "lend_array",
      [](nb::type_object_t<View> type, nb::handle array) {
        std::optional<TensorData> tensor = lend_array(array);
        return tensor ? make_instance<View>(type, std::move(*tensor)) : nb::object(nb::none());
      },
      "type"_a, "array"_a.none());
  module.def("is_tensor_source", is_tensor_source, "object"_a.none());
  module.def(
      "import_tensor",
      [](nb::type_object_t<View> type, nb::handle source, bool in_place) {
        return make_instance<View>(type, import_tensor(source, in_place));
      },
      "type"_a, "source"_a, "in_place"_a = false);
}

}  // namespace tb
