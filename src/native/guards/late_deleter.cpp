#include "guards/late_deleter.h"

#include <condition_variable>
#include <map>

#include "binding/handle.h"
#include "guards/last_steps.h"

namespace tb {
namespace {

constexpr std::chrono::milliseconds kSequenceDelay{100};

struct Due {
  std::mutex mutex;
  std::condition_variable has_new_first;
  std::multimap<Clock::time_point, TRITONSERVER_InferenceRequest*> requests;
  bool has_thread = false;
};
Due& due = *new Due;

void delete_until_empty() {
  std::unique_lock lock(due.mutex);
  while (!due.requests.empty()) {
    const Clock::time_point first = due.requests.begin()->first, now = Clock::now();
    if (now < first) {
      due.has_new_first.wait_until(lock, first);
      continue;
    }
    decltype(due.requests) taken;
    while (!due.requests.empty() && due.requests.begin()->first <= now) {
      taken.insert(taken.end(), due.requests.extract(due.requests.begin()));
    }
    lock.unlock();
    LastSteps::wait();
    for (const auto& [time, request] : taken) ignore(c::InferenceRequestDelete(request));
    lock.lock();
  }
  due.has_thread = false;
}

void delete_after(Clock::duration delay, TRITONSERVER_InferenceRequest* request) noexcept {
  try {
    std::lock_guard lock(due.mutex);
    if (!due.has_thread) std::thread(delete_until_empty).detach();
    due.has_thread = true;
    const auto entry = due.requests.emplace(Clock::now() + delay, request);
    if (entry == due.requests.begin()) due.has_new_first.notify_one();
  } catch (const std::exception&) {
    ignore(c::InferenceRequestDelete(request));
  }
}

}  // namespace

bool is_in_sequence(TRITONSERVER_InferenceRequest* request) {
  uint64_t number = 0;
  TRITONSERVER_Error* is_text = c::InferenceRequestCorrelationId(request, &number);
  ignore(is_text);
  return is_text || number != 0;
}

LateDeleter::Stamp LateDeleter::stamp() noexcept {
  const Stamp stamp{changes_ended_.load()};
  if (!has_had_request_) has_had_request_ = true;
  return stamp;
}

void LateDeleter::delete_request(TRITONSERVER_InferenceRequest* request,
                                 Stamp stamp) const noexcept {
  if (is_in_sequence(request)) return delete_after(kSequenceDelay, request);
  const bool has_met_a_change = Stamp{changes_begun_.load()} != stamp;
  if (has_met_a_change) return delete_after({}, request);
  ignore(c::InferenceRequestDelete(request));
}

// The requests that were deleted at once may have left a thread that is not yet back.
void LateDeleter::begin_change(bool has_unseen_requests) noexcept {
  ++changes_begun_;
  if (has_had_request_ || has_unseen_requests) LastSteps::wait();
  has_had_request_ = false;
}

}  // namespace tb
