#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "binding/callback.h"
#include "binding/library.h"
#include "capi/response.h"
#include "python/hooks.h"
#include "server/server.h"
#include "stream/stream.h"
#include "stream/submit.h"
#include "tensor/bytes_codec.h"

namespace tb {
namespace {

// False if some of Triton's threads may still be running.
bool is_quiet = false;

void shut_down(bool reports_leaks) {
  close_interpreter();
  Registration::drop_all();
  // We cannot free what Triton still uses.
  nb::set_leak_warnings(reports_leaks && is_quiet);
  // Triton's static destructors would pull its state from under threads that are still running,
  // or in a forked child wait for threads that do not exist.
  on_exit(
      [](int status, void*) {
        if (is_quiet && wait_for_blocking_calls() && ServerCore::delete_all()) return;
        std::fflush(nullptr);
        _exit(status == 0 && ServerCore::has_failed_at_exit() ? EXIT_FAILURE : status);
      },
      nullptr);
}

}  // namespace
}  // namespace tb

NB_MODULE(_native, module) {
  using namespace tb;
  // Named for the module that re-exports it, so that classes print and pickle under that name.
  auto capi = nb::steal<nb::module_>(PyModule_New("tritonbind.capi"));
  if (!capi) throw nb::python_error();
  module.attr("capi") = capi;

  bind_error_base(capi);
  bind_tritonserver_values(capi);
  bind_tensor_view(module);
  bind_output(capi);
  bind_tritonserver_handles(capi);
  module.attr("Output") = capi.attr("Output");

  hooks::bind_hooks(module);
  bind_allocation(module);
  bind_bytes_codec(module);
  bind_library(module);
  bind_stream(module);
  bind_submit(module);
  backend::bind_backend(module);
  bind_server(module);
  module.def("stop_servers", [] { is_quiet = ServerCore::stop_all(); });
  module.def("close_interpreter", shut_down);
}
