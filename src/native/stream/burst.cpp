#include "stream/burst.h"

namespace tb {

void Burst::submit() {
  if (flights_.empty()) return;
  const Relay::Flights flights = take();
  WithoutGil released;
  for (const auto& flight : flights) flight->submit_or_fail();
}

bool Burst::submit_and_wait(double seconds) {
  if (flights_.empty()) return true;
  const std::shared_ptr<ChannelFlight> last = flights_.back();
  const auto patience = std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
  const auto relay = std::make_shared<Relay>();
  relay->add(take());
  WithoutGil released;
  relay->submit(1);
  const bool is_answered = last->channel().wait(Channel::kFirstReader, patience, /*spin=*/false);
  relay->submit(Relay::kAll);
  return is_answered;
}

}  // namespace tb
