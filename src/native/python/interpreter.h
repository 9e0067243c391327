// Crossing between Python and Triton's threads, up to exit and across fork.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

namespace nb = nanobind;

namespace tb {

bool holds_gil() noexcept;

// True under a WithGil. Waiting for a server there could mean waiting for this very thread.
bool in_callback() noexcept;

// Rises in each forked child, where Triton's threads are gone and its locks may be held for good.
unsigned fork_count() noexcept;

// Releases the GIL if this thread holds it.
class WithoutGil {
 public:
  WithoutGil() noexcept;
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

template <class Function>
auto without_gil(Function&& function) {
  WithoutGil released;
  return function();
}

// Waits a moment for Python's threads to return from the calls that they make without the GIL.
bool wait_for_blocking_calls() noexcept;

// Takes the GIL on any thread. False once the interpreter is exiting: leave Python alone then.
class WithGil {
 public:
  WithGil() noexcept;
  ~WithGil();
  WithGil(const WithGil&) = delete;
  explicit operator bool() const noexcept { return entered_; }

 private:
  bool entered_;
  PyGILState_STATE state_{};
};

// Makes WithGil false on all other threads, and gives those inside one a moment to leave.
void close_interpreter();

// Keeps a Python object alive. Unlike nb::object, it may be dropped on any thread.
class PyRef {
 public:
  PyRef() = default;
  explicit PyRef(nb::handle object) : object_(take(object.ptr())) {}
  PyRef(PyRef&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  PyRef& operator=(PyRef other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~PyRef() {
    if (object_) drop(object_);
  }

  explicit operator bool() const noexcept { return object_ != nullptr; }
  nb::handle get() const noexcept { return object_; }
  // Needs the GIL.
  PyRef share() const { return PyRef(get()); }

 private:
  static PyObject* take(PyObject* object) noexcept {
#ifdef Py_GIL_DISABLED
    // Counted as another thread's reference. If one of its maker's went last on another thread, the
    // object would live until its maker next ran Python, which for Triton's threads may be never.
    if (object && _Py_IsOwnedByCurrentThread(object) && !_Py_IsImmortal(object)) {
      _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
      return object;
    }
#endif
    return nb::handle(object).inc_ref().ptr();
  }
  static void drop(PyObject* object) noexcept;
  PyObject* object_ = nullptr;
};

// Releases what was dropped without the GIL. A background thread does so if nobody else calls.
void release_dropped_references() noexcept;

nb::object call_with_tuple(nb::handle function, const nb::tuple& arguments);

// Null at its end. Like call(), for a user's iterator.
nb::object next_of(nb::handle iterator);

// Calls a user's function, which may still be running when the interpreter exits.
template <class... Arguments>
nb::object call(nb::handle function, Arguments&&... arguments) {
  return call_with_tuple(function, nb::make_tuple(std::forward<Arguments>(arguments)...));
}

// Shows the garbage collector the references of a bound class.
class Visitor {
 public:
  Visitor(visitproc visit, void* argument) : visit_(visit), argument_(argument) {}
  void operator()(nb::handle object) {
    if (object && result == 0) result = visit_(object.ptr(), argument_);
  }
  void operator()(const PyRef& reference) { (*this)(reference.get()); }
  int result = 0;

 private:
  visitproc visit_;
  void* argument_;
};

template <class T>
int traverse_slot(PyObject* self, visitproc visit, void* argument) {
  Visitor visitor(visit, argument);
  visitor(nb::handle(self).type());
  if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->traverse(visitor);
  return visitor.result;
}

template <class T>
int clear_slot(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->clear();
  return 0;
}

// For a class with traverse(Visitor&) and clear().
template <class T>
nb::type_slots collectable() {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_slot<T>)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear_slot<T>)},
                                      {0, nullptr}};
  return nb::type_slots(slots);
}

// Builds a T in place, as an instance of `type`: the class bound to T or a Python subclass of it.
template <class T, class... Arguments>
nb::object make_instance(nb::handle type, Arguments&&... arguments) {
  nb::object instance = nb::inst_alloc(type);
  new (nb::inst_ptr<T>(instance)) T(std::forward<Arguments>(arguments)...);
  nb::inst_mark_ready(instance);
  return instance;
}

}  // namespace tb
