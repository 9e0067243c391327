// One instance of a Python model, as Triton's threads see it.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "binding/values.h"
#include "server/server_core.h"
#include "tritonbackend_symbols.h"

namespace tb::backend {

namespace api = backend_api;
class Exchange;

// Nanoseconds on the clock of Triton's statistics.
uint64_t now();

struct Times {
  uint64_t start = 0, compute_start = 0, compute_end = 0;
};

struct OutputSpec {
  std::string name;
  TRITONSERVER_DataType data_type;
  std::vector<Shape> shapes;  // It may have any of these; -1 matches any extent.
};

class Instance : public std::enable_shared_from_this<Instance> {
 public:
  static std::vector<std::shared_ptr<Instance>> all_of(const TRITONSERVER_Server* server);

  // Needs the GIL. `runner` is a tritonbind.backend._runner.Runner.
  Instance(TRITONBACKEND_ModelInstance* handle, const TRITONSERVER_Server* server, ModelId model,
           nb::handle runner);

  // Keeps the instance alive until it is finalised.
  void enlist();
  void execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept;
  TRITONSERVER_Error* check_ready() noexcept;
  TRITONSERVER_Error* finalize() noexcept;

  // These are called without the GIL.
  void report(TRITONBACKEND_Request* request, bool success, const Times& times) noexcept;
  void forget(const Exchange* exchange);
  bool has_open_requests();
  void end_open_requests(const Failure& reason);

  const TRITONSERVER_Server* const server;
  const ModelId model;
  const bool is_decoupled;
  const bool is_batched;
  // The sequence batcher waits for a release before it goes on, so none may be put off.
  const bool has_sequences;
  std::vector<OutputSpec> outputs;
  std::atomic<bool> is_stopping{false};

 private:
  PyRef runner_;
  PyRef execute_;

  std::recursive_mutex handle_mutex_;
  TRITONBACKEND_ModelInstance* handle_;  // Null once finalised.

  std::mutex mutex_;
  std::unordered_map<const Exchange*, std::weak_ptr<Exchange>> open_;  // Outlived their execute.
};

Failure stopped_failure();

}  // namespace tb::backend
