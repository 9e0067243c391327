#include "stream/channel_flight.h"

#include <algorithm>
#include <cstring>

#include "guards/blocking_submit.h"
#include "guards/cached_failures.h"
#include "tensor/bytes_codec.h"
#include "tensor/ndarray.h"
#include "tensor/tensor_import.h"
#include "tensor/tensor_view.h"

namespace tb {
namespace {

TensorData import_input(nb::handle name, nb::handle value, nb::handle convert) {
  std::optional<TensorData> tensor = import_plain_tensor(value);
  if (!tensor) tensor = import_tensor(call(convert, name, value));
  require_well_formed_bytes(*tensor);
  // A Tensor may have been written to since it was made.
  wait_until_written(tensor->memory);
  return std::move(*tensor);
}

bool is_unshared(Memory& memory) {
  return memory.owner ? is_unshared_array(memory) : memory.block.use_count() == 1;
}

Memory copy_of(const Memory& memory) {
  Memory copy = allocate_memory(memory.size);
  const auto fill = [&] { std::memcpy(copy.data, memory.data, memory.size); };
  if (memory.size >= Flight::kLargeInput) {
    without_gil(fill);
  } else if (memory.size > 0) {
    fill();
  }
  return copy;
}

Input to_input(std::string name, TensorData tensor, nb::handle value, Copy copy) {
  Memory& memory = tensor.memory;
  if (!memory.on_host()) return {std::move(name), std::move(tensor), false};
  bool is_own = is_unshared(memory);
  const bool may_change = !memory.read_only && !nb::isinstance<TensorView>(value);
  if (!is_own && (copy == Copy::kAll || (copy == Copy::kWritableArrays && may_change))) {
    memory = copy_of(memory);
    is_own = true;
  }
  return {std::move(name), std::move(tensor), is_own};
}

void require_types(const RequestSettings& settings, Delivery& delivery) {
  for (const auto& [name, type] : settings.buffer_types) {
    for (const OutputData& output : delivery.outputs) {
      if (output.name != name || output.tensor.data_type == type) continue;
      const Failure failure(TRITONSERVER_ERROR_INTERNAL,
                            "the model sent output '" + name + "' as " +
                                c::DataTypeString(output.tensor.data_type) +
                                ", but its buffer is " + c::DataTypeString(type));
      delivery.outputs.clear();
      throw failure;
    }
  }
}

// False if that leaves nothing of a response that had outputs.
bool keep_only(const std::vector<std::string>& names, std::vector<OutputData>& outputs) {
  if (outputs.empty()) return true;
  const auto is_unwanted = [&names](const OutputData& output) {
    return std::find(names.begin(), names.end(), output.name) == names.end();
  };
  outputs.erase(std::remove_if(outputs.begin(), outputs.end(), is_unwanted), outputs.end());
  return !outputs.empty();
}

// All but the inputs' bytes that an answer may depend on, in whatever order it was given.
size_t digest_of(const std::string& model, const RequestSettings& settings,
                 const std::vector<Input>& inputs) {
  const std::hash<std::string> hash;
  size_t digest = hash("model " + model);
  for (const Input& input : inputs) digest += hash(describe(input.tensor.shape) + input.name);
  for (const auto& [name, value] : settings.parameters) {
    const size_t content = std::hash<ParameterValue>{}(value);
    digest += hash(std::to_string(value.index()) + ' ' + std::to_string(content) + ' ' + name);
  }
  for (const std::string& name : settings.outputs) digest += hash("output " + name);
  return digest;
}

}  // namespace

std::vector<Input> import_inputs(const nb::dict& values, nb::handle convert, Copy copy) {
  std::vector<Input> inputs;
  inputs.reserve(values.size());
  for (const auto [key, value] : values) {
    // Held, since a conversion runs code that could change the dict.
    const nb::object held_key = nb::borrow(key), held_value = nb::borrow(value);
    std::string name = to_text(key, "an input name");
    try {
      inputs.push_back(to_input(name, import_input(key, value, convert), value, copy));
    } catch (const Failure& failure) {
      throw Failure(failure.code, "input '" + name + "': " + failure.what());
    }
  }
  return inputs;
}

ChannelFlight::ChannelFlight(ServerRef server, ModelId model, const SettingsRef& settings,
                             std::vector<Input> inputs, std::shared_ptr<Channel> channel,
                             std::optional<size_t> tag)
    : Flight(std::move(server)),
      model_(std::move(model)),
      settings_(settings.settings),
      unsent_(std::move(inputs)),
      channel_(std::move(channel)),
      tag_(tag),
      version_(model_.version) {}

void ChannelFlight::submit(TRITONSERVER_InferenceTrace* trace, const TraceParent* parent) {
  std::vector<Input> given = std::move(unsent_);
  cache_requester_.emplace(settings_->cached_steps);
  TRITONSERVER_InferenceRequest* request = open(model_);
  settings_->apply(request);
  add_inputs(request, given);
  try {
    if (!settings_->schedulers.empty()) admit(given);
    std::unique_lock<std::recursive_mutex> turn;
    if (settings_->has_own_steps) {
      begin_run(request, trace || parent);
      if (run_->takes_turns) turn = std::unique_lock(run_->turn);
    }
    if (settings_->has_deadline) {
      timing_ = kWaiting;
      deadline_ = deadlines::add(settings_->timeout, [self = weak_self()] {
        if (const auto flight = self.lock()) flight->miss_deadline();
      });
    }
    if (parent && !trace) trace = parent->spawn_child();
    cache_requester_->run([&] { launch(trace); },
                          [&] { return digest_of(model_.name, *settings_, given); });
  } catch (...) {
    meet_deadline();
    if (const auto admission = std::exchange(admission_, {})) admission->on_refusal();
    throw;
  }
}

std::weak_ptr<ChannelFlight> ChannelFlight::weak_self() {
  return std::static_pointer_cast<ChannelFlight>(shared_from_this());
}

void ChannelFlight::add_inputs(TRITONSERVER_InferenceRequest* request, std::vector<Input>& given) {
  inputs.reserve(given.size());
  for (auto& [name, tensor, is_own] : given) {
    const bool may_be_taken = is_own && tensor.memory.size >= kLargeInput &&
                              !tensor.memory.read_only && !settings_->has_own_steps;
    const Memory& memory =
        (may_be_taken ? own_inputs : inputs).emplace_back(std::move(tensor.memory));
    check(c::InferenceRequestAddInput(request, name.c_str(), tensor.data_type, tensor.shape.data(),
                                      tensor.shape.size()));
    check(c::InferenceRequestAppendInputData(request, name.c_str(), memory.data, memory.size,
                                             memory.type, memory.type_id));
  }
}

void ChannelFlight::admit(const std::vector<Input>& given) {
  const RequestSettings& settings = *settings_;
  Admission::Request request{settings.correlation_number, settings.flags, 1,
                             settings.has_parallel_steps};
  if (!settings.correlation_text.empty()) request.correlation_id = settings.correlation_text;
  if (settings.classification.is_batched && !given.empty() && !given[0].tensor.shape.empty()) {
    request.rows = given[0].tensor.shape[0];
  }
  admission_ = std::make_shared<Admission>(server.get(), settings.schedulers, std::move(request));
}

void ChannelFlight::begin_run(TRITONSERVER_InferenceRequest* request, bool is_traced) {
  const std::weak_ptr<Admission> admission = admission_;
  auto run =
      EnsembleRun::begin(settings_->timeout, [self = weak_self(), admission](Failure failure) {
        if (const auto held = admission.lock()) held->on_failure(failure);
        const auto flight = self.lock();
        if (!flight) return;
        Failure named(failure.code, "in ensemble '" + flight->model_.name + "', " + failure.what());
        named.cause = std::move(failure.cause);
        flight->fail(std::move(named));
      });
  run->takes_turns = !settings_->submit_may_block;
  run->on_step = [admission](const std::string& model) {
    if (const auto held = admission.lock()) held->on_step(model);
  };
  // A trace may read the inputs of a step that nothing else will.
  if (settings_->has_only_own_steps && !is_traced) {
    run->keep_inputs(std::make_shared<std::vector<Memory>>(std::exchange(inputs, {})));
  }
  set_parameter(request, EnsembleRun::kParameter, run->key);
  std::atomic_store(&run_, std::move(run));
}

void ChannelFlight::meet_deadline() {
  Timing expected = kWaiting;
  if (settings_->has_deadline && timing_.compare_exchange_strong(expected, kInTime)) {
    deadlines::remove(deadline_);
  }
}

void ChannelFlight::miss_deadline() {
  Timing expected = kWaiting;
  if (!timing_.compare_exchange_strong(expected, kTooLate)) return;
  try {
    fail({TRITONSERVER_ERROR_UNAVAILABLE,
          "Request timeout expired: model '" + model_.name + "' gave no response within " +
              std::to_string(settings_->timeout) + " microseconds"});
    cancel();
  } catch (const std::exception&) {
    // The request runs on.
  }
}

void ChannelFlight::before_output() {
  meet_deadline();
  if (timing_ == kTooLate) throw Failure(TRITONSERVER_ERROR_CANCELLED, "the timeout has expired");
}

void ChannelFlight::cancel() {
  if (server->is_inherited()) return;
  const auto run = settings_->has_own_steps ? std::atomic_load(&run_) : nullptr;
  if (run) run->fail({TRITONSERVER_ERROR_CANCELLED, "the request was cancelled"});
  // Triton's queues would fail a step, so it is told only if another backend has to hear of it.
  if (!run || !settings_->has_only_own_steps) Flight::cancel();
}

void ChannelFlight::submit_or_fail(TRITONSERVER_InferenceTrace* trace,
                                   std::function<void(bool)> done) {
  auto attempt = [this, trace, done = std::move(done)]() noexcept {
    bool is_accepted = false;
    try {
      if ((settings_->submit_may_block || settings_->has_own_steps) && is_cancelled()) {
        throw Failure(TRITONSERVER_ERROR_CANCELLED, "the request was cancelled before it began");
      }
      submit(trace);
      is_accepted = true;
    } catch (const std::exception&) {
      fail(current_failure());
      on_release(0);
    }
    if (done) done(is_accepted);
  };
  if (!settings_->submit_may_block) return attempt();
  // A stop has to wait for it, or cancel it, before Triton has seen it too.
  const WorkList::Ticket ticket = server->work->add(shared_from_this());
  try {
    submit_in_turn(server.get(), model_.name, [attempt, ticket, held = shared_from_this()] {
      attempt();
      held->server->work->remove(ticket);
    });
  } catch (const std::exception&) {
    server->work->remove(ticket);
    throw;
  }
}

void ChannelFlight::on_server_stopping() {
  Flight::on_server_stopping();
  channel_->wind_up();
}

void ChannelFlight::abandon() {
  fail({TRITONSERVER_ERROR_UNAVAILABLE, "the server stopped before the request finished"});
}

void ChannelFlight::on_response(TRITONSERVER_InferenceResponse* response, uint32_t flags) noexcept {
  const bool is_final = flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL;
  if (!response && !is_final) return;
  meet_deadline();
  auto delivery = new_delivery(is_final);
  delivery->is_flags_only = !response;
  bool is_wanted = true;
  if (response) {
    try {
      if (cache_requester_->has_missed() && is_failure_with_outputs(response)) {
        cache_keys::forget_answers();
      }
      delivery->read(response, allocator);
      require_types(*settings_, *delivery);
      delivery->rankings = classify(settings_->classification, *delivery, response);
      if (settings_->computes_all) is_wanted = keep_only(settings_->outputs, delivery->outputs);
      version_.store(delivery->model.version, std::memory_order_relaxed);
    } catch (const std::exception&) {
      delivery->error = current_failure();
    }
    ignore(c::InferenceResponseDelete(response));
  }
  // After a failure, other steps of an ensemble may still be running.
  if (is_final && !delivery->error) cache_requester_->finish();
  if (is_final && admission_) {
    if (delivery->error && !(run_ && run_->has_failed())) admission_->on_failure(*delivery->error);
    admission_.reset();
  }
  if (is_final && delivery->error && run_) run_->drop_inputs();
  if (timing_ == kTooLate) return;
  if (is_wanted || is_final) deliver(std::move(delivery));
}

void ChannelFlight::on_release(uint32_t) noexcept {
  if (run_) run_->keep_inputs(nullptr);
  if (relay) relay->on_release();
}

std::shared_ptr<Delivery> ChannelFlight::new_delivery(bool is_final) const {
  auto delivery = std::make_shared<Delivery>();
  delivery->is_final = is_final;
  delivery->request_id = settings_->id;
  delivery->model.version = version_.load(std::memory_order_relaxed);
  return delivery;
}

void ChannelFlight::deliver(std::shared_ptr<Delivery> delivery) {
  if (tag_) {
    // Even a model that is not decoupled may send FINAL apart from its response.
    if (has_delivered_.exchange(true)) return;
    delivery->tag = *tag_;
    delivery->is_final = true;
  }
  const bool is_last = delivery->is_final && !tag_;
  if (channel_->push(std::move(delivery), is_last)) return;
  const bool was_cancelled = is_cancelled();
  cancel();
  fail({was_cancelled ? TRITONSERVER_ERROR_CANCELLED : TRITONSERVER_ERROR_UNAVAILABLE,
        std::string(was_cancelled ? "the request was cancelled" : "the server was stopped") +
            ", and responses that nobody read were dropped to keep to max_buffered"});
}

void ChannelFlight::fail(Failure failure) {
  auto delivery = new_delivery(true);
  delivery->error = std::move(failure);
  deliver(std::move(delivery));
}

}  // namespace tb
