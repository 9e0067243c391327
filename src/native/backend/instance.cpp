#include "backend/instance.h"

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "backend/backend.h"
#include "backend/exchange.h"

namespace tb::backend {
namespace {

using namespace std::chrono_literals;

// Lets a model that watches for cancellation end its requests in its own way.
constexpr auto kGraceAfterCancel = 200ms;

struct Instances {
  std::mutex mutex;
  std::vector<std::shared_ptr<Instance>> all;
};
Instances& instances = *new Instances;

}  // namespace

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Failure stopped_failure() {
  return Failure(TRITONSERVER_ERROR_CANCELLED, "the server was stopped before the model finished");
}

std::vector<std::shared_ptr<Instance>> Instance::all_of(const TRITONSERVER_Server* server) {
  std::vector<std::shared_ptr<Instance>> found;
  std::lock_guard lock(instances.mutex);
  std::copy_if(instances.all.begin(), instances.all.end(), std::back_inserter(found),
               [server](const auto& instance) { return instance->server == server; });
  return found;
}

Instance::Instance(TRITONBACKEND_ModelInstance* handle, const TRITONSERVER_Server* server,
                   ModelId model, nb::handle runner)
    : server(server),
      model(std::move(model)),
      is_decoupled(nb::cast<bool>(runner.attr("is_decoupled"))),
      is_batched(nb::cast<bool>(runner.attr("is_batched"))),
      has_sequences(nb::cast<bool>(runner.attr("has_sequences"))),
      runner_(runner),
      execute_(nb::object(runner.attr("execute"))),
      handle_(handle) {
  for (nb::handle output : runner.attr("outputs")) {
    auto [name, type, shapes] =
        nb::cast<std::tuple<std::string, TRITONSERVER_DataType, std::vector<Shape>>>(output);
    outputs.push_back({std::move(name), type, std::move(shapes)});
  }
}

void Instance::enlist() {
  std::lock_guard lock(instances.mutex);
  instances.all.push_back(shared_from_this());
}

void Instance::execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept {
  Times times{now()};
  std::vector<std::shared_ptr<Exchange>> batch;
  batch.reserve(count);
  size_t rows = 0;
  for (uint32_t i = 0; i < count; ++i) {
    rows += batch.emplace_back(std::make_shared<Exchange>(shared_from_this(), requests[i]))->read();
  }

  times.compute_start = now();
  TRITONSERVER_Error* error = run_fallible_callback([&] {
    release_dropped_references();
    nb::list readable;
    for (const auto& exchange : batch) {
      if (!exchange->is_open()) continue;
      readable.append(make_instance<BackendRequest>(nb::type<BackendRequest>(), exchange));
    }
    if (readable.size() > 0) call(execute_.get(), readable);
    for (const auto& exchange : batch) exchange->adopt_outputs();
  });
  times.compute_end = now();
  if (error) {
    const Failure failure = Failure::take(error);
    for (const auto& exchange : batch) exchange->fail(failure);
  }

  // Statistics come first, so that whoever has a response finds it counted.
  for (const auto& exchange : batch) exchange->build_answer();
  ignore(api::ModelInstanceReportBatchStatistics(handle_, rows, times.start, times.compute_start,
                                                 times.compute_end, now()));
  for (const auto& exchange : batch) {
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

TRITONSERVER_Error* Instance::check_ready() noexcept {
  return run_fallible_callback([this] {
    if (const PyRef runner = runner_.share()) call(runner.get().attr("require_ready"));
  });
}

TRITONSERVER_Error* Instance::finalize() noexcept {
  TRITONSERVER_Error* error = run_fallible_callback([this] {
    const PyRef runner = std::move(runner_);
    execute_ = {};
    call(runner.get().attr("finalize"));
  });
  end_open_requests(Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                            "the model instance was finalized before it finished the request"));
  {
    std::lock_guard lock(handle_mutex_);
    handle_ = nullptr;
  }
  const auto self = shared_from_this();
  std::lock_guard lock(instances.mutex);
  instances.all.erase(std::find(instances.all.begin(), instances.all.end(), self));
  return error;
}

void Instance::report(TRITONBACKEND_Request* request, bool success, const Times& times) noexcept {
  std::lock_guard lock(handle_mutex_);
  if (!handle_) return;
  ignore(api::ModelInstanceReportStatistics(handle_, request, success, times.start,
                                            times.compute_start, times.compute_end, now()));
}

void Instance::forget(const Exchange* exchange) {
  std::lock_guard lock(mutex_);
  open_.erase(exchange);
}

bool Instance::has_open_requests() {
  std::lock_guard lock(mutex_);
  return !open_.empty();
}

void Instance::end_open_requests(const Failure& reason) {
  std::unique_lock lock(mutex_);
  const auto open = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [key, reference] : open) {
    if (const auto exchange = reference.lock()) exchange->fail(reason);
  }
}

void end_open_requests(const TRITONSERVER_Server* server) {
  const auto deadline = std::chrono::steady_clock::now() + kGraceAfterCancel;
  for (const auto& instance : Instance::all_of(server)) {
    while (instance->has_open_requests() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(2ms);
    }
    instance->is_stopping = true;
    instance->end_open_requests(stopped_failure());
  }
}

}  // namespace tb::backend
