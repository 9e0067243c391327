// Shows ThreadSanitizer the locks of a free-threaded CPython, which is not instrumented and takes
// them with atomics. The linker sends the extension's calls here: see CMakeLists.txt.
#include <Python.h>
#include <sanitizer/tsan_interface.h>

namespace {

// The mutexes of this thread's critical sections.
constexpr int kDeepest = 256;
thread_local PyMutex* held[kDeepest];
thread_local int depth = 0;

// Python lets go of them while a thread waits, and then takes the innermost again.
void before_waiting() {
  if (depth > 0) __tsan_release(held[depth - 1]);
}

void after_waiting() {
  if (depth > 0) __tsan_acquire(held[depth - 1]);
}

void entered(PyMutex* mutex) {
  if (depth == kDeepest) Py_FatalError("critical sections are nested too deeply");
  held[depth++] = mutex;
  after_waiting();
}

}  // namespace

#define WRAP(Result, name, ...)                 \
  extern "C" Result __real_##name(__VA_ARGS__); \
  extern "C" Result __wrap_##name(__VA_ARGS__)

WRAP(void, PyCriticalSection_Begin, PyCriticalSection* section, PyObject* object) {
  before_waiting();
  __real_PyCriticalSection_Begin(section, object);
  entered(&object->ob_mutex);
}

WRAP(void, PyCriticalSection_BeginMutex, PyCriticalSection* section, PyMutex* mutex) {
  before_waiting();
  __real_PyCriticalSection_BeginMutex(section, mutex);
  entered(mutex);
}

WRAP(void, PyCriticalSection_End, PyCriticalSection* section) {
  __tsan_release(held[--depth]);
  __real_PyCriticalSection_End(section);
  after_waiting();
}

WRAP(PyThreadState*, PyEval_SaveThread) {
  before_waiting();
  return __real_PyEval_SaveThread();
}

WRAP(void, PyEval_RestoreThread, PyThreadState* state) {
  __real_PyEval_RestoreThread(state);
  after_waiting();
}

WRAP(void, PyMutex_Lock, PyMutex* mutex) {
  before_waiting();
  __real_PyMutex_Lock(mutex);
  __tsan_acquire(mutex);
  after_waiting();
}

WRAP(void, PyMutex_Unlock, PyMutex* mutex) {
  __tsan_release(mutex);
  __real_PyMutex_Unlock(mutex);
}
