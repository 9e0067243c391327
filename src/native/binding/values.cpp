#include "binding/values.h"

#include <algorithm>
#include <limits>

namespace tb {
namespace {

// As `inspect` would tell, in a twentieth of its time: callbacks are set for each request.
bool defers_its_body(nb::handle callable) {
  constexpr int kGenerator = 0x20, kCoroutine = 0x80, kAsyncGenerator = 0x200;  // inspect.CO_*
  if (PyCFunction_Check(callable.ptr())) return false;
  nb::object code = nb::getattr(callable, "__code__", nb::handle());
  if (!code) {
    if (nb::isinstance(callable, nb::module_::import_("functools").attr("partial"))) {
      return defers_its_body(callable.attr("func"));
    }
    code = nb::getattr(callable.type().attr("__call__"), "__code__", nb::none());
  }
  int flags = 0;
  return nb::try_cast(nb::getattr(code, "co_flags", nb::none()), flags) &&
         (flags & (kGenerator | kCoroutine | kAsyncGenerator));
}

}  // namespace

std::string describe(const Shape& shape) {
  std::string text;
  for (int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

void refuse_type(std::string_view what, const char* expected, nb::handle actual) {
  const std::string message =
      std::string(what) + " must be " + expected + ", not " + nb::inst_name(actual).c_str();
  throw nb::type_error(message.c_str());
}

void require_text(std::string_view text, std::string_view what) {
  if (text.find('\0') != text.npos) refuse(std::string(what) + " contains a NUL character");
}

void require_callable(nb::handle function, std::string_view what) {
  if (!PyCallable_Check(function.ptr())) refuse_type(what, "callable", function);
  if (!defers_its_body(function)) return;
  const std::string message =
      std::string(what) +
      " must be a plain function: Triton's threads would never run the body of an async def or a "
      "generator. To reach an event loop, call loop.call_soon_threadsafe from a plain function";
  throw nb::type_error(message.c_str());
}

PyRef optional_callable(nb::handle function, std::string_view what) {
  if (function.is_none()) return {};
  require_callable(function, what);
  return PyRef(function);
}

void require_shape(const Shape& shape, std::string_view what) {
  int64_t byte_size = sizeof(double);
  for (int64_t extent : shape) {
    if (extent < 0) refuse(std::string(what) + " " + describe(shape) + " has a negative dimension");
    if (__builtin_mul_overflow(byte_size, std::max<int64_t>(extent, 1), &byte_size)) {
      refuse(std::string(what) + " " + describe(shape) + " is too large");
    }
  }
  // Triton cuts the batch size to 32 bits, and with no data to measure it would not notice.
  const bool is_empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  if (is_empty && shape.front() > std::numeric_limits<int32_t>::max()) {
    refuse(std::string(what) + " " + describe(shape) + " is too large");
  }
}

void require_ascending(const std::vector<double>& values, std::string_view what) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != values[i] || (i > 0 && values[i] <= values[i - 1])) {
      refuse(std::string(what) + " must be numbers in strictly ascending order");
    }
  }
}

void require_address(uintptr_t address, std::string_view what) {
  if (address == 0) refuse(std::string(what) + " is a null address");
}

void require_32_bits(uint64_t value, std::string_view what) {
  if (value > std::numeric_limits<uint32_t>::max()) {
    refuse(std::string(what) + " " + std::to_string(value) + " does not fit in 32 bits");
  }
}

void require_known_bits(uint32_t flags, uint32_t known, std::string_view what) {
  if (flags & ~known) refuse(std::string(what) + " " + std::to_string(flags) + " has unknown bits");
}

uint32_t to_bits(nb::handle flags, nb::handle type, uint32_t known, std::string_view what) {
  uint32_t bits;
  if ((!flags.type().is(type) && is_enum_member(flags)) || !nb::try_cast(flags, bits)) {
    const std::string name = nb::cast<std::string>(type.attr("__name__"));
    refuse_type(what, ("a " + name + " or an unsigned 32-bit integer").c_str(), flags);
  }
  require_known_bits(bits, known, what);
  return bits;
}

std::string to_text(nb::handle text, std::string_view what) {
  if (!PyUnicode_Check(text.ptr())) refuse_type(what, "a str", text);
  Py_ssize_t size;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!data) throw nb::python_error();
  std::string result(data, size);
  require_text(result, what);
  return result;
}

std::string to_path(nb::handle path, std::string_view what) {
  nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
  std::string result(encoded.c_str(), encoded.size());
  require_text(result, what);
  return result;
}

ParameterValue to_parameter_value(nb::handle value, std::string_view name) {
  const auto what = [name] { return "parameter '" + std::string(name) + "'"; };
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyUnicode_Check(value.ptr())) return to_text(value, what());
  if (PyFloat_Check(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (PyLong_Check(value.ptr())) {
    int overflow;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow) refuse(what() + " does not fit in a signed 64-bit integer");
    return number;
  }
  if (nb::isinstance(value, nb::module_::import_("numpy").attr("generic"))) {
    nb::object plain = value.attr("item")();
    if (!plain.type().is(value.type())) return to_parameter_value(plain, name);
  }
  refuse(what() + " must be a str, int, float or bool, not " + nb::inst_name(value).c_str());
}

nb::str to_str(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace");
  if (!result) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

nb::tuple to_tuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

nb::object to_python(const ParameterValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return to_str(*text);
  return std::visit([](const auto& number) { return nb::cast(number); }, value);
}

TRITONSERVER_ParameterType parameter_type_of(const ParameterValue& value) {
  constexpr TRITONSERVER_ParameterType kAlternatives[] = {
      TRITONSERVER_PARAMETER_STRING, TRITONSERVER_PARAMETER_INT, TRITONSERVER_PARAMETER_BOOL,
      TRITONSERVER_PARAMETER_DOUBLE};
  return kAlternatives[value.index()];
}

ParameterValue read_parameter(TRITONSERVER_ParameterType type, const void* value) {
  switch (type) {
    case TRITONSERVER_PARAMETER_STRING:
      return std::string(static_cast<const char*>(value));
    case TRITONSERVER_PARAMETER_INT:
      return *static_cast<const int64_t*>(value);
    case TRITONSERVER_PARAMETER_BOOL:
      return *static_cast<const bool*>(value);
    case TRITONSERVER_PARAMETER_DOUBLE:
      return *static_cast<const double*>(value);
    default:
      throw Failure(TRITONSERVER_ERROR_UNSUPPORTED,
                    "cannot read a parameter of type " + std::to_string(type));
  }
}

void set_parameter(TRITONSERVER_InferenceRequest* request, const char* name,
                   const ParameterValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    check(c::InferenceRequestSetStringParameter(request, name, text->c_str()));
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    check(c::InferenceRequestSetIntParameter(request, name, *integer));
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    check(c::InferenceRequestSetBoolParameter(request, name, *flag));
  } else {
    check(c::InferenceRequestSetDoubleParameter(request, name, std::get<double>(value)));
  }
}

TRITONSERVER_ParameterType numbered_for_library(TRITONSERVER_ParameterType type) {
  if (c::InferenceRequestSetDoubleParameter.is_available()) return type;
  if (type == TRITONSERVER_PARAMETER_DOUBLE) {
    throw Failure(TRITONSERVER_ERROR_UNSUPPORTED,
                  "this Triton library lacks DOUBLE parameters, which were added in r24.02");
  }
  return type == TRITONSERVER_PARAMETER_BYTES ? TRITONSERVER_PARAMETER_DOUBLE : type;
}

}  // namespace tb
