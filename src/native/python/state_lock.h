// What takes the GIL's place in free-threaded CPython. With a GIL, all of this compiles to nothing.
//
// "Holding the GIL" means there that the thread is attached to the interpreter. That lets it use
// Python objects, but keeps no other thread out.
#pragma once

#include <nanobind/nanobind.h>

namespace tb {

#ifdef Py_GIL_DISABLED
inline constexpr bool kIsFreeThreaded = true;

// Guards members that threads change while they hold the GIL. A copy is a lock of its own.
class StateLock {
 public:
  StateLock() = default;
  StateLock(const StateLock&) {}
  StateLock& operator=(const StateLock&) { return *this; }

 private:
  friend class Exclusive;
  mutable PyMutex mutex_{};
};

// Holds a StateLock as the GIL would be held: not by a thread without the GIL, and not while this
// one waits, which any Python code may do. So it can be nested, and cannot deadlock.
class Exclusive {
 public:
  explicit Exclusive(const StateLock& lock) : is_held_(PyThreadState_GetUnchecked() != nullptr) {
    if (is_held_) PyCriticalSection_BeginMutex(&section_, &lock.mutex_);
  }
  ~Exclusive() {
    if (is_held_) PyCriticalSection_End(&section_);
  }
  Exclusive(const Exclusive&) = delete;

 private:
  const bool is_held_;
  PyCriticalSection section_;
};
#else
inline constexpr bool kIsFreeThreaded = false;

struct StateLock {};
struct Exclusive {
  explicit Exclusive(const StateLock&) {}
};
#endif

}  // namespace tb
