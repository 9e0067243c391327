#include "request/flight.h"

#include <unordered_map>

#include "request/spin.h"

namespace tb {
namespace {

// This thread has just ended the only flight, which came right after the one before it.
thread_local bool expects_next = false;

struct Flights {
  std::mutex mutex;
  std::unordered_map<uintptr_t, std::shared_ptr<Flight>> by_key;
  uintptr_t last_key = 0;
  std::unordered_map<const void*, std::vector<Memory>*> own_inputs_by_request;
  std::atomic<spin::Clock::time_point> accepted_at{}, emptied_at{};

  uintptr_t add(std::shared_ptr<Flight> flight) {
    std::lock_guard lock(mutex);
    by_key.emplace(++last_key, std::move(flight));
    return last_key;
  }
  // The caller holds the flight, so nothing is destroyed under the lock.
  void remove(uintptr_t key) {
    std::lock_guard lock(mutex);
    by_key.erase(key);
    expects_next = by_key.empty() &&
                   accepted_at.load() - emptied_at.exchange(spin::Clock::now()) < spin::kLongest;
  }
};
Flights& flights = *new Flights;

bool is_in_sequence(TRITONSERVER_InferenceRequest* request) {
  uint64_t number = 0;
  TRITONSERVER_Error* is_text = c::InferenceRequestCorrelationId(request, &number);
  ignore(is_text);
  return is_text || number != 0;
}

}  // namespace

std::shared_ptr<Flight> Flight::find(void* key) {
  std::lock_guard lock(flights.mutex);
  const auto found = flights.by_key.find(reinterpret_cast<uintptr_t>(key));
  return found == flights.by_key.end() ? nullptr : found->second;
}

std::optional<Memory> Flight::take_own_input(const void* request, const void* data) {
  std::lock_guard lock(flights.mutex);
  const auto found = flights.own_inputs_by_request.find(request);
  if (found == flights.own_inputs_by_request.end()) return std::nullopt;
  for (Memory& memory : *found->second) {
    if (memory.data == data) return std::exchange(memory, {});
  }
  return std::nullopt;
}

void Flight::await_next() noexcept {
  if (!std::exchange(expects_next, false)) return;
  spin::until([] { return flights.accepted_at.load() > flights.emptied_at.load(); });
}

void Flight::drop_inputs(const void* request) noexcept {
  if (!own_inputs.empty()) {
    std::lock_guard lock(flights.mutex);
    flights.own_inputs_by_request.erase(request);
  }
  own_inputs.clear();
  inputs.clear();
}

Flight::~Flight() {
  if (request_) ignore(c::InferenceRequestDelete(request_));
}

TRITONSERVER_InferenceRequest* Flight::open(const ModelId& model) {
  called_ = model.name;
  TRITONSERVER_Server* target = server->get();
  stamp_ = server->late_deleter.stamp();
  if (TRITONSERVER_Error* error =
          c::InferenceRequestNew(&request_, target, model.name.c_str(), model.version)) {
    const Failure failure = Failure::take(error);
    // Triton would say that it does not know the model.
    if (!server->is_stopping()) throw failure;
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the server was stopped");
  }
  return request_;
}

void Flight::launch(TRITONSERVER_InferenceTrace* trace) {
  key_ = flights.add(shared_from_this());
  ticket_ = server->work->add(shared_from_this());
  void* key = reinterpret_cast<void*>(key_);
  if (is_in_sequence(request_)) server->note_sequence();
  try {
    if (!own_inputs.empty()) {
      std::lock_guard lock(flights.mutex);
      flights.own_inputs_by_request.emplace(request_, &own_inputs);
    }
    check(c::InferenceRequestSetReleaseCallback(request_, release_callback, key));
    check(c::InferenceRequestSetResponseCallback(request_, allocator.get(), key, response_callback,
                                                 key));
    check(c::ServerInferAsync(server->get(), request_, trace));
    flights.accepted_at.store(spin::Clock::now(), std::memory_order_relaxed);
  } catch (...) {
    // Lent ones are left to the destructor, which has the GIL and so frees them at once.
    if (!own_inputs.empty()) drop_inputs(request_);
    flights.remove(key_);
    server->work->remove(ticket_);
    released_ = true;
    throw;
  }
  {
    std::lock_guard lock(mutex_);
    submitted_ = true;
    if (cancel_wanted_) ignore(c::InferenceRequestCancel(request_));
  }
  // A stop that began meanwhile may not have seen this flight.
  if (server->is_stopping()) on_server_stopping();
  finish_one_step();
}

void Flight::cancel() {
  if (server->is_inherited()) return;
  std::lock_guard lock(mutex_);
  cancel_wanted_ = true;
  if (submitted_ && request_) check(c::InferenceRequestCancel(request_));
}

bool Flight::is_cancelled() {
  server->get();
  std::lock_guard lock(mutex_);
  bool cancelled = cancel_wanted_;
  if (submitted_ && request_) check(c::InferenceRequestIsCancelled(request_, &cancelled));
  return cancelled;
}

void Flight::on_server_stopping() {
  if (server->is_cancelling()) cancel();
}

void Flight::response_callback(TRITONSERVER_InferenceResponse* response, uint32_t flags,
                               void* key) noexcept {
  const std::shared_ptr<Flight> flight = find(key);
  const bool is_final = flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL;
  if (!flight || (is_final ? flight->got_final_.exchange(true) : flight->got_final_.load())) {
    if (response) ignore(c::InferenceResponseDelete(response));
    return;
  }
  flight->on_response(response, flags);
  if (!is_final) return;
  flight->is_answered_ = true;
  if (flight->server->is_stopping()) flight->server->work->notify();
  flight->finish_one_step();
}

void Flight::release_callback(TRITONSERVER_InferenceRequest* request, uint32_t flags,
                              void* key) noexcept {
  const std::shared_ptr<Flight> flight = find(key);
  if (!flight || flight->released_.exchange(true)) return;
  flight->drop_inputs(request);
  flight->on_release(flags);
  flight->finish_one_step();
}

void Flight::finish_one_step() noexcept {
  if (--steps_left_ > 0) return;
  std::unique_lock lock(mutex_);
  TRITONSERVER_InferenceRequest* request = std::exchange(request_, nullptr);
  lock.unlock();
  server->late_deleter.delete_request(request, stamp_);
  flights.remove(key_);
  server->work->remove(ticket_);
}

}  // namespace tb
