// Python callables that Triton calls back: what the generated trampolines are made of.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "binding/values.h"

namespace tb {

// What one run of a trampoline calls. False if there is no such callable, or no longer.
struct Callee {
  explicit operator bool() const { return function.is_valid(); }
  // For a callback that owes Triton an answer.
  void require(const char* name) const;

  nb::object function, userp;
  nb::object holder{};  // The handle that keeps the callable, if one does.
};

// Callables by the names of their parameters, and the object that stands for the user pointer.
// It has no lock, and runs no Python code until it is destroyed: its owner may use it under one.
class Closure {
 public:
  Closure() = default;
  explicit Closure(nb::handle userp);

  // Triton is given this and never a pointer, so a call that comes too late finds nothing.
  void* key() const { return reinterpret_cast<void*>(key_); }
  bool is_empty() const { return callables_.empty(); }

  // `name` has to be static.
  void add(const char* name, nb::handle function);
  void add_optional(const char* name, nb::handle function);
  Callee find(std::string_view name) const;

  // A copy with the same key. A `userp` replaces this one's.
  Closure share(nb::handle userp = {}) const;
  // Takes the callables of `other`, and leaves it those that they replace.
  void exchange_with(Closure& other);
  void move_into(Closure& other, std::string_view name);

  void traverse(Visitor& visit) const;

 private:
  struct Callable {
    std::string_view name;
    PyRef function;
  };

  uintptr_t key_ = 0;
  PyRef userp_;
  std::vector<Callable> callables_;
};

// Keeps a closure that no handle holds, each of its callables for its scope.
class Registration {
 public:
  // The callable `name` is dropped when `event` comes: the call of a callable, or kReturn.
  struct End {
    std::string_view name, event;
  };
  static constexpr std::string_view kReturn = "return";

  // A callable with no End is kept until exit. All are dropped here unless accepted() is called.
  Registration(Closure closure, std::initializer_list<End> ends);
  ~Registration();
  Registration(const Registration&) = delete;
  void accepted() { is_accepted_ = true; }

  // Also drops the callables that this call ends.
  static Callee find(std::string_view name, void* key);
  static void drop_all();

 private:
  void* const key_;
  bool is_accepted_ = false;
};

// The result of `callable`, which has to have one item for each of `names`.
nb::tuple require_tuple(nb::handle result, const char* callable,
                        std::initializer_list<const char*> names);

template <class T>
T from_python(nb::handle value, const char* what, const char* expected) {
  T result{};
  if (!nb::try_cast(value, result)) refuse_type(what, expected, value);
  return result;
}

template <class T>
nb::tuple tuple_of(const T* items, size_t count) {
  return nb::tuple(nb::cast(items ? std::vector<T>(items, items + count) : std::vector<T>()));
}

}  // namespace tb
