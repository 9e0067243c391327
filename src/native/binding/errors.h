// Triton errors as C++ and Python exceptions, in both directions.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "python/interpreter.h"
#include "tritonserver_symbols.h"

namespace tb {

// Raised in Python as the TritonError subclass of its code.
class Failure : public std::runtime_error {
 public:
  Failure(TRITONSERVER_Error_Code code, const std::string& message)
      : std::runtime_error(message), code(code) {}
  // Deletes the error.
  static Failure take(TRITONSERVER_Error* error);

  TRITONSERVER_Error* to_triton() const { return c::ErrorNew(code, what()); }
  nb::object to_python() const;

  // Triton carries only a code and a text. While one of these lives, an error that this thread
  // takes back from Triton with the failure's text gets its cause too.
  class InTransit {
   public:
    explicit InTransit(const Failure* failure);
    ~InTransit();
    InTransit(const InTransit&) = delete;

   private:
    const Failure* const outer_;
  };

  TRITONSERVER_Error_Code code;
  // Called with each Python exception that is made of this, to give it a `__cause__`.
  std::shared_ptr<const PyRef> cause;
};

inline void check(TRITONSERVER_Error* error) {
  if (error) throw Failure::take(error);
}

[[noreturn]] void refuse(const std::string& reason);

// For a catch block. Needs the GIL if the exception is Python's.
Failure current_failure();

// For a catch block, with the GIL: reports to sys.unraisablehook.
void report_unraisable(const char* context) noexcept;

// Runs a callback that has no way to tell Triton of a failure.
template <class Function>
void run_callback(const char* context, Function&& function) noexcept {
  WithGil gil;
  if (!gil) return;
  nb::error_scope exception_in_progress;
  try {
    function();
  } catch (const std::exception&) {
    report_unraisable(context);
  }
}

// Runs a callback whose failure becomes a Triton error.
template <class Function>
TRITONSERVER_Error* run_fallible_callback(Function&& function) noexcept {
  WithGil gil;
  if (!gil) return c::ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "the interpreter is exiting");
  nb::error_scope exception_in_progress;
  try {
    function();
    return nullptr;
  } catch (const std::exception&) {
    return current_failure().to_triton();
  }
}

void bind_error_base(nb::module_& module);
void bind_error(nb::module_& module, const char* name, TRITONSERVER_Error_Code code,
                const char* doc);

}  // namespace tb
