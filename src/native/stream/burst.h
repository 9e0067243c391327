// Requests that are submitted together, for one release of the GIL and one wake-up of their model.
#pragma once

#include "request/burst_gate.h"
#include "stream/channel_flight.h"

namespace tb {

// For one thread at a time. A refusal by Triton arrives as the response.
class Burst {
 public:
  // With `is_gated`, no batch begins while it is being submitted.
  explicit Burst(bool is_gated = true) : is_gated_(is_gated) {}

  void add(std::shared_ptr<ChannelFlight> flight) { flights_.push_back(std::move(flight)); }
  size_t size() const { return flights_.size(); }
  Relay::Flights take() { return std::exchange(flights_, {}); }

  // Then stays off the GIL until the last has an answer, for at most `seconds`: true if so.
  bool submit(double seconds = 0) {
    if (flights_.empty()) return true;
    const auto flights = take();
    const auto patience = std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
    WithoutGil released;
    std::shared_lock gate(burst_gate::mutex, std::defer_lock);
    if (is_gated_ && flights.size() > 1) gate.lock();
    for (const auto& flight : flights) flight->submit_or_fail();
    if (gate) gate.unlock();
    return seconds > 0 &&
           flights.back()->channel().wait(Channel::kFirstReader, patience, /*may_spin=*/true);
  }

 private:
  const bool is_gated_;
  Relay::Flights flights_;
};

}  // namespace tb
