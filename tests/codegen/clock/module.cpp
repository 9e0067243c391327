// What src/native/module.cpp is to tritonserver.h, for the invented header.
#include "binding/callback.h"
#include "python/hooks.h"
#include "tritonclock_handles.h"

NB_MODULE(_clock, module) {
  using namespace tb;
  bind_error_base(module);
  bind_error(module, "InvalidArgumentError", TRITONSERVER_ERROR_INVALID_ARG, "");
  bind_tritonclock_values(module);
  bind_tritonclock_handles(module);
  module.def("use_library", [](nb::handle opener) { hooks::open_library.set(opener); });
  module.def("close_interpreter", [] {
    close_interpreter();
    Registration::drop_all();
  });
}
