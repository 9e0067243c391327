// What C++ needs from the Python half, which registers it as the package is imported.
#pragma once

#include "python/interpreter.h"

namespace tb::hooks {

class Hook {
 public:
  // Needs the GIL.
  template <class... Arguments>
  nb::object operator()(Arguments&&... arguments) const {
    return call(function(), std::forward<Arguments>(arguments)...);
  }
  void set(nb::handle function);

 private:
  nb::object function() const;
  // Weak, since a function holds its module's globals, which Python has to free at exit.
  nb::handle reference_;
};

// Their signatures are those of `set_hooks` in _native.pyi.
inline Hook open_library, default_directories, export_of, allocate_gpu_memory, synchronize_gpu,
    copy_gpu_memory, host_model, prefers_cpu;

void bind_hooks(nb::module_& module);

}  // namespace tb::hooks
