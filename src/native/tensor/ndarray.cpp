#include "tensor/ndarray.h"

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION  // Which NumPy 1.26 shares.
#include <numpy/ndarrayobject.h>

#include "tensor/dlpack.h"
#include "tensor/tensor_view.h"

static_assert(NPY_ABI_VERSION >= 0x02000000, "only a build with NumPy 2 runs on both 1.26 and 2");

namespace tb {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return object && is_plain_array(object) ? reinterpret_cast<PyArrayObject*>(object.ptr())
                                          : nullptr;
}

// By number, since the types of other packages reuse the letters of NumPy's own.
TRITONSERVER_DataType data_type_of_array(PyArrayObject* array) {
  const size_t size = PyArray_ITEMSIZE(array);
  if (PyArray_ISFLOAT(array)) return data_type_of(dlpack::kFloat, size);
  if (PyArray_ISSIGNED(array)) return data_type_of(dlpack::kInt, size);
  if (PyArray_ISUNSIGNED(array)) return data_type_of(dlpack::kUInt, size);
  return PyArray_ISBOOL(array) ? TRITONSERVER_TYPE_BOOL : TRITONSERVER_TYPE_INVALID;
}

bool has_one_reference(nb::handle object) {
#ifdef Py_GIL_DISABLED
  // Until its maker lets go, the count has two parts, which only that thread can read at one
  // moment. PyUnstable_Object_IsUniquelyReferenced says no for ever once there has been a weak
  // reference.
  const bool has_maker = _Py_atomic_load_uintptr(&object.ptr()->ob_tid) != 0;
  if (has_maker && !_Py_IsOwnedByCurrentThread(object.ptr())) return false;
#endif
  return Py_REFCNT(object.ptr()) == 1;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }

bool is_plain_array(nb::handle object) { return PyArray_CheckExact(object.ptr()); }

bool holds_references(nb::handle object) {
  return is_array(object) &&
         PyDataType_REFCHK(PyArray_DESCR(reinterpret_cast<PyArrayObject*>(object.ptr())));
}

// resize() refuses an array that has a weak reference. A strong one it may overlook: on request,
// and with CPython 3.14 before NumPy 2.4.
PyRef prevent_resize(nb::handle object) {
  while (object && is_array(object)) {
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) return PyRef(nb::weakref(object));
    object = PyArray_BASE(array);
  }
  return {};
}

std::optional<TensorData> lend_array(nb::handle object) {
  PyArrayObject* array = as_array(object);
  if (!array || !PyArray_ISCARRAY_RO(array)) return std::nullopt;
  const TRITONSERVER_DataType data_type = data_type_of_array(array);
  if (data_type == TRITONSERVER_TYPE_INVALID) return std::nullopt;
  const npy_intp* shape = PyArray_SHAPE(array);
  TensorData tensor{data_type, Shape(shape, shape + PyArray_NDIM(array)), {}};
  require_shape(tensor.shape, "shape");
  tensor.memory.data = PyArray_DATA(array);
  tensor.memory.size = tensor.element_count() * PyArray_ITEMSIZE(array);
  tensor.memory.read_only = !PyArray_ISWRITEABLE(array);
  tensor.memory.owner = PyRef(object);
  tensor.memory.resize_lock = prevent_resize(object);
  return tensor;
}

nb::object array_over(nb::handle view) {
  const TensorView& self = nb::cast<const TensorView&>(view);
  const Exclusive reading(self.lock);
  const TensorData& tensor = self.tensor;
  const ElementType* type = element_type(tensor.data_type);
  if (!type || !type->buffer_format || !tensor.memory.on_host()) return nb::none();
  tensor.require_consistent();
  nb::object array = nb::steal(PyArray_NewFromDescr(
      &PyArray_Type, PyArray_DescrFromType(*type->buffer_format), tensor.shape.size(),
      tensor.shape.data(), nullptr, exported_address(tensor.memory),
      tensor.memory.read_only ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (!array || PyArray_SetBaseObject(as_array(array), view.inc_ref().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

void hold_by_base(Memory& memory) {
  while (PyArrayObject* array = as_array(memory.owner.get())) {
    const nb::handle holder = PyArray_BASE(array);
    if (!holder) return;
    std::optional<TensorData> base = lend_array(holder);
    if (!base && nb::isinstance<TensorView>(holder)) {
      base = nb::cast<const TensorView&>(holder).share();
    }
    if (!base || base->memory.data != memory.data || base->memory.size != memory.size) return;
    memory = std::move(base->memory);
  }
}

bool is_unshared_array(Memory& memory) {
  PyArrayObject* array = as_array(memory.owner.get());
  if (!array || PyArray_DATA(array) != memory.data || !has_one_reference(memory.owner.get()) ||
      !PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) || PyArray_BASE(array)) {
    return false;
  }
  // Our own weak reference does not count.
  memory.resize_lock = {};
  // Counted again, since another thread may have just traded a weak reference for a strong one.
  const bool is_watched = reinterpret_cast<PyArrayObject_fields*>(array)->weakreflist;
  if (!is_watched && has_one_reference(memory.owner.get())) return true;
  memory.resize_lock = prevent_resize(memory.owner.get());
  return false;
}

}  // namespace tb
