#include "python/interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "python/gil_handover.h"

namespace tb {
namespace {

using namespace std::chrono_literals;

constexpr auto kReleaseInterval = 20ms;
constexpr auto kCallbackGraceAtExit = 2s;
constexpr auto kBlockingCallGraceAtExit = 200ms;

std::atomic<bool> closed{false};
std::atomic<int> threads_inside{0};
std::atomic<int> blocking_calls{0};
std::atomic<unsigned> forks{0};
thread_local int callback_depth = 0;
thread_local bool is_exiting_thread = false;

struct DroppedReferences {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::atomic<bool> any{false};
  bool has_releaser = false;
};
// Never destroyed: Triton's threads can outlive static destructors.
DroppedReferences* dropped = new DroppedReferences;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  ++forks;
  threads_inside = callback_depth;
  blocking_calls = 0;
  dropped = new DroppedReferences;
});

// Before 3.14, a thread that wants the GIL of a finalising interpreter is ended by unwinding its
// stack, which aborts in C++ frames. Catch that and stay here, as later versions do.
template <class Function>
auto or_park(Function&& function) {
  try {
    return function();
  } catch (...) {
    for (;;) pause();
  }
}

bool enter() noexcept {
  ++threads_inside;
  if (!closed || (is_exiting_thread && nb::is_alive())) return true;
  --threads_inside;
  return false;
}

// Creating a thread state costs more than a short callback, so a thread keeps its first one.
struct KeptThreadState {
  KeptThreadState() { or_park(PyGILState_Ensure); }
  ~KeptThreadState() {
    if (!enter()) return;
    or_park(PyGILState_Ensure);
    PyGILState_Release(PyGILState_LOCKED);
    PyGILState_Release(PyGILState_UNLOCKED);
    --threads_inside;
  }
};

void release_until_idle() {
  for (;;) {
    std::this_thread::sleep_for(kReleaseInterval);
    {
      std::lock_guard lock(dropped->mutex);
      if (dropped->objects.empty()) {
        dropped->has_releaser = false;
        return;
      }
    }
    WithGil gil;
    if (!gil) return;
    release_dropped_references();
  }
}

}  // namespace

bool holds_gil() noexcept {
  // PyGILState_Check is outside the stable ABI, and always true once a subinterpreter has existed.
#if PY_VERSION_HEX >= 0x030C0000
  return PyThreadState_GetDict() != nullptr;
#else
  PyThreadState* holder = _PyThreadState_UncheckedGet();
  return holder != nullptr && holder == PyGILState_GetThisThreadState();
#endif
}

bool in_callback() noexcept { return callback_depth > 0; }

unsigned fork_count() noexcept { return forks.load(std::memory_order_relaxed); }

WithoutGil::WithoutGil() noexcept : state_(nullptr) {
  if (!holds_gil()) return;
  ++blocking_calls;
  state_ = PyEval_SaveThread();
  gil_handover::after_releasing();
}

WithoutGil::~WithoutGil() {
  if (!state_) return;
  --blocking_calls;
  gil_handover::before_taking();
  or_park([this] { PyEval_RestoreThread(state_); });
}

bool wait_for_blocking_calls() noexcept {
  const auto deadline = std::chrono::steady_clock::now() + kBlockingCallGraceAtExit;
  while (blocking_calls > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  return blocking_calls <= 0;
}

WithGil::WithGil() noexcept : entered_(enter()) {
  if (!entered_) return;
  const bool is_foreign = PyGILState_GetThisThreadState() == nullptr;
  if (!holds_gil()) gil_handover::before_taking();
  state_ = or_park(PyGILState_Ensure);
  if (is_foreign) {
    thread_local KeptThreadState kept;
  }
  ++callback_depth;
}

WithGil::~WithGil() {
  if (!entered_) return;
  --callback_depth;
  PyGILState_Release(state_);
  if (state_ == PyGILState_UNLOCKED) gil_handover::after_releasing();
  --threads_inside;
}

void close_interpreter() {
  is_exiting_thread = true;
  closed = true;
  {
    WithoutGil released;
    const auto deadline = std::chrono::steady_clock::now() + kCallbackGraceAtExit;
    while (threads_inside > callback_depth && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(1ms);
    }
  }
  while (dropped->any) release_dropped_references();
}

void PyRef::drop(PyObject* object) noexcept {
  if (holds_gil()) {
    or_park([object] { Py_DECREF(object); });
    return;
  }
  try {
    std::lock_guard lock(dropped->mutex);
    dropped->objects.push_back(object);
    dropped->any.store(true, std::memory_order_relaxed);
    if (!dropped->has_releaser) {
      std::thread(release_until_idle).detach();
      dropped->has_releaser = true;
    }
  } catch (const std::exception&) {
    // Out of memory or threads: the object waits for the next release, or leaks.
  }
}

void release_dropped_references() noexcept {
  if (!dropped->any.load(std::memory_order_relaxed)) return;
  std::vector<PyObject*> objects;
  {
    std::lock_guard lock(dropped->mutex);
    objects.swap(dropped->objects);
    dropped->any.store(false, std::memory_order_relaxed);
  }
  or_park([&objects] {
    for (PyObject* object : objects) Py_DECREF(object);
  });
}

nb::object next_of(nb::handle iterator) {
  if (!PyIter_Check(iterator.ptr())) throw nb::type_error("not an iterator");
  PyObject* item = or_park([&] { return PyIter_Next(iterator.ptr()); });
  if (!item && PyErr_Occurred()) throw nb::python_error();
  return nb::steal(item);
}

nb::object call_with_tuple(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = or_park([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace tb
