#include "stream/channel.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "request/spin.h"

namespace tb {
namespace {

// What a stream may buffer beyond its limit as it winds up, and how long it then waits for a read.
constexpr size_t kSpareBytes = 16 << 20;
constexpr std::chrono::seconds kPatience{1};

thread_local Channel::Pacing* pacing = nullptr;

size_t size_of(const Delivery& delivery) {
  size_t size = sizeof delivery;
  for (const OutputData& output : delivery.outputs)
    size += sizeof output + output.tensor.memory.size;
  for (const auto& parameter : delivery.parameters) {
    const auto* text = std::get_if<std::string>(&parameter.second);
    size += sizeof parameter + (text ? text->size() : 0);
  }
  return size;
}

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

Channel::Pacing::Pacing() : outer(std::exchange(pacing, this)) {}

Channel::Pacing::~Pacing() { pacing = outer; }

bool Channel::push(Item item, bool is_last) {
  std::list<Item> node{std::move(item)};
  Lock lock(mutex_);
  if (!is_last && !make_room(lock, *node.front())) return false;
  if (ended_) return true;
  bool has_reader = false;
  for (int reader = 0; reader <= last_reader_; ++reader) {
    Cursor& cursor = cursors_[reader];
    if (cursor.closed) continue;
    if (cursor.unread++ == 0) cursor.next = node.begin();
    has_reader = true;
  }
  if (has_reader) items_.splice(items_.end(), node);
  if (is_last) ended_ = true;
  notify(std::move(lock));
  return true;
}

bool Channel::make_room(Lock& lock, const Delivery& delivery) {
  const auto& unread = cursors_[last_reader_].unread;
  const auto has_room = [&] { return ended_ || !limit_ || unread < limit_; };
  while (!has_room()) {
    const bool winds_up = spare_bytes_.has_value();
    if (winds_up && size_of(delivery) <= *spare_bytes_) {
      *spare_bytes_ -= size_of(delivery);
      limit_ = unread + 1;
    } else if (!winds_up && pacing) {
      pacing->overfull = shared_from_this();
      return true;
    } else {
      ++sleepers_;
      lock.unlock();
      const bool is_worth_trying = without_gil([&] {
        Lock waiting(mutex_);
        if (winds_up) return changed_.wait_for(waiting, kPatience, has_room);
        changed_.wait(waiting, [&] { return has_room() || spare_bytes_; });
        return true;
      });
      lock.lock();
      --sleepers_;
      if (!is_worth_trying) return false;
    }
  }
  return true;
}

bool Channel::can_go_on(Side side) const {
  if (side != kSender) return cursors_[side].unread > 0 || cursors_[side].closed || ended_;
  return ended_ || spare_bytes_ || cursors_[last_reader_].unread <= limit_;
}

void Channel::notify(Lock lock) {
  const auto must_wait = [this](const Watcher& watcher) { return !can_go_on(watcher.side); };
  const auto first_ready = std::partition(watchers_.begin(), watchers_.end(), must_wait);
  std::vector<Watcher> ready;
  if (first_ready == watchers_.begin()) {
    ready.swap(watchers_);
  } else {
    ready.assign(first_ready, watchers_.end());
    watchers_.erase(first_ready, watchers_.end());
  }
  const bool has_sleepers = sleepers_ > 0;
  lock.unlock();
  if (has_sleepers) changed_.notify_all();
  for (const Watcher& watcher : ready) {
    if (const auto waker = watcher.waker.lock()) waker->wake(watcher.token);
  }
}

// The caller drops them once it has unlocked, since that can run an allocator's callbacks.
std::list<Channel::Item> Channel::remove_read_items() {
  const size_t needed = std::max(cursors_[0].unread.load(), cursors_[1].unread.load());
  std::list<Item> read;
  read.splice(read.end(), items_, items_.begin(),
              std::next(items_.begin(), items_.size() - needed));
  return read;
}

void Channel::wind_up() {
  Lock lock(mutex_);
  if (!spare_bytes_) spare_bytes_ = kSpareBytes;
  notify(std::move(lock));
}

void Channel::close(Side reader) {
  Lock lock(mutex_);
  cursors_[reader].closed = true;
  cursors_[reader].unread = 0;
  const std::list<Item> read = remove_read_items();
  notify(std::move(lock));
}

Channel::Item Channel::take(Side reader) {
  Cursor& cursor = cursors_[reader];
  if (cursor.unread == 0) return nullptr;
  Lock lock(mutex_);
  if (cursor.unread == 0) return nullptr;
  Item item = *cursor.next++;
  --cursor.unread;
  const std::list<Item> read = remove_read_items();
  if (limit_) notify(std::move(lock));
  return item;
}

std::list<Channel::Item> Channel::take_all() {
  if (cursors_[kFirstReader].unread == 0) return {};
  std::lock_guard lock(mutex_);
  cursors_[kFirstReader].unread = 0;
  return remove_read_items();
}

bool Channel::is_finished(Side reader) const {
  return cursors_[reader].closed || (ended_ && cursors_[reader].unread == 0);
}

bool Channel::wait(Side reader, std::chrono::nanoseconds timeout, bool may_spin) {
  const auto is_over = [&] { return can_go_on(reader); };
  const auto start = std::chrono::steady_clock::now();
  thread_local bool was_short = true;
  if (may_spin && was_short) spin::until(is_over, timeout);
  if (is_over()) return true;
  Lock lock(mutex_);
  ++sleepers_;
  const bool is_in_time = changed_.wait_until(lock, start + timeout, is_over);
  --sleepers_;
  // The wait for a slow model, or behind a crowd, is likely to be long again.
  was_short = std::chrono::steady_clock::now() - start < 2 * spin::kLongest;
  return is_in_time;
}

bool Channel::watch(Side side, const std::shared_ptr<Waker>& waker, uint64_t token) {
  std::lock_guard lock(mutex_);
  if (can_go_on(side)) return false;
  watchers_.push_back({side, waker, token});
  return true;
}

void Channel::unwatch(uint64_t token) {
  std::lock_guard lock(mutex_);
  const auto matches = [token](const Watcher& watcher) { return watcher.token == token; };
  watchers_.erase(std::remove_if(watchers_.begin(), watchers_.end(), matches), watchers_.end());
}

}  // namespace tb
