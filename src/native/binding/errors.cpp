#include "binding/errors.h"

#include <cstring>
#include <map>

#include "binding/values.h"

namespace tb {
namespace {

// Any exception that has it stands for an error of Triton's.
constexpr const char* kCodeAttribute = "__triton_error_code__";

thread_local const Failure* in_transit = nullptr;

nb::handle base_class;
std::map<TRITONSERVER_Error_Code, nb::handle>& class_by_code =
    *new std::map<TRITONSERVER_Error_Code, nb::handle>;

nb::handle add_class(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  const std::string path = nb::cast<std::string>(module.attr("__name__")) + "." + name;
  nb::handle type = PyErr_NewExceptionWithDoc(path.c_str(), doc, base.ptr(), nullptr);
  if (!type) throw nb::python_error();
  module.attr(name) = type;
  return type;
}

void set_python_error(const Failure& failure) {
  nb::object error = failure.to_python();
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

}  // namespace

Failure Failure::take(TRITONSERVER_Error* error) {
  const char* message = c::ErrorMessage(error);
  const TRITONSERVER_Error_Code code = c::ErrorCode(error);
  if (!*message) {
    // A cancellation comes with no message, and some cores call its code "<invalid code>".
    message = code == TRITONSERVER_ERROR_CANCELLED ? "the request was cancelled"
                                                   : c::ErrorCodeString(error);
  }
  Failure failure(code, message);
  // An ensemble puts words of its own before the text.
  if (in_transit && std::strstr(message, in_transit->what())) failure.cause = in_transit->cause;
  c::ErrorDelete(error);
  return failure;
}

nb::object Failure::to_python() const {
  // A newer library may use a code that this build does not know.
  const auto known = class_by_code.find(code);
  nb::object error = (known == class_by_code.end() ? base_class : known->second)(to_str(what()));
  if (cause) cause->get()(error);
  return error;
}

Failure::InTransit::InTransit(const Failure* failure)
    : outer_(std::exchange(in_transit, failure)) {}

Failure::InTransit::~InTransit() { in_transit = outer_; }

void refuse(const std::string& reason) { throw Failure(TRITONSERVER_ERROR_INVALID_ARG, reason); }

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const nb::python_error& error) {
    if (int code; nb::try_cast(nb::getattr(error.value(), kCodeAttribute, nb::none()), code)) {
      nb::object text = nb::steal(PyObject_Str(error.value().ptr()));
      std::string message;
      if (text && nb::try_cast(text, message))
        return Failure(TRITONSERVER_Error_Code(code), message);
      PyErr_Clear();
    }
    return Failure(TRITONSERVER_ERROR_INTERNAL, error.what());
  } catch (const std::bad_alloc&) {
    return Failure(TRITONSERVER_ERROR_UNAVAILABLE, "out of memory");
  } catch (const std::exception& error) {
    return Failure(TRITONSERVER_ERROR_INTERNAL, error.what());
  }
}

void report_unraisable(const char* context) noexcept {
  try {
    try {
      throw;
    } catch (nb::python_error&) {
      throw;
    } catch (const std::exception&) {
      set_python_error(current_failure());
      throw nb::python_error();
    }
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(context);
  }
}

void bind_error_base(nb::module_& module) {
  base_class = add_class(module, "TritonError", PyExc_Exception, "Base of all Triton errors.");
  base_class.attr("row") = nb::none();
  base_class.attr(kCodeAttribute) = static_cast<int>(TRITONSERVER_ERROR_INTERNAL);
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const Failure& failure) {
      set_python_error(failure);
    }
  });
}

void bind_error(nb::module_& module, const char* name, TRITONSERVER_Error_Code code,
                const char* doc) {
  class_by_code[code] = add_class(module, name, base_class, doc);
  class_by_code[code].attr(kCodeAttribute) = static_cast<int>(code);
}

}  // namespace tb
