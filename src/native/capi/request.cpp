#include "capi/request.h"

#include <algorithm>
#include <cstring>

#include "binding/notify.h"
#include "capi/response.h"
#include "request/trace.h"

namespace tb {
namespace {

using CRequest = TRITONSERVER_InferenceRequest;

// Triton never forgets a parameter, so a draft that has taken this many more edits than are
// recorded is replaced.
constexpr size_t kSurplusEdits = 1024;

// Triton checks the lengths in a BYTES input, but not that the last element ends inside it.
void require_whole_elements(const std::vector<InferenceRequest::Edit>& edits,
                            const std::string& input) {
  size_t unread = 0;
  for (const auto& edit : edits) {
    if (edit.topic != "data" || edit.key != input) continue;
    if (!edit.memory.on_host()) return;
    std::string_view rest(static_cast<const char*>(edit.memory.data), edit.memory.size);
    while (unread < rest.size()) {
      rest.remove_prefix(unread);
      uint32_t length;
      if (rest.size() < sizeof length) return;  // Triton refuses this itself.
      std::memcpy(&length, rest.data(), sizeof length);
      unread = sizeof length + length;
    }
    unread -= rest.size();
  }
  if (unread > 0) refuse("input '" + input + "': a BYTES element runs past the end of the data");
}

// Triton's threads and the user's share the deques of responses and futures.
void put(nb::handle deque, const char* method, nb::handle item) {
  const nb::object add = deque.attr(method);
  const CapiTurn turn;
  add(item);
}

// The first future and the first response, or nulls unless there are both.
std::pair<nb::object, nb::object> take_pair(nb::handle futures, nb::handle responses) {
  if (nb::len(responses) == 0 || nb::len(futures) == 0) return {};
  const nb::object take_future = futures.attr("popleft"), take_response = responses.attr("popleft");
  const CapiTurn turn;
  if (nb::len(responses) == 0 || nb::len(futures) == 0) return {};
  return {take_future(), take_response()};
}

// Pairs responses with futures. A cancelled future takes no response.
void match_futures(const InferenceRequest::Callbacks& callbacks) {
  const auto responses = nb::borrow(callbacks.unread_responses.get());
  const auto futures = nb::borrow(callbacks.waiting_futures.get());
  for (;;) {
    const auto [future, response] = take_pair(futures, responses);
    if (!future) return;
    if (!nb::cast<bool>(future.attr("done")()) &&
        nb::cast<bool>(future.attr("set_running_or_notify_cancel")())) {
      call(future.attr("set_result"), response);
    } else {
      put(responses, "appendleft", response);
    }
  }
}

class CallbackFlight : public Flight {
 public:
  CallbackFlight(ServerRef server, ModelId model, nb::handle request,
                 InferenceRequest::Callbacks callbacks, std::shared_ptr<CRequest> draft)
      : Flight(std::move(server)),
        model_(std::move(model)),
        request_(request),
        callbacks_(std::move(callbacks)),
        draft_(std::move(draft)) {}

  const ModelId* pinning_model() const override { return &model_; }
  void stop_pinning() override { pins_responses_ = false; }

  bool is_traced = false;

 private:
  nb::object wrap(const std::shared_ptr<TRITONSERVER_InferenceResponse>& response) {
    if (!response) return nb::none();
    ResponseData data;
    data.read(response.get(), allocator);
    const nb::handle type = nb::type<InferenceResponse>();
    if (is_traced) return make_instance<InferenceResponse>(type, std::move(data), response.get());
    auto pin = std::make_unique<Pin>(server, response, data.model);
    // Read after pinning: either this sees an unload, or the unload sees the pin.
    if (!pins_responses_) pin->let_go();
    return make_instance<InferenceResponse>(type, std::move(data), response, std::move(pin));
  }

  void on_response(TRITONSERVER_InferenceResponse* response, uint32_t flags) noexcept override {
    const auto owned = own(response);
    run_callback("a Triton request's response_fn", [&] {
      const nb::object complete_flags = to_flags<TRITONSERVER_ResponseCompleteFlag>(flags);
      if (callbacks_.response_fn) {
        notify(callbacks_.response_fn.get(), wrap(owned), complete_flags,
               callbacks_.response_userp.get());
        return;
      }
      put(callbacks_.unread_responses.get(), "append", nb::make_tuple(wrap(owned), complete_flags));
      match_futures(callbacks_);
    });
  }

  void on_release(uint32_t flags) noexcept override {
    run_callback("a Triton request's request_release_fn", [&] {
      release_dropped_references();
      const PyRef request = std::move(request_);
      if (!callbacks_.release_fn) return;
      notify(callbacks_.release_fn.get(), request.get(),
             to_flags<TRITONSERVER_RequestReleaseFlag>(flags), callbacks_.release_userp.get());
    });
  }

  const ModelId model_;
  PyRef request_;
  const InferenceRequest::Callbacks callbacks_;
  // Keeps the request readable in its callbacks while the server stops.
  const std::shared_ptr<CRequest> draft_;
  std::atomic<bool> pins_responses_{true};
};

}  // namespace

InferenceRequest::Callbacks InferenceRequest::Callbacks::share() const {
  return {release_fn.share(),     release_userp.share(),    response_fn.share(),
          response_userp.share(), unread_responses.share(), waiting_futures.share()};
}

void InferenceRequest::construct(InferenceRequest* self, const Server& server,
                                 const std::string& model_name, int64_t model_version) {
  require_text(model_name, "model_name");
  InferenceRequest request(server.core(), {model_name, model_version});
  request.use();
  new (self) InferenceRequest(std::move(request));
}

InferenceRequest::InferenceRequest(ServerRef server, ModelId model)
    : server_(std::move(server)),
      model_(std::move(model)),
      allocator_(nb::none()),
      allocator_userp_(nb::none()) {
  const nb::object deque = nb::module_::import_("collections").attr("deque");
  callbacks_.unread_responses = PyRef(deque());
  callbacks_.waiting_futures = PyRef(deque());
}

void InferenceRequest::require_open() const {
  if (!server_) refuse_closed<CRequest>();
  server_->get();
}

void InferenceRequest::require_idle() const {
  require_open();
  const auto flight = last_flight_.lock();
  if (flight && !flight->is_released()) {
    refuse("the request is in flight: it cannot be changed or submitted until it is released");
  }
}

Lease<CRequest> InferenceRequest::use() {
  require_open();
  if (auto draft = draft_.lock()) return {std::move(draft)};

  const ServerRef server = server_;
  const uint64_t generation = server->generation();
  CRequest* created = nullptr;
  TRITONSERVER_Error* error = without_gil([&] {
    return c::InferenceRequestNew(&created, server->get(), model_.name.c_str(), model_.version);
  });
  auto draft = own(created, server);
  // Asked afterwards, since Triton's error would say that it does not know the model.
  if (server->is_stopping()) {
    ignore(error);
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the server was stopped");
  }
  check(error);
  // Another thread may have got further meanwhile.
  require_open();
  if (auto other = draft_.lock()) return {std::move(other)};
  for (const Edit& edit : edits_) check(edit.step(created));
  draft_ = draft;
  draft_pin_ = std::make_unique<Pin>(server, draft);
  if (generation != server->generation()) draft_pin_->let_go();
  edits_of_draft_ = edits_.size();
  return {std::move(draft)};
}

void InferenceRequest::edit(Edit edit, std::initializer_list<std::string_view> undone) {
  const auto draft = use();
  require_idle();
  check(edit.step(draft));
  // Dropped last, since letting go of a buffer can run Python code.
  std::vector<Edit> dropped;
  if (undone.size() > 0) {
    const auto stays = [&](const Edit& earlier) {
      return std::find(undone.begin(), undone.end(), earlier.topic) == undone.end() ||
             (edit.key && earlier.key != edit.key);
    };
    const auto first_dropped = std::stable_partition(edits_.begin(), edits_.end(), stays);
    std::move(first_dropped, edits_.end(), std::back_inserter(dropped));
    edits_.erase(first_dropped, edits_.end());
  }
  if (!edit.topic.empty()) edits_.push_back(std::move(edit));
  if (++edits_of_draft_ > 2 * edits_.size() + kSurplusEdits) {
    draft_.reset();
    draft_pin_.reset();
  }
}

void InferenceRequest::set_release_callback(nb::handle request_release_fn,
                                            nb::handle request_release_userp) {
  require_idle();
  callbacks_.release_fn = optional_callable(request_release_fn, "request_release_fn");
  callbacks_.release_userp = PyRef(request_release_userp);
}

void InferenceRequest::set_response_callback(nb::handle response_allocator,
                                             nb::handle response_allocator_userp,
                                             nb::handle response_fn, nb::handle response_userp) {
  require_idle();
  ResponseAllocator::bind(response_allocator, response_allocator_userp);
  callbacks_.response_fn = optional_callable(response_fn, "response_fn");
  callbacks_.response_userp = PyRef(response_userp);
  allocator_ = PyRef(response_allocator);
  allocator_userp_ = PyRef(response_allocator_userp);
}

void InferenceRequest::get_next_response(nb::handle future) {
  if (!nb::isinstance(future, nb::module_::import_("concurrent.futures").attr("Future"))) {
    refuse_type("future", "a concurrent.futures.Future", future);
  }
  require_open();
  if (callbacks_.response_fn) refuse("the responses of this request go to its response_fn");
  const Callbacks callbacks = callbacks_.share();
  put(callbacks.waiting_futures.get(), "append", future);
  match_futures(callbacks);
}

void InferenceRequest::submit(nb::handle self, const ServerRef& server, InferenceTrace* trace) {
  const auto draft = use();
  require_idle();
  if (server != server_) refuse("the request was created for another server");
  // These two may wait for a lock of nanobind's, and let another thread at this request.
  AllocatorBinding allocator =
      ResponseAllocator::bind(allocator_.share().get(), allocator_userp_.share().get());
  InferenceTrace::Loan loan(trace);
  require_idle();
  const auto flight =
      std::make_shared<CallbackFlight>(server, model_, self, callbacks_.share(), draft.pointer);
  flight->allocator = std::move(allocator);
  flight->is_traced = trace != nullptr;
  std::vector<Step> steps;
  for (const Edit& edit : edits_) {
    if (edit.data_type == TRITONSERVER_TYPE_BYTES) require_whole_elements(edits_, *edit.key);
    steps.push_back(edit.step);
    if (edit.memory.data) flight->inputs.push_back(edit.memory.share());
  }
  last_flight_ = flight;
  cancelled_ = false;
  const uint64_t generation = server->generation();
  without_gil([&] {
    CRequest* request = flight->open(model_);
    for (const Step& step : steps) check(step(request));
    flight->launch(loan.get());
  });
  loan.accepted();
  server->catch_up_since(generation);
}

void InferenceRequest::cancel() {
  require_open();
  if (const auto flight = last_flight_.lock()) {
    flight->cancel();
    cancelled_ = true;
  }
}

bool InferenceRequest::is_cancelled() const {
  require_open();
  const auto flight = last_flight_.lock();
  return flight ? flight->is_cancelled() : cancelled_;
}

void InferenceRequest::traverse(Visitor& visit) const {
  for (const Edit& edit : edits_) visit(edit.memory.owner);
  for (const PyRef* held :
       {&callbacks_.release_fn, &callbacks_.release_userp, &callbacks_.response_fn,
        &callbacks_.response_userp, &callbacks_.unread_responses, &callbacks_.waiting_futures,
        &allocator_, &allocator_userp_}) {
    visit(*held);
  }
}

void InferenceRequest::clear() {
  // Emptied first and destroyed after, since that can run Python code.
  const auto dropped =
      std::make_tuple(std::move(server_), std::move(draft_pin_), std::exchange(edits_, {}),
                      std::move(callbacks_), std::move(allocator_), std::move(allocator_userp_));
}

void Server::infer_async(nb::pointer_and_handle<InferenceRequest> request,
                         InferenceTrace* trace) const {
  request.p->submit(request.h, core(), trace);
}

}  // namespace tb
