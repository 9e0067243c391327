// What the Python package does with a server, beyond the C API.
#include <filesystem>

#include "binding/values.h"
#include "guards/last_steps.h"
#include "guards/refused_steps.h"
#include "server/server.h"

namespace tb {
namespace {

ServerRef running(const TRITONSERVER_Server* server) {
  if (ServerRef core = ServerCore::find(server)) return core;
  throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the server was stopped");
}

Server start_server(ServerOptions& options, unsigned exit_timeout, bool has_strict_readiness,
                    bool is_fixed) {
  const ServerSettings settings{std::chrono::seconds(exit_timeout), has_strict_readiness, is_fixed};
  return Server(ServerCore::start(options.use(), settings));
}

nb::list model_index(const Server& server) {
  const ServerRef core = server.core();
  nb::list rows;
  for (const IndexRow& row : without_gil([&] { return core->model_index(); })) {
    nb::dict fields;
    fields["name"] = to_str(row.name);
    if (row.version >= 0) fields["version"] = std::to_string(row.version);
    if (!row.state.empty()) fields["state"] = to_str(row.state);
    if (!row.reason.empty()) fields["reason"] = to_str(row.reason);
    rows.append(fields);
  }
  return rows;
}

// Triton's index fails if a folder goes between its listing and its look at each entry.
void remove_model_folder(const nb::bytes& path) {
  const std::filesystem::path folder(path.c_str());
  WithoutGil released;
  std::lock_guard lock(repository_list);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

size_t flights_in_progress(const Server& server) {
  const auto work = server.core()->work->all();
  return std::count_if(work.begin(), work.end(),
                       [](const auto& each) { return !each->served_model(); });
}

nb::dict guard_timeouts() {
  nb::dict counts;
  counts["adopted_metrics"] = PendingUnloads::patience.times_run_out.load();
  counts["last_steps"] = LastSteps::patience.times_run_out.load();
  counts["readiness_gate"] = ReadinessGate::patience.times_run_out.load();
  return counts;
}

}  // namespace

TRITONSERVER_Error* ask_readiness(TRITONSERVER_Server* server, bool* is_ready) {
  *is_ready = running(server)->is_ready();
  return nullptr;
}

TRITONSERVER_Error* ask_readiness(TRITONSERVER_Server* server, const char* model_name,
                                  int64_t model_version, bool* is_ready) {
  *is_ready = running(server)->is_ready({model_name, model_version});
  return nullptr;
}

void bind_server(nb::module_& module) {
  using namespace nb::literals;
  prepare_queries();
  module.def("bare_server_options", [] {
    TRITONSERVER_ServerOptions* options = nullptr;
    check(c::ServerOptionsNew(&options));
    return ServerOptions(own(options));
  });
  module.def("start_server", start_server, "options"_a, nb::kw_only(), "exit_timeout"_a,
             "has_strict_readiness"_a, "is_fixed"_a);
  module.def("server_at", [](uintptr_t address) -> std::optional<Server> {
    ServerRef core = ServerCore::find(reinterpret_cast<TRITONSERVER_Server*>(address));
    return core ? std::optional(Server(std::move(core), {true, false})) : std::nullopt;
  });
  module.def("stop_timeout", [](uintptr_t address) {
    const auto timeout = ServerCore::stop_timeout(reinterpret_cast<TRITONSERVER_Server*>(address));
    return timeout ? std::optional(timeout->count()) : std::nullopt;
  });
  module.def("manager", [](const Server& server) { return Server(server.core(), {false, true}); });
  module.def("require_load_allowed", [](const Server& server) { server.require_load_allowed(); });
  module.def("note_failed_reload",
             [](const Server& server) { server.core()->note_failed_reload(); });
  module.def("forget_sequences", [](const Server& server, const std::string& model) {
    forget_sequences(server.core().get(), model);
  });
  module.def("address_of", [](const Server& server) {
    return reinterpret_cast<uintptr_t>(server.core()->get());
  });
  module.def("remove_model_folder", remove_model_folder);
  module.def("model_index", model_index);
  module.def("flights_in_progress", flights_in_progress);
  module.def("guard_timeouts", guard_timeouts);
  module.def("in_callback", in_callback);
  module.def("call_as_callback", [](nb::callable function) {
    const WithGil marks_this_thread;
    call(function);
  });
}

}  // namespace tb
