#include "backend/instance.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <thread>

#include "backend/exchange.h"
#include "request/burst_gate.h"
#include "request/flight.h"

namespace tb::backend {

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Times Times::share(uint64_t index, uint64_t count) const {
  const uint64_t length = (compute_end - compute_start) / count, offset = index * length;
  return {start + offset, compute_start + offset, compute_start + offset + length};
}

Failure stopped_failure() {
  return Failure(TRITONSERVER_ERROR_CANCELLED, "the server was stopped before the model finished");
}

static Failure cancelled_failure() {
  return Failure(TRITONSERVER_ERROR_CANCELLED, "the request was cancelled before it began");
}

Instance::Instance(TRITONBACKEND_ModelInstance* handle, const TRITONSERVER_Server* server,
                   ModelId model, nb::handle runner, size_t warm_up_batches,
                   std::shared_ptr<Warnings> warnings)
    : model(std::move(model)),
      is_decoupled(nb::cast<bool>(runner.attr("is_decoupled"))),
      is_batched(nb::cast<bool>(runner.attr("is_batched"))),
      has_sequences(nb::cast<bool>(runner.attr("has_sequences"))),
      is_isolated(nb::cast<bool>(runner.attr("is_isolated"))),
      input_names(nb::cast<std::vector<std::string>>(runner.attr("input_names"))),
      outputs(this->model.name, runner, std::move(warnings)),
      warm_up(warm_up_batches),
      is_interruptible_(nb::hasattr(runner, "interrupt")),
      work_(ServerCore::work_of(server)),
      runner_(runner),
      execute_(nb::object(runner.attr("execute"))),
      handle_(handle) {}

void Instance::enlist() { ticket_ = work_->add(shared_from_this()); }

void Instance::execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept {
  burst_gate::pass();
  backlog_.execute(requests, count);
  Flight::await_next();
}

bool Instance::run(TRITONBACKEND_Request** requests, uint32_t count, bool were_gathered) noexcept {
  std::lock_guard turn(turn_);
  Times times{now()};
  std::vector<std::shared_ptr<Exchange>> batch, dropped;
  batch.reserve(count);
  const bool is_warm_up = warm_up.begin_batch();
  for (uint32_t i = 0; i < count; ++i) {
    batch.push_back(std::make_shared<Exchange>(shared_from_this(), requests[i], is_warm_up));
    Exchange& exchange = *batch.back();
    exchange.read_settings();
    // The sequence batcher drops what it can, and a model may count on each place of its batch.
    if (has_sequences || is_warm_up || !exchange.is_cancelled()) {
      exchange.read_inputs(/*is_alone=*/count == 1);
    } else {
      dropped.push_back(std::move(batch.back()));
      batch.pop_back();
    }
  }
  for (const auto& exchange : dropped) {
    exchange->fail(is_stopping ? stopped_failure() : cancelled_failure());
    exchange->leave_execute({}, false);
  }
  if (batch.empty()) return were_gathered;
  count = batch.size();

  times.compute_start = now();
  bool may_gather = false;
  TRITONSERVER_Error* error = run_fallible_callback([&] {
    if (!handle_) throw stopped_failure();
    release_dropped_references();
    nb::list readable;
    for (const auto& exchange : batch) {
      if (!exchange->is_open()) continue;
      // Through a PyRef, so that it is freed by whichever thread drops it last.
      const PyRef request(make_instance<BackendRequest>(nb::type<BackendRequest>(), exchange));
      readable.append(request.get());
    }
    if (readable.size() == 0) return;
    const nb::object answer = were_gathered ? call(runner_.get().attr("execute_each"), readable)
                                            : call(execute_.get(), readable);
    may_gather = answer.ptr() == Py_True && !is_warm_up;
    for (const auto& exchange : batch) exchange->adopt_outputs();
  });
  times.compute_end = now();
  if (were_gathered) backlog_.resume();
  if (error) {
    const Failure failure = Failure::take(error);
    for (const auto& exchange : batch) exchange->fail(failure);
  }

  for (const auto& exchange : batch) exchange->build_answer();
  const size_t size = were_gathered ? 1 : count;
  for (size_t first = 0; first < count; first += size) {
    finish(&batch[first], size, were_gathered ? times.share(first, count) : times);
  }
  return may_gather;
}

void Instance::finish(const std::shared_ptr<Exchange>* batch, size_t count, const Times& times) {
  size_t rows = 0;
  for (size_t i = 0; i < count; ++i) rows += batch[i]->rows();
  // Statistics come first, so that whoever has a response finds it counted.
  if (handle_) {
    ignore(api::ModelInstanceReportBatchStatistics(handle_, rows, times.start, times.compute_start,
                                                   times.compute_end, now()));
  }
  for (size_t i = 0; i < count; ++i) {
    const auto& exchange = batch[i];
    exchange->leave_execute(times, exchange.use_count() > 1);
    if (!exchange->is_open()) continue;
    {
      std::lock_guard lock(mutex_);
      open_.emplace(exchange.get(), exchange);
    }
    if (is_stopping) exchange->fail(stopped_failure());
    if (!exchange->is_open()) forget(exchange.get());
  }
}

TRITONSERVER_Error* Instance::call_runner(const char* method) noexcept {
  return run_fallible_callback([this, method] {
    const PyRef runner = [this] {
      const Exclusive reading(runner_lock_);
      return runner_.share();
    }();
    if (runner) call(runner.get().attr(method));
  });
}

TRITONSERVER_Error* Instance::check_ready() noexcept {
  return is_finalizing_ ? nullptr : call_runner("require_ready");
}

void Instance::abandon() {
  if (is_isolated) ignore(call_runner("abandon"));
}

TRITONSERVER_Error* Instance::finalize() noexcept {
  backlog_.close();
  std::lock_guard turn(turn_);
  if (is_finalizing_.exchange(true)) return nullptr;
  TRITONSERVER_Error* error = call_runner("finalize");
  ignore(run_fallible_callback([this] {
    const PyRef runner = [this] {
      const Exclusive writing(runner_lock_);
      return std::move(runner_);
    }();
    execute_ = {};
  }));
  end_open_requests(Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                            "the model instance was finalized before it finished the request"));
  {
    std::lock_guard lock(handle_mutex_);
    handle_ = nullptr;
  }
  work_->remove(ticket_);
  return error;
}

void Instance::report(TRITONBACKEND_Request* request, bool success, const Times& times) noexcept {
  std::lock_guard lock(handle_mutex_);
  if (!handle_ || !times.start) return;  // One that never ran is neither a success nor a failure.
  ignore(api::ModelInstanceReportStatistics(handle_, request, success, times.start,
                                            times.compute_start, times.compute_end, now()));
}

void Instance::forget(const Exchange* exchange) {
  std::lock_guard lock(mutex_);
  open_.erase(exchange);
}

bool Instance::is_ready() {
  TRITONSERVER_Error* error = check_ready();
  ignore(error);
  return !error;
}

void Instance::cut_short() {
  is_stopping = true;
  if (is_interruptible_) ignore(call_runner("interrupt"));
  end_open_requests(stopped_failure());
}

void Instance::end_without_triton() {
  kept_forever_ = shared_from_this();  // Triton still points at it.
  std::thread([this] { ignore(finalize()); }).detach();
}

void Instance::end_open_requests(const Failure& reason) {
  std::unique_lock lock(mutex_);
  const auto open = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [key, reference] : open) {
    if (const auto exchange = reference.lock()) exchange->fail(reason);
  }
}

}  // namespace tb::backend
