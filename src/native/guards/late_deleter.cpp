#include "guards/late_deleter.h"

#include <mutex>
#include <vector>

#include "binding/handle.h"
#include "guards/last_steps.h"

namespace tb {
namespace {

struct Due {
  std::mutex mutex;
  std::vector<TRITONSERVER_InferenceRequest*> requests;
  bool has_thread = false;
};
Due& due = *new Due;

void delete_until_empty() {
  std::unique_lock lock(due.mutex);
  while (!due.requests.empty()) {
    const auto taken = std::exchange(due.requests, {});
    lock.unlock();
    LastSteps::wait();
    for (auto* request : taken) ignore(c::InferenceRequestDelete(request));
    lock.lock();
  }
  due.has_thread = false;
}

void delete_later(TRITONSERVER_InferenceRequest* request) noexcept {
  try {
    std::lock_guard lock(due.mutex);
    if (!due.has_thread) std::thread(delete_until_empty).detach();
    due.has_thread = true;
    due.requests.push_back(request);
  } catch (const std::exception&) {
    ignore(c::InferenceRequestDelete(request));
  }
}

}  // namespace

LateDeleter::Stamp LateDeleter::stamp() noexcept {
  const Stamp stamp{changes_ended_.load()};
  if (!has_had_request_) has_had_request_ = true;
  return stamp;
}

void LateDeleter::delete_request(TRITONSERVER_InferenceRequest* request,
                                 Stamp stamp) const noexcept {
  const bool has_met_a_change = Stamp{changes_begun_.load()} != stamp;
  if (has_met_a_change) return delete_later(request);
  ignore(c::InferenceRequestDelete(request));
}

// The requests that were deleted at once may have left a thread that is not yet back.
void LateDeleter::begin_change(bool has_unseen_requests) noexcept {
  ++changes_begun_;
  if (has_had_request_ || has_unseen_requests) LastSteps::wait();
  has_had_request_ = false;
}

}  // namespace tb
