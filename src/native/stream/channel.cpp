#include "stream/channel.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <thread>

namespace tb {
namespace {

// Waking a sleeping thread takes longer than a fast model does.
constexpr std::chrono::microseconds kSpin{60};

}  // namespace

Waker::Waker() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
}

Waker::~Waker() { ::close(descriptor_); }

void Waker::wake(uint64_t token) {
  std::unique_lock lock(mutex_);
  tokens_.push_back(token);
  if (tokens_.size() > 1) return;
  lock.unlock();
  eventfd_write(descriptor_, 1);
}

std::vector<uint64_t> Waker::take_tokens() {
  eventfd_t count;
  eventfd_read(descriptor_, &count);
  std::lock_guard lock(mutex_);
  return std::exchange(tokens_, {});
}

void Channel::push(Item item) {
  const bool is_final = item->is_final;
  std::list<Item> node{std::move(item)};
  std::unique_lock lock(mutex_);
  const auto has_room = [&] { return is_final || ended_ || !limit_ || items_.size() < limit_; };
  while (!has_room()) {
    lock.unlock();
    without_gil([&] {
      std::unique_lock waiting(mutex_);
      ++sleepers_;
      changed_.wait(waiting, has_room);
      --sleepers_;
    });
    lock.lock();
  }
  if (ended_) return;
  if (is_final) ended_ = true;
  items_.splice(items_.end(), node);
  wake_readers(std::move(lock));
}

void Channel::wake_readers(std::unique_lock<std::mutex> lock) {
  const std::vector<Watcher> watchers = std::exchange(watchers_, {});
  const bool has_sleepers = sleepers_ > 0;
  readable_.store(true, std::memory_order_release);
  lock.unlock();
  if (has_sleepers) changed_.notify_all();
  for (const Watcher& watcher : watchers) {
    if (const auto waker = watcher.waker.lock()) waker->wake(watcher.token);
  }
}

void Channel::lift_limit() {
  std::lock_guard lock(mutex_);
  limit_ = 0;
  changed_.notify_all();
}

void Channel::close() {
  std::list<Item> unread;
  std::unique_lock lock(mutex_);
  unread.swap(items_);
  ended_ = finished_ = true;
  wake_readers(std::move(lock));
}

Channel::Item Channel::take() {
  if (!readable_.load(std::memory_order_acquire)) return nullptr;
  std::lock_guard lock(mutex_);
  if (items_.empty()) return nullptr;
  Item item = std::move(items_.front());
  items_.pop_front();
  if (items_.empty()) {
    finished_.store(ended_, std::memory_order_release);
    readable_.store(ended_, std::memory_order_release);
  }
  if (limit_ && sleepers_) changed_.notify_all();
  return item;
}

void Channel::wait(std::chrono::nanoseconds timeout, bool spin) {
  const auto start = std::chrono::steady_clock::now();
  const auto spin_end = start + std::min<std::chrono::nanoseconds>(timeout, kSpin);
  while (spin && !readable_ && std::chrono::steady_clock::now() < spin_end) {
    std::this_thread::yield();
  }
  if (readable_) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait_until(lock, start + timeout, [this] { return readable_.load(); });
  --sleepers_;
}

bool Channel::watch(const std::shared_ptr<Waker>& waker, uint64_t token) {
  std::lock_guard lock(mutex_);
  if (readable_) return false;
  watchers_.push_back({waker, token});
  return true;
}

void Channel::unwatch(uint64_t token) {
  std::lock_guard lock(mutex_);
  const auto matches = [token](const Watcher& watcher) { return watcher.token == token; };
  watchers_.erase(std::remove_if(watchers_.begin(), watchers_.end(), matches), watchers_.end());
}

}  // namespace tb
