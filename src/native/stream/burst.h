// Requests that are submitted together, for one release of the GIL and one wake-up of their model.
#pragma once

#include "stream/channel_flight.h"

namespace tb {

// For one thread at a time. A refusal by Triton arrives as the response.
class Burst {
 public:
  void add(std::shared_ptr<ChannelFlight> flight) { flights_.push_back(std::move(flight)); }
  size_t size() const { return flights_.size(); }
  Relay::Flights take() { return std::exchange(flights_, {}); }

  void submit();
  // Through a Relay. Stays off the GIL until the last one has an answer, or else for `seconds`:
  // then it submits the rest itself, and returns false.
  bool submit_and_wait(double seconds);

 private:
  Relay::Flights flights_;
};

}  // namespace tb
