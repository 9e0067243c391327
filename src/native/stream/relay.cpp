#include "stream/relay.h"

#include <algorithm>

#include "stream/channel_flight.h"

namespace tb {

bool Relay::add(Flights flights) {
  for (const auto& flight : flights) flight->relay = shared_from_this();
  std::lock_guard lock(mutex_);
  std::move(flights.begin(), flights.end(), std::back_inserter(waiting_));
  has_waiting_ = !waiting_.empty();
  return unreleased_ > 0;
}

void Relay::discard_waiting() {
  decltype(waiting_) discarded;  // Destroyed after the lock is released.
  std::lock_guard lock(mutex_);
  discarded.swap(waiting_);
  due_ = 0;
  has_waiting_ = false;
}

void Relay::on_release() noexcept {
  --unreleased_;
  if (has_waiting_) submit(1);
}

void Relay::submit(size_t most) noexcept {
  std::unique_lock lock(mutex_);
  due_ += std::min(most, waiting_.size() - due_);
  // Whoever is at it takes these too. That may be this very thread, further up its stack.
  if (std::exchange(is_submitting_, true)) return;
  while (due_ > 0) {
    std::shared_ptr<ChannelFlight> flight = std::move(waiting_.front());
    waiting_.pop_front();
    --due_;
    if (waiting_.empty()) has_waiting_ = false;
    ++unreleased_;
    lock.unlock();
    std::exchange(flight, {})->submit_or_fail();
    lock.lock();
  }
  is_submitting_ = false;
}

}  // namespace tb
