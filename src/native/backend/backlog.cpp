#include "backend/backlog.h"

#include <system_error>
#include <utility>

namespace tb::backend {
namespace {

// The rest stay in Triton's queue, where its metrics see them.
constexpr size_t kMostWaiting = 32;

}  // namespace

void Backlog::execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return waiting_.size() < kMostWaiting && !is_paused_; });
  if (may_gather_ && count == 1 && has_thread()) {
    waiting_.push_back(*requests);
    if (waiting_.size() == 1) changed_.notify_all();
    return;
  }
  changed_.wait(lock, [this] { return waiting_.empty() && !is_running_; });
  lock.unlock();
  const bool may_gather = run_(requests, count, false);
  lock.lock();
  may_gather_ = may_gather;
}

void Backlog::resume() noexcept {
  std::lock_guard lock(mutex_);
  if (std::exchange(is_paused_, false)) changed_.notify_all();
}

void Backlog::close() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  std::thread thread = std::move(thread_);
  changed_.notify_all();
  lock.unlock();
  if (thread.joinable()) thread.join();
}

bool Backlog::has_thread() noexcept {
  try {
    if (!is_closed_ && !thread_.joinable()) thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error&) {
    // Then Triton's own thread runs the requests.
  }
  return thread_.joinable();
}

void Backlog::serve() noexcept {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return !waiting_.empty() || is_closed_; });
    if (waiting_.empty()) return;
    if (waiting_.size() == 1) {
      // This thread may have taken the CPU from Triton's, which has more to hand over.
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
    auto gathered = std::exchange(waiting_, {});
    is_running_ = is_paused_ = true;
    lock.unlock();
    const bool may_gather = run_(gathered.data(), gathered.size(), true);
    lock.lock();
    may_gather_ = may_gather;
    is_running_ = is_paused_ = false;
    changed_.notify_all();
  }
}

}  // namespace tb::backend
