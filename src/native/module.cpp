#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "bytes_codec.h"
#include "library.h"
#include "model_index.h"
#include "response.h"
#include "server.h"
#include "stream.h"
#include "submit.h"

namespace tb {
namespace {

// The log's reader does not count: it holds nothing of a user's, and is nearly always there.
bool has_other_threads() {
  const nb::object frames = nb::module_::import_("sys").attr("_current_frames")();
  frames.attr("pop")(PyThread_get_thread_ident(), nb::none());
  for (nb::handle thread : nb::module_::import_("threading").attr("enumerate")()) {
    if (!thread.attr("name").equal(nb::str("tritonbind-log-in"))) continue;
    frames.attr("pop")(thread.attr("ident"), nb::none());
  }
  return nb::len(frames) > 0;
}

// Runs before the interpreter finalises, while models can still call into it.
void shut_down() {
  static bool is_quiet;
  is_quiet = ServerCore::stop_all();
  for (nb::handle hook : nb::module_::import_("tritonbind._native").attr("after_servers_stop")) {
    run_callback("an exit hook of tritonbind", [hook] { hook(); });
  }
  close_interpreter();
  // Python never frees what a daemon thread holds, nor can we free what Triton still uses.
  if (has_other_threads() || !is_quiet) nb::set_leak_warnings(false);
  // Triton's static destructors would pull its state from under threads that are still running,
  // or in a forked child wait for threads that do not exist.
  on_exit(
      [](int status, void*) {
        if (is_quiet && wait_for_blocking_calls() && ServerCore::delete_all()) return;
        std::fflush(nullptr);
        _exit(status);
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

  bind_allocation(module);
  bind_bytes_codec(module);
  bind_library(module);
  bind_stream(module);
  bind_submit(module);
  backend::bind_backend(module);
  module.def("bare_server_options", [] {
    TRITONSERVER_ServerOptions* options = nullptr;
    check(c::ServerOptionsNew(&options));
    return ServerOptions(own(options));
  });
  module.def("server_at", [](uintptr_t address) -> std::optional<Server> {
    ServerRef core = ServerCore::find(reinterpret_cast<TRITONSERVER_Server*>(address));
    return core ? std::optional(Server(std::move(core), true)) : std::nullopt;
  });
  module.def("drain_for",
             [](const Server& server, unsigned seconds) { server.core()->drain_for(seconds); });
  module.def("flights_in_progress",
             [](const Server& server) { return Flight::all_of(server.core().get()).size(); });

  prepare_model_index();
  module.attr("after_servers_stop") = nb::list();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(shut_down));
}
