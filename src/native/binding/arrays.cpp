#include "binding/arrays.h"

namespace tb {

void require_size(size_t size, size_t least, size_t most, const char* what) {
  if (least <= size && size <= most) return;
  refuse(std::string(what) + " must have a length of " + (least == most ? "" : "at most ") +
         std::to_string(most) + ", not " + std::to_string(size));
}

size_t common_size(std::initializer_list<size_t> sizes, size_t most, const char* what) {
  const auto [shortest, longest] = std::minmax(sizes);
  if (shortest != longest) {
    refuse(std::string("the arrays that ") + what + " counts differ in length: " +
           std::to_string(shortest) + " and " + std::to_string(longest));
  }
  if (longest > most) {
    refuse(std::string(what) + " cannot count " + std::to_string(longest) + " items");
  }
  return longest;
}

bool Bytes::accepts(nb::handle object) {
  return PyBytes_Check(object.ptr()) || PyByteArray_Check(object.ptr()) ||
         PyMemoryView_Check(object.ptr());
}

Bytes::Bytes(nb::handle object, const char* what) {
  if (!accepts(object)) refuse_type(what, "bytes, a bytearray or a memoryview", object);
  // A view of our own, which the caller cannot release, and which stops a bytearray's resize.
  const nb::object view = nb::steal(PyMemoryView_GetContiguous(object.ptr(), PyBUF_READ, 'C'));
  Py_buffer buffer;
  if (!view || PyObject_GetBuffer(view.ptr(), &buffer, PyBUF_SIMPLE) < 0) throw nb::python_error();
  data_ = static_cast<const uint8_t*>(buffer.buf);
  size_ = buffer.len;
  PyBuffer_Release(&buffer);
  owner = std::make_shared<PyRef>(view);
}

Texts::Texts(const std::vector<std::string>& texts, const char* what)
    : texts_(std::make_shared<std::vector<std::string>>(texts)), pointers_(texts.size()) {
  for (size_t i = 0; i < texts.size(); ++i) {
    require_text(texts[i], what);
    pointers_.data()[i] = (*texts_)[i].c_str();
  }
}

Tagged::Tagged(nb::handle value, std::string_view name) {
  if (Bytes::accepts(value)) throw nb::next_overload();
  value_ = to_parameter_value(value, name);
}

const void* Tagged::data() const {
  if (const auto* text = std::get_if<std::string>(&value_)) return text->c_str();
  return std::visit([](const auto& held) -> const void* { return &held; }, value_);
}

}  // namespace tb
