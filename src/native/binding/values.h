// Checks and conversions for the plain values that cross the C API.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "binding/errors.h"

namespace tb {

using Shape = std::vector<int64_t>;
// Such as "[2, -1]".
std::string describe(const Shape& shape);
using ParameterValue = std::variant<std::string, int64_t, bool, double>;

[[noreturn]] void refuse_type(std::string_view what, const char* expected, nb::handle actual);

// C would cut the text short at a NUL.
void require_text(std::string_view text, std::string_view what);
// Also refuses a coroutine function and a generator function, whose bodies a call does not run.
void require_callable(nb::handle function, std::string_view what);
// Empty for None.
PyRef optional_callable(nb::handle function, std::string_view what);
void require_shape(const Shape& shape, std::string_view what);
void require_ascending(const std::vector<double>& values, std::string_view what);
void require_address(uintptr_t address, std::string_view what);
void require_32_bits(uint64_t value, std::string_view what);
void require_known_bits(uint32_t flags, uint32_t known, std::string_view what);

// From a member of `type`, or from a plain integer.
uint32_t to_bits(nb::handle flags, nb::handle type, uint32_t known, std::string_view what);
std::string to_text(nb::handle text, std::string_view what);
std::string to_path(nb::handle path, std::string_view what);
// Accepts NumPy scalars too.
ParameterValue to_parameter_value(nb::handle value, std::string_view name);

// Nothing in Triton checks that its strings are UTF-8.
nb::str to_str(std::string_view text);
inline nb::str to_str(const char* text) { return to_str(std::string_view(text ? text : "")); }
inline nb::str text_of(const char* text, size_t size) {
  return to_str(text ? std::string_view(text, size) : "");
}
// Keeps bits that a newer library may set.
template <class Flags>
nb::object to_flags(uint32_t bits) {
  return nb::borrow(nb::type<Flags>())(bits);
}
nb::tuple to_tuple(const Shape& shape);
nb::object to_python(const ParameterValue& value);

TRITONSERVER_ParameterType parameter_type_of(const ParameterValue& value);
ParameterValue read_parameter(TRITONSERVER_ParameterType type, const void* value);
void set_parameter(TRITONSERVER_InferenceRequest* request, const char* name,
                   const ParameterValue& value);

// r24.02 gave DOUBLE the number that BYTES had had.
TRITONSERVER_ParameterType numbered_for_library(TRITONSERVER_ParameterType type);

}  // namespace tb
