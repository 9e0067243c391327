#include "tensor/bytes_codec.h"

#include <cstring>
#include <limits>

#include "tensor/tensor_view.h"

namespace tb {
namespace {

using Length = uint32_t;

template <class Function>
size_t for_each_element(const Memory& memory, Function&& function) {
  std::string_view rest(static_cast<const char*>(memory.data), memory.size);
  size_t count = 0;
  for (; !rest.empty(); ++count) {
    Length length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() < sizeof length + length) {
      refuse("BYTES element " + std::to_string(count) + " runs past the end of the buffer");
    }
    function(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return count;
}

void require_count(size_t found, size_t expected) {
  if (found == expected) return;
  refuse("the BYTES buffer holds " + std::to_string(found) + " elements, but the shape has " +
         std::to_string(expected));
}

std::string_view element_bytes(PyObject* element, size_t index) {
  const auto what = [index] { return "element " + std::to_string(index); };
  char* data;
  Py_ssize_t size;
  if (PyBytes_Check(element)) {
    PyBytes_AsStringAndSize(element, &data, &size);
  } else if (PyUnicode_Check(element)) {
    data = const_cast<char*>(PyUnicode_AsUTF8AndSize(element, &size));
    if (!data) {
      PyErr_Clear();
      refuse(what() + " has a lone surrogate, which UTF-8 cannot encode");
    }
  } else if (PyByteArray_Check(element)) {
    data = PyByteArray_AsString(element);
    size = PyByteArray_Size(element);
  } else {
    refuse(what() + " must be str or bytes, not " + nb::inst_name(element).c_str());
  }
  if (size > std::numeric_limits<Length>::max()) refuse(what() + " is over 4 GiB");
  return {data, static_cast<size_t>(size)};
}

// Not through the buffer protocol, which would make another thread's resize fail.
nb::object copy_of_bytearray(nb::handle array) {
  const nb::ft_object_guard unchanging(array);
  return nb::bytes(PyByteArray_AsString(array.ptr()), PyByteArray_Size(array.ptr()));
}

// A list that no other thread can change, of elements that none can.
nb::list frozen(const nb::list& elements) {
  nb::list copy;
  for (nb::handle each : elements) {
    copy.append(PyByteArray_Check(each.ptr()) ? copy_of_bytearray(each) : nb::borrow(each));
  }
  return copy;
}

// No Python code runs between the two passes, so under a GIL the elements cannot change.
nb::object encode(nb::type_object_t<TensorView> type, nb::list elements, Shape shape) {
  if (kIsFreeThreaded) elements = frozen(elements);
  std::vector<std::string_view> views(elements.size());
  size_t size = 0;
  for (size_t i = 0; i < views.size(); ++i) {
    views[i] = element_bytes(PyList_GetItem(elements.ptr(), i), i);
    size += sizeof(Length) + views[i].size();
  }
  TensorData tensor{TRITONSERVER_TYPE_BYTES, std::move(shape), allocate_memory(size)};
  tensor.require_consistent();
  require_count(views.size(), tensor.element_count());
  char* out = static_cast<char*>(tensor.memory.data);
  for (std::string_view view : views) {
    const Length length = static_cast<Length>(view.size());
    std::memcpy(out, &length, sizeof length);
    std::memcpy(out + sizeof length, view.data(), length);
    out += sizeof length + length;
  }
  return make_instance<TensorView>(type, std::move(tensor));
}

nb::list decode(const TensorView& view, bool as_text) {
  const TensorData& tensor = view.tensor;
  if (!tensor.memory.on_host()) refuse("the tensor is in GPU memory");
  nb::list elements;
  const size_t count = for_each_element(tensor.memory, [&](std::string_view bytes) {
    PyObject* element = as_text ? PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), nullptr)
                                : PyBytes_FromStringAndSize(bytes.data(), bytes.size());
    if (!element) throw nb::python_error();
    elements.append(nb::steal(element));
  });
  const Exclusive reading(view.lock);
  if (tensor.data_type == TRITONSERVER_TYPE_BYTES) require_count(count, tensor.element_count());
  return elements;
}

}  // namespace

void require_well_formed_bytes(const TensorData& tensor) {
  if (tensor.data_type != TRITONSERVER_TYPE_BYTES || !tensor.memory.on_host()) return;
  require_count(for_each_element(tensor.memory, [](std::string_view) {}), tensor.element_count());
}

void bind_bytes_codec(nb::module_& module) {
  module.def("encode_bytes", encode, nb::arg("type"), nb::arg("elements"), nb::arg("shape"));
  module.def("decode_bytes", decode, nb::arg("tensor"), nb::arg("as_text") = false);
}

}  // namespace tb
