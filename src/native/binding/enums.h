// Enums as arguments. Each is an int to Python, so nanobind would take any one for any other.
#pragma once

#include "python/interpreter.h"

namespace tb {

inline bool is_enum_member(nb::handle value) {
  return !PyLong_CheckExact(value.ptr()) && nb::hasattr(value.type(), "__members__");
}

// Takes a member, or a plain integer that is the value of one.
template <class Enum>
struct EnumCaster {
  bool from_python(nb::handle source, uint32_t flags, nb::detail::cleanup_list* cleanup) noexcept {
    using namespace nb::detail;
    int64_t number;
    const auto read = [&](uint32_t how) {
      return NB_CALL(enum_from_python)(NB_CTX_C(cleanup), &typeid(Enum), source.ptr(), &number,
                                       how);
    };
    if (!read(0) && (is_enum_member(source) || !read(flags))) return false;
    value = static_cast<Enum>(number);
    return true;
  }

  static nb::handle from_cpp(Enum member, nb::rv_policy,
                             nb::detail::cleanup_list* cleanup) noexcept {
    using namespace nb::detail;
    return NB_CALL(enum_from_cpp)(NB_CTX_C(cleanup), &typeid(Enum), static_cast<int64_t>(member));
  }

  using Value = Enum;
  static constexpr auto Name = nb::detail::const_name<Enum>();
  template <class>
  using Cast = Enum&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator Enum&() { return value; }

  Enum value;
};

}  // namespace tb
