// capi.Server.
#pragma once

#include "server/model_change.h"
#include "server/server_core.h"
#include "tritonserver_handles.h"

namespace tb {

class InferenceRequest;
class InferenceTrace;

class Server {
 public:
  static void construct(Server* self, ServerOptions& options) {
    new (self) Server(ServerCore::start(options.use()));
  }
  explicit Server(ServerRef core, Author author = {}) : core_(std::move(core)), author_(author) {}

  ServerRef core() const {
    const CapiTurn turn;
    return open_core();
  }
  // A model has a handle of its own, and so can call others while the server finishes its work.
  ServerRef core_for_new_work() const {
    const CapiTurn turn;
    if (stopped_) refuse_stopped();
    return open_core();
  }
  Lease<TRITONSERVER_Server> use() const { return {{open_core(), open_core()->get()}}; }
  ModelChange change_models(Change change, std::optional<std::string> model) const {
    return {
        core(), change, std::move(model), {author_.is_model || in_callback(), author_.is_manager}};
  }
  void require_load_allowed() const {
    ModelChange::require_allowed(*core(), Change::load, author_);
  }

  void infer_async(nb::pointer_and_handle<InferenceRequest> request, InferenceTrace* trace) const;

  void stop(bool cancel) const {
    if (const ServerRef core = core_) {
      stopped_ = true;
      core->stop(cancel);
    }
    release_dropped_references();
  }
  // Whoever takes the address holds no reference, so the server is never deleted.
  uintptr_t address() const {
    core()->keep_forever();
    return reinterpret_cast<uintptr_t>(core()->get());
  }
  uint64_t generation() const { return open_core()->generation(); }

  bool closed() const { return !core_; }
  void close() { Server(std::move(core_)).stop(false); }

 private:
  [[noreturn]] static void refuse_stopped() {
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the server was stopped");
  }
  // With a CapiTurn.
  const ServerRef& open_core() const {
    if (!core_ && stopped_) refuse_stopped();
    if (!core_) refuse_closed<TRITONSERVER_Server>();
    return core_;
  }

  ServerRef core_;
  Author author_;
  mutable bool stopped_ = false;
};

// ServerIsReady and ServerModelIsReady, as ServerCore answers them.
TRITONSERVER_Error* ask_readiness(TRITONSERVER_Server* server, bool* is_ready);
TRITONSERVER_Error* ask_readiness(TRITONSERVER_Server* server, const char* model_name,
                                  int64_t model_version, bool* is_ready);

void bind_server(nb::module_& module);

}  // namespace tb
