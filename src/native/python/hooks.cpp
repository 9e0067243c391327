#include "python/hooks.h"

#include <stdexcept>

namespace tb::hooks {

void Hook::set(nb::handle function) { reference_ = nb::weakref(function).release(); }

nb::object Hook::function() const {
  nb::object function = reference_ ? reference_() : nb::object(nb::none());
  if (function.is_none()) throw std::runtime_error("tritonbind is not imported, or no longer");
  return function;
}

void bind_hooks(nb::module_& module) {
  using namespace nb::literals;
  using Function = nb::callable;
  module.def(
      "set_hooks",
      [](Function library, Function directories, Function exporter, Function allocate,
         Function synchronize, Function copy, Function host, Function on_cpu) {
        open_library.set(library);
        default_directories.set(directories);
        export_of.set(exporter);
        allocate_gpu_memory.set(allocate);
        synchronize_gpu.set(synchronize);
        copy_gpu_memory.set(copy);
        host_model.set(host);
        prefers_cpu.set(on_cpu);
      },
      nb::kw_only(), "open_library"_a, "default_directories"_a, "export_of"_a,
      "allocate_gpu_memory"_a, "synchronize_gpu"_a, "copy_gpu_memory"_a, "host_model"_a,
      "prefers_cpu"_a);
}

}  // namespace tb::hooks
