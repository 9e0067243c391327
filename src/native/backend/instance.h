// One instance of a Python model, as Triton's threads see it.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "backend/backlog.h"
#include "backend/outputs.h"
#include "binding/values.h"
#include "guards/failed_warm_up.h"
#include "python/state_lock.h"
#include "server/server_core.h"
#include "tritonbackend_symbols.h"

namespace tb::backend {

namespace api = backend_api;
class Exchange;

// Nanoseconds on the clock of Triton's statistics.
uint64_t now();

struct Times {
  // Of one of `count` requests that ran in turn, which are taken to have been equally quick.
  Times share(uint64_t index, uint64_t count) const;

  uint64_t start = 0, compute_start = 0, compute_end = 0;
};

class Instance : public Work, public std::enable_shared_from_this<Instance> {
 public:
  // Needs the GIL. `runner` is a tritonbind.backend._runner.Runner.
  Instance(TRITONBACKEND_ModelInstance* handle, const TRITONSERVER_Server* server, ModelId model,
           nb::handle runner, size_t warm_up_batches, std::shared_ptr<Warnings> warnings);

  // Keeps the instance alive until it is finalised.
  void enlist();
  void execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept;
  TRITONSERVER_Error* check_ready() noexcept;
  TRITONSERVER_Error* finalize() noexcept;

  // These are called without the GIL.
  void report(TRITONBACKEND_Request* request, bool success, const Times& times) noexcept;
  void forget(const Exchange* exchange);

  const ModelId* served_model() const override { return &model; }
  bool is_ready() override;
  // Fails the requests that the model leaves open, now and from now on: each keeps it loaded.
  void cut_short() override;
  // Ends its worker, if it has one.
  void abandon() override;
  void end_without_triton() override;

  const ModelId model;
  const bool is_decoupled;
  const bool is_batched;
  // The sequence batcher waits for a release before it goes on, so none may be put off.
  const bool has_sequences;
  // Its model runs in another process, so nothing here keeps an input or an output.
  const bool is_isolated;
  const std::vector<std::string> input_names;
  const OutputRules outputs;
  std::atomic<bool> is_stopping{false};
  WarmUpGuard warm_up;

 private:
  // See Backlog::Run.
  bool run(TRITONBACKEND_Request** requests, uint32_t count, bool were_gathered) noexcept;
  void finish(const std::shared_ptr<Exchange>* batch, size_t count, const Times& times);
  TRITONSERVER_Error* call_runner(const char* method) noexcept;
  void end_open_requests(const Failure& reason);

  // Its runner can end the batch that it is in. No other makes a stop wait for the GIL.
  const bool is_interruptible_;
  const std::shared_ptr<WorkList> work_;
  WorkList::Ticket ticket_;
  std::shared_ptr<Instance> kept_forever_;
  StateLock runner_lock_;  // A question about readiness may meet finalize.
  PyRef runner_;
  PyRef execute_;
  std::atomic<bool> is_finalizing_{false};
  Backlog backlog_{[this](auto... arguments) { return run(arguments...); }};

  std::mutex turn_;  // Held by execute and finalize, which only a lost model's stop lets meet.

  std::recursive_mutex handle_mutex_;
  TRITONBACKEND_ModelInstance* handle_;  // Null once finalised.

  std::mutex mutex_;
  std::unordered_map<const Exchange*, std::weak_ptr<Exchange>> open_;  // Outlived their execute.
};

Failure stopped_failure();

}  // namespace tb::backend
