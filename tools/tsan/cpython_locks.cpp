// Shows ThreadSanitizer how a free-threaded CPython, which is not instrumented, orders its threads.
// The linker sends the extension's calls here: see CMakeLists.txt.
//
// The locks that the extension takes are shown as they are. What CPython does among its own threads
// (queues, reference counts, the allocator, the collector's pause) cannot be seen, so whatever ran
// before a thread entered CPython counts as before whatever runs once any thread has left it. A
// race is therefore reported only if two threads were in native code at once.
#include <Python.h>
#include <link.h>
#include <sanitizer/tsan_interface.h>

namespace {

char interpreter;
void enter_python() { __tsan_release(&interpreter); }
void leave_python() { __tsan_acquire(&interpreter); }

struct InPython {
  InPython() { enter_python(); }
  ~InPython() { leave_python(); }
};

struct Segment {
  uintptr_t start, size;
};

const Segment python_code = [] {
  Segment found{};
  const auto search = [](dl_phdr_info* file, size_t, void* result) -> int {
    for (int i = 0; i < file->dlpi_phnum; ++i) {
      const Segment each{file->dlpi_addr + file->dlpi_phdr[i].p_vaddr, file->dlpi_phdr[i].p_memsz};
      if (reinterpret_cast<uintptr_t>(Py_IsInitialized) - each.start >= each.size) continue;
      *static_cast<Segment*>(result) = each;
      return true;
    }
    return false;
  };
  dl_iterate_phdr(search, &found);
  return found;
}();

// For each native function on this thread's stack, whether CPython called it.
thread_local struct {
  bool from_python[4096];
  unsigned count;
} calls;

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

// The compiler puts these two around every instrumented function.
WRAP(void, __tsan_func_entry, void* caller) {
  __real___tsan_func_entry(caller);
  const bool from_python =
      reinterpret_cast<uintptr_t>(caller) - python_code.start < python_code.size;
  calls.from_python[calls.count++ % sizeof calls.from_python] = from_python;
  if (from_python) leave_python();
}

WRAP(void, __tsan_func_exit) {
  if (calls.from_python[--calls.count % sizeof calls.from_python]) enter_python();
  __real___tsan_func_exit();
}

WRAP(PyObject*, PyObject_CallObject, PyObject* function, PyObject* arguments) {
  const InPython inside;
  return __real_PyObject_CallObject(function, arguments);
}

WRAP(PyObject*, PyObject_Vectorcall, PyObject* function, PyObject* const* arguments, size_t count,
     PyObject* keywords) {
  const InPython inside;
  return __real_PyObject_Vectorcall(function, arguments, count, keywords);
}

WRAP(PyObject*, PyObject_VectorcallMethod, PyObject* name, PyObject* const* arguments, size_t count,
     PyObject* keywords) {
  const InPython inside;
  return __real_PyObject_VectorcallMethod(name, arguments, count, keywords);
}

WRAP(PyGILState_STATE, PyGILState_Ensure) {
  const InPython inside;
  return __real_PyGILState_Ensure();
}

WRAP(void, PyGILState_Release, PyGILState_STATE state) {
  enter_python();
  __real_PyGILState_Release(state);
}

// An object that one thread has used may be freed by another, and its memory used by a third.
WRAP(void, _Py_DecRefShared, PyObject* object) {
  enter_python();
  __real__Py_DecRefShared(object);
}

WRAP(void, _Py_MergeZeroLocalRefcount, PyObject* object) {
  enter_python();
  __real__Py_MergeZeroLocalRefcount(object);
}

WRAP(void, PyObject_Free, void* object) {
  enter_python();
  __real_PyObject_Free(object);
}

WRAP(void, PyObject_GC_Del, void* object) {
  enter_python();
  __real_PyObject_GC_Del(object);
}

WRAP(PyObject*, _PyObject_New, PyTypeObject* type) {
  const InPython inside;
  return __real__PyObject_New(type);
}

WRAP(PyObject*, _PyObject_GC_New, PyTypeObject* type) {
  const InPython inside;
  return __real__PyObject_GC_New(type);
}

WRAP(PyObject*, PyType_GenericAlloc, PyTypeObject* type, Py_ssize_t items) {
  const InPython inside;
  return __real_PyType_GenericAlloc(type, items);
}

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
  enter_python();
  return __real_PyEval_SaveThread();
}

WRAP(void, PyEval_RestoreThread, PyThreadState* state) {
  __real_PyEval_RestoreThread(state);
  leave_python();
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
