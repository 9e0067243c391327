// Lets a quick model's own thread submit the next rows, one for each request that it releases.
//
// Triton then allocates and frees a request on one thread and wakes none, and the client's thread
// is left with its Python. Only for Triton's default scheduler: a batcher has to see all requests,
// and an ensemble may release one under a lock that a submit needs.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace tb {

class ChannelFlight;

// Flights are submitted in the order in which they were added, by one thread at a time.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  using Flights = std::vector<std::shared_ptr<ChannelFlight>>;
  static constexpr size_t kAll = SIZE_MAX;

  // False if no release is to come that would submit them.
  bool add(Flights flights);
  bool has_waiting() const { return has_waiting_; }
  void discard_waiting();

  // These are called without the GIL.
  void submit(size_t most) noexcept;
  void on_release() noexcept;

 private:
  std::atomic<size_t> unreleased_{0};
  std::atomic<bool> has_waiting_{false};
  std::mutex mutex_;
  std::deque<std::shared_ptr<ChannelFlight>> waiting_;
  size_t due_ = 0;  // How many of them to submit now.
  bool is_submitting_ = false;
};

}  // namespace tb
