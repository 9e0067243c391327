#include "guards/late_deleter.h"

#include <deque>

#include "binding/handle.h"
#include "guards/support/patience.h"

namespace tb {
namespace {

constexpr std::chrono::milliseconds kDelay{100};

struct Due {
  std::mutex mutex;
  std::deque<std::pair<Clock::time_point, TRITONSERVER_InferenceRequest*>> requests;
};
Due& due = *new Due;

void delete_until_empty() {
  std::unique_lock lock(due.mutex);
  for (; !due.requests.empty(); due.requests.pop_front()) {
    const auto [time, request] = due.requests.front();
    lock.unlock();
    std::this_thread::sleep_until(time);
    ignore(c::InferenceRequestDelete(request));
    lock.lock();
  }
}

}  // namespace

bool is_in_sequence(TRITONSERVER_InferenceRequest* request) {
  uint64_t number = 0;
  TRITONSERVER_Error* is_text = c::InferenceRequestCorrelationId(request, &number);
  ignore(is_text);
  return is_text || number != 0;
}

void delete_later(TRITONSERVER_InferenceRequest* request) noexcept {
  try {
    std::lock_guard lock(due.mutex);
    if (due.requests.empty()) std::thread(delete_until_empty).detach();
    due.requests.emplace_back(Clock::now() + kDelay, request);
  } catch (const std::exception&) {
    ignore(c::InferenceRequestDelete(request));
  }
}

bool has_late_deletions() {
  std::lock_guard lock(due.mutex);
  return !due.requests.empty();
}

}  // namespace tb
