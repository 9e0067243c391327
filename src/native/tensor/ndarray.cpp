#include "tensor/ndarray.h"

#include "tensor/tensor_view.h"

namespace tb {
namespace {

// The leading fields, flags and function numbers that NumPy 1 and 2 have in common.
struct Descriptor {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind, code, byte_order;
};

struct Array {
  PyObject head;
  char* data;
  int rank;
  int64_t* shape;
  int64_t* strides;
  PyObject* base;
  Descriptor* descriptor;
  int flags;
  PyObject* weak_references;
};

constexpr int kRowMajor = 0x1, kOwnsData = 0x4, kAligned = 0x100, kWritable = 0x400;
constexpr int kAbiVersion = 0, kArrayType = 2, kDescrFromType = 45, kNewFromDescr = 94,
              kSetBaseObject = 282;
constexpr unsigned kLatestKnownAbi = 0x02000000;

struct Api {
  template <class Function>
  Function* function(int number) const {
    return reinterpret_cast<Function*>(table[number]);
  }
  void** table = nullptr;
  // With a later NumPy, nothing here applies and callers use the buffer protocol.
  bool is_known = false;
};

const Api& api() {
  // Not a guarded static: importing releases the GIL, and another thread could wait holding it.
  static Api loaded;
  if (loaded.table) return loaded;
  const auto version = nb::cast<std::string>(nb::module_::import_("numpy").attr("__version__"));
  const bool is_numpy_1 = version.rfind("1.", 0) == 0;
  const char* module =
      is_numpy_1 ? "numpy.core._multiarray_umath" : "numpy._core._multiarray_umath";
  Api found{
      static_cast<void**>(nb::capsule(nb::module_::import_(module).attr("_ARRAY_API")).data())};
  found.is_known = found.function<unsigned()>(kAbiVersion)() <= kLatestKnownAbi;
  return loaded = found;
}

const Array* as_array(nb::handle object) {
  if (!object || Py_TYPE(object.ptr()) != ndarray_type() || !api().is_known) return nullptr;
  return reinterpret_cast<const Array*>(object.ptr());
}

}  // namespace

PyTypeObject* ndarray_type() { return static_cast<PyTypeObject*>(api().table[kArrayType]); }

std::optional<TensorData> lend_array(nb::handle object) {
  const Array* array = as_array(object);
  if (!array || (~array->flags & (kRowMajor | kAligned))) return std::nullopt;
  const ElementType* type = element_type_of_format(array->descriptor->code);
  if (!type || array->descriptor->byte_order == '>') return std::nullopt;
  TensorData tensor{type->data_type, Shape(array->shape, array->shape + array->rank), {}};
  require_shape(tensor.shape, "shape");
  tensor.memory.data = array->data;
  tensor.memory.size = tensor.element_count() * type->size;
  tensor.memory.read_only = !(array->flags & kWritable);
  tensor.memory.owner = PyRef(object);
  return tensor;
}

nb::object array_over(nb::handle view) {
  const TensorData& tensor = nb::cast<const TensorView&>(view).tensor;
  const ElementType* type = element_type(tensor.data_type);
  if (!type || !type->buffer_format || !tensor.memory.on_host()) return nb::none();
  tensor.require_consistent();
  const Api& numpy = api();
  if (!numpy.is_known) {
    return nb::module_::import_("numpy").attr("asarray")(
        nb::steal(PyMemoryView_FromObject(view.ptr())));
  }
  using New = PyObject*(PyTypeObject*, PyObject*, int, const int64_t*, const int64_t*, void*, int,
                        PyObject*);
  PyObject* descriptor = numpy.function<PyObject*(int)>(kDescrFromType)(*type->buffer_format);
  nb::object array = nb::steal(numpy.function<New>(kNewFromDescr)(
      ndarray_type(), descriptor, tensor.shape.size(), tensor.shape.data(), nullptr,
      exported_address(tensor.memory), tensor.memory.read_only ? 0 : kWritable, nullptr));
  const auto set_base = numpy.function<int(PyObject*, PyObject*)>(kSetBaseObject);
  if (!array || set_base(array.ptr(), view.inc_ref().ptr()) != 0) throw nb::python_error();
  return array;
}

void hold_by_base(Memory& memory) {
  while (const Array* array = as_array(memory.owner.get())) {
    if (!array->base) return;
    std::optional<TensorData> base = lend_array(array->base);
    if (!base && nb::isinstance<TensorView>(array->base)) {
      base = nb::cast<const TensorView&>(nb::handle(array->base)).tensor.share();
    }
    if (!base || base->memory.data != memory.data || base->memory.size != memory.size) return;
    memory = std::move(base->memory);
  }
}

bool is_unshared_array(const Memory& memory) {
  const Array* array = as_array(memory.owner.get());
  return array && array->data == memory.data && (array->flags & kOwnsData) && !array->base &&
         !array->weak_references && Py_REFCNT(memory.owner.get().ptr()) == 1;
}

}  // namespace tb
