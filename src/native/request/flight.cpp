#include "request/flight.h"

#include <chrono>
#include <deque>
#include <thread>
#include <unordered_map>

namespace tb {
namespace {

struct Flights {
  std::mutex mutex;
  std::unordered_map<uintptr_t, std::shared_ptr<Flight>> by_key;
  uintptr_t last_key = 0;

  uintptr_t add(std::shared_ptr<Flight> flight) {
    std::lock_guard lock(mutex);
    by_key.emplace(++last_key, std::move(flight));
    return last_key;
  }
  // The caller holds the flight, so nothing is destroyed under the lock.
  void remove(uintptr_t key) {
    std::lock_guard lock(mutex);
    by_key.erase(key);
  }
};
Flights& flights = *new Flights;

// The sequence batcher can crash or hang if its model is destroyed just after a release. A request
// keeps its model loaded, so those of sequences are deleted a little later.
class LateDeleter {
 public:
  void add(TRITONSERVER_InferenceRequest* request) noexcept {
    try {
      std::lock_guard lock(mutex_);
      if (due_.empty()) std::thread([this] { delete_until_empty(); }).detach();
      due_.emplace_back(Clock::now() + kDelay, request);
    } catch (const std::exception&) {
      ignore(c::InferenceRequestDelete(request));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kDelay{100};

  void delete_until_empty() {
    std::unique_lock lock(mutex_);
    for (; !due_.empty(); due_.pop_front()) {
      const auto [time, request] = due_.front();
      lock.unlock();
      std::this_thread::sleep_until(time);
      ignore(c::InferenceRequestDelete(request));
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::deque<std::pair<Clock::time_point, TRITONSERVER_InferenceRequest*>> due_;
};
LateDeleter& late_deleter = *new LateDeleter;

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

std::vector<std::shared_ptr<Flight>> Flight::all_of(const ServerCore* server) {
  std::vector<std::shared_ptr<Flight>> found;
  std::lock_guard lock(flights.mutex);
  for (const auto& [key, flight] : flights.by_key) {
    if (flight->server.get() == server) found.push_back(flight);
  }
  return found;
}

Flight::~Flight() {
  if (request_) ignore(c::InferenceRequestDelete(request_));
}

TRITONSERVER_InferenceRequest* Flight::open(const ModelId& model) {
  TRITONSERVER_Server* target = server->get();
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
  void* key = reinterpret_cast<void*>(key_);
  try {
    check(c::InferenceRequestSetReleaseCallback(request_, release_callback, key));
    check(c::InferenceRequestSetResponseCallback(request_, allocator.get(), key, response_callback,
                                                 key));
    check(c::ServerInferAsync(server->get(), request_, trace));
  } catch (...) {
    flights.remove(key_);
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
  if (is_final) flight->finish_one_step();
}

void Flight::release_callback(TRITONSERVER_InferenceRequest*, uint32_t flags, void* key) noexcept {
  const std::shared_ptr<Flight> flight = find(key);
  if (!flight || flight->released_.exchange(true)) return;
  flight->inputs.clear();
  flight->on_release(flags);
  flight->finish_one_step();
}

void Flight::finish_one_step() noexcept {
  if (--steps_left_ > 0) return;
  std::unique_lock lock(mutex_);
  TRITONSERVER_InferenceRequest* request = std::exchange(request_, nullptr);
  lock.unlock();
  if (is_in_sequence(request)) {
    late_deleter.add(request);
  } else {
    ignore(c::InferenceRequestDelete(request));
  }
  flights.remove(key_);
}

}  // namespace tb
