// Calls into whichever core loaded this backend, whatever its soname.
#pragma once

#include <dlfcn.h>

#include "triton/core/tritonbackend.h"

namespace fixture {

inline void* core_handle = nullptr;

// Carries a Triton error to the place that sends or returns it.
struct Failure {
  TRITONSERVER_Error* error;
};

inline void Check(TRITONSERVER_Error* error) {
  if (error != nullptr) throw Failure{error};
}

}  // namespace fixture

// The function, or null if the core is too old to have it.
#define CORE(name)                                                               \
  ([] {                                                                          \
    static const auto function =                                                 \
        reinterpret_cast<decltype(&name)>(dlsym(::fixture::core_handle, #name)); \
    return function;                                                             \
  }())

#define CALL(name, ...) ::fixture::Check(CORE(TRITONBACKEND_##name)(__VA_ARGS__))

namespace fixture {

inline void Ignore(TRITONSERVER_Error* error) {
  if (error != nullptr) CORE(TRITONSERVER_ErrorDelete)(error);
}

[[noreturn]] inline void Fail(TRITONSERVER_Error_Code code, const char* message) {
  throw Failure{CORE(TRITONSERVER_ErrorNew)(code, message)};
}

}  // namespace fixture
