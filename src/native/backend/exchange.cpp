#include "backend/exchange.h"

namespace tb::backend {
namespace {

void release(TRITONBACKEND_Request* request) {
  if (request) ignore(api::RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_ALL));
}

}  // namespace

Exchange::Exchange(std::shared_ptr<Instance> instance, TRITONBACKEND_Request* request,
                   bool is_warm_up)
    : instance_(std::move(instance)), is_warm_up_(is_warm_up), request_(request) {
  TRITONBACKEND_ResponseFactory* factory = nullptr;
  ignore(api::ResponseFactoryNew(&factory, request));
  factory_.reset(factory, [forks = forks_](TRITONBACKEND_ResponseFactory* owned) {
    if (forks == fork_count()) ignore(api::ResponseFactoryDelete(owned));
  });
}

Exchange::~Exchange() {
  if (!is_open_ || forks_ != fork_count()) return;
  WithoutGil released;
  fail(dropped_failure());
}

Failure Exchange::dropped_failure() const {
  return Failure(TRITONSERVER_ERROR_INTERNAL,
                 "model '" + instance_->model.name +
                     "' dropped the request without returning a response or sending FINAL");
}

void Exchange::read_settings() noexcept {
  try {
    data.read(request_, instance_->outputs.outputs().size());
    if (data.ensemble_run && (run_ = EnsembleRun::find(*data.ensemble_run))) {
      data.timeout = run_->timeout;
      run_->on_step(instance_->model.name);
    }
    // An error means that the library was built without tracing.
    static const bool has_traces = api::RequestTrace.is_available();
    if (has_traces) ignore(api::RequestTrace(request_, &trace_));
    if (trace_ && c::InferenceTraceContext.is_available()) {
      const char* context;
      check(c::InferenceTraceContext(trace_, &context));
      data.trace_context = context;
    }
  } catch (const std::exception&) {
    fail(current_failure());
  }
}

void Exchange::read_inputs(bool is_alone) noexcept {
  if (!is_open_) return;
  try {
    if (run_) {
      const auto held = run_->hold_inputs();
      if (!held) throw Failure(TRITONSERVER_ERROR_CANCELLED, "its ensemble has failed");
      run_inputs_ = *held;
    }
    // A sequence's request may be rescheduled.
    if (is_alone && !instance_->has_sequences) access_ = Access::kTake;
    if (instance_->is_isolated) access_ = Access::kBorrow;
    const bool is_first = data.flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START;
    data.inputs = is_first ? inputs_of(request_, access_, instance_->input_names,
                                       instance_->outputs.blank_states())
                           : inputs_of(request_, access_, instance_->input_names);
  } catch (const std::exception&) {
    fail(current_failure());
  }
  if (!instance_->is_batched || data.inputs.empty()) return;
  const Shape& shape = data.inputs.front().second.shape;
  if (!shape.empty()) rows_ = shape.front();
}

NamedTensors Exchange::take_inputs() {
  if (!std::exchange(were_inputs_taken_, true)) return std::exchange(data.inputs, {});
  require_own_process();
  std::lock_guard lock(mutex_);
  if (!is_executing_ || access_ == Access::kTake) refuse("the request's inputs are gone");
  return inputs_of(request_, access_, instance_->input_names);
}

void Exchange::require_own_process() const {
  if (forks_ != fork_count()) refuse("a forked child cannot use its parent's requests");
}

// With `mutex_` held.
void Exchange::count_response(const Reply* reply) {
  if (!is_open_) refuse("the response sender is closed: its request has ended or was rescheduled");
  if (!instance_->is_decoupled && !(reply && reply->error)) {
    if (reply && responses_ > 0) refuse("a model that is not decoupled sends only one response");
    if (!reply && responses_ == 0) {
      refuse("a model that is not decoupled must send a response before FINAL");
    }
  }
  ++responses_;
}

void Exchange::answer(Reply reply) {
  require_own_process();
  {
    std::lock_guard lock(mutex_);
    if (is_executing_ && executing_thread_ == std::this_thread::get_id()) {
      count_response(&reply);
      is_open_ = false;
      answer_ = std::move(reply);
      return;
    }
  }
  without_gil([&] { send(&reply, true); });
}

Exchange::Parcel Exchange::build(const Factory& factory, const Reply* reply,
                                 TRITONBACKEND_Request* request) const noexcept {
  if (!reply) return {};
  try {
    return {build_response(factory.get(), *reply, instance_->outputs, data, request), reply->error};
  } catch (const std::exception&) {
    Parcel replacement{nullptr, current_failure(), true};
    ignore(api::ResponseNewFromFactory(&replacement.response, factory.get()));
    return replacement;
  }
}

// Triton can count a failure here only as the model's own, which a client's leaving is not.
void Exchange::note_outcome(const Parcel& parcel) {
  if (!parcel.error) return;
  if (parcel.error->code != TRITONSERVER_ERROR_CANCELLED || !is_cancelled()) has_failed_ = true;
}

void Exchange::post(const Factory& factory, const Parcel& parcel, bool is_final) noexcept {
  if (is_warm_up_) instance_->warm_up.before_response(parcel.error.has_value());
  run_ ? post_step(factory, parcel, is_final) : send_parcel(factory, parcel, is_final);
}

void Exchange::post_step(const Factory& factory, const Parcel& parcel, bool is_final) noexcept {
  std::unique_lock turn(run_->turn, std::defer_lock);
  if (run_->takes_turns) turn.lock();
  if (parcel.error) run_->fail(*parcel.error);
  if (!run_->has_failed()) return send_parcel(factory, parcel, is_final);
  if (parcel.response) ignore(api::ResponseDelete(parcel.response));
  if (is_final) send_parcel(factory, {}, true);
}

void Exchange::send_parcel(const Factory& factory, const Parcel& parcel, bool is_final) noexcept {
  const uint32_t flags = is_final ? TRITONSERVER_RESPONSE_COMPLETE_FINAL : 0;
  if (!parcel.response) return ignore(api::ResponseFactorySendFlags(factory.get(), flags));
  TRITONSERVER_Error* error = parcel.error ? parcel.error->to_triton() : nullptr;
  const Failure::InTransit in_transit(parcel.error ? &*parcel.error : nullptr);
  ignore(api::ResponseSend(parcel.response, flags, error));
  ignore(error);
}

void Exchange::send(const Reply* reply, bool is_final) {
  require_own_process();
  std::lock_guard in_order(send_mutex_);
  if (instance_->is_stopping && !is_final) fail(stopped_failure());
  std::unique_lock lock(mutex_);
  count_response(reply);
  const Factory factory = factory_;
  TRITONBACKEND_Request* const unreleased = request_;
  // Closed at once, so that nothing else can claim FINAL while the outputs are copied.
  if (is_final) is_open_ = false;
  lock.unlock();

  const Parcel parcel = build(factory, reply, unreleased);
  note_outcome(parcel);
  if (parcel.is_replacement && !is_final) is_final = is_open_.exchange(false);
  TRITONBACKEND_Request* request = nullptr;
  if (is_final) {
    is_cancelled();
    lock.lock();
    factory_.reset();
    if (!is_executing_) request = std::exchange(request_, nullptr);
    lock.unlock();
    instance_->forget(this);
  }
  if (request)
    instance_->report(request, !has_failed_, {times_.start, times_.compute_start, now()});
  post(factory, parcel, is_final);
  release(request);
  if (parcel.is_replacement) throw *parcel.error;
}

void Exchange::fail(const Failure& failure) noexcept {
  if (!is_open_) return;
  try {
    const Reply reply{{}, {}, failure};
    send(&reply, true);
  } catch (const Failure&) {
    // Another thread has just closed it.
  }
}

void Exchange::build_answer() noexcept {
  if (!answer_) return;
  built_answer_ = build(factory_, &*answer_, request_);
  note_outcome(*built_answer_);
  answer_.reset();
}

void Exchange::leave_execute(const Times& times, bool is_referenced) noexcept {
  if (is_open_ && !is_referenced && !wants_reschedule) fail(dropped_failure());
  // Another thread may be storing a state in the request.
  std::unique_lock no_sender(send_mutex_, std::defer_lock);
  if (!instance_->outputs.states().empty()) no_sender.lock();
  std::unique_lock lock(mutex_);
  is_executing_ = false;
  const auto run_inputs = std::move(run_inputs_);
  times_ = times;
  const bool is_rescheduled = wants_reschedule && is_open_.exchange(false);
  // Kept until FINAL, so that its trace lives on and its statistics tell how it ended.
  if (is_open_ && !instance_->has_sequences) return;
  TRITONBACKEND_Request* request = std::exchange(request_, nullptr);
  const Factory factory = built_answer_ || is_rescheduled ? std::move(factory_) : nullptr;
  lock.unlock();

  instance_->report(request, !has_failed_, times);
  if (is_rescheduled) return reschedule(request, factory);
  if (built_answer_) {
    std::lock_guard in_order(send_mutex_);
    // Not kept: its error's traceback may refer to this exchange.
    post(factory, *std::exchange(built_answer_, std::nullopt), true);
  }
  release(request);
}

void Exchange::reschedule(TRITONBACKEND_Request* request, const Factory& factory) noexcept {
  std::lock_guard in_order(send_mutex_);
  TRITONSERVER_Error* error = api::RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_RESCHEDULE);
  if (!error) return;
  const Reply reply{{}, {}, Failure::take(error)};
  post(factory, build(factory, &reply), true);
  release(request);
}

bool Exchange::is_cancelled() {
  require_own_process();
  std::lock_guard lock(mutex_);
  static const bool has_cancellation = api::ResponseFactoryIsCancelled.is_available();
  bool cancelled = false;
  if (factory_ && has_cancellation)
    ignore(api::ResponseFactoryIsCancelled(factory_.get(), &cancelled));
  if (cancelled || instance_->is_stopping || (run_ && run_->has_failed())) was_cancelled_ = true;
  return was_cancelled_;
}

TRITONSERVER_InferenceTrace* Exchange::spawn_child_trace() {
  std::lock_guard lock(mutex_);
  TRITONSERVER_InferenceTrace* child = nullptr;
  if (request_ && trace_) check(c::InferenceTraceSpawnChildTrace(trace_, &child));
  return child;
}

}  // namespace tb::backend
