#include "stream/deadline.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

namespace tb::deadlines {
namespace {

using namespace std::chrono_literals;
using TimePoint = Key::first_type;

// The thread looks this often whether it is still needed, so that no request has to wake it.
constexpr auto kLongestSleep = 20ms;
constexpr std::chrono::microseconds kForever = 100 * 365 * 24h;

struct Pending {
  std::mutex mutex;
  std::condition_variable has_earlier;
  std::map<Key, std::function<void()>> actions;
  uint64_t last_number = 0;
  bool has_thread = false;
  TimePoint wakes_at;
};
Pending& pending = *new Pending;

void call_when_due() {
  std::unique_lock lock(pending.mutex);
  while (!pending.actions.empty()) {
    const TimePoint now = TimePoint::clock::now(), due = pending.actions.begin()->first.first;
    if (due > now) {
      pending.wakes_at = std::min<TimePoint>(due, now + kLongestSleep);
      pending.has_earlier.wait_until(lock, TimePoint(pending.wakes_at));
      continue;
    }
    const auto entry = pending.actions.extract(pending.actions.begin());
    lock.unlock();
    entry.mapped()();
    lock.lock();
  }
  pending.has_thread = false;
}

}  // namespace

Key add(uint64_t microseconds, std::function<void()> action) {
  const std::chrono::microseconds delay(std::min<uint64_t>(microseconds, kForever.count()));
  std::lock_guard lock(pending.mutex);
  const Key key{TimePoint::clock::now() + delay, ++pending.last_number};
  if (!pending.has_thread) {
    std::thread(call_when_due).detach();
    pending.has_thread = true;
  }
  pending.actions.emplace(key, std::move(action));
  if (key.first < pending.wakes_at) pending.has_earlier.notify_one();
  return key;
}

void remove(const Key& key) {
  std::lock_guard lock(pending.mutex);
  pending.actions.erase(key);
}

}  // namespace tb::deadlines
