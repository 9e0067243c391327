// The ends of a channel that Python holds.
#pragma once

#include "request/flight.h"
#include "stream/responses.h"

namespace tb {

// What an event loop can wait for.
class ChannelEnd {
 public:
  ChannelEnd(std::shared_ptr<Channel> channel, Channel::Side side)
      : channel_(std::move(channel)), side_(side) {}
  ChannelEnd(const ChannelEnd&) = delete;

  bool watch(const std::shared_ptr<Waker>& waker, uint64_t token) const {
    return channel().watch(side_, waker, token);
  }
  void unwatch(uint64_t token) const { channel().unwatch(token); }

 protected:
  bool is_inherited() const { return forks_ != fork_count(); }
  // Throws in a forked child.
  Channel& channel() const;
  // Null if the time is up or nothing more will come. Signal handlers run meanwhile.
  Channel::Item next(std::optional<double> timeout) const;

  const std::shared_ptr<Channel> channel_;
  const Channel::Side side_;

 private:
  const unsigned forks_ = fork_count();
};

// The responses of one request.
class Stream : public ChannelEnd {
 public:
  // `flight` is what cancel() cancels.
  Stream(std::shared_ptr<Channel> channel, Channel::Side reader, std::weak_ptr<Flight> flight)
      : ChannelEnd(std::move(channel), reader), flight_(std::move(flight)) {}
  // Cancels the request if the stream was being read.
  ~Stream();

  // The next response, or None if the time is up or the stream is finished.
  nb::object take(const ResponseFactory& factory, std::optional<double> timeout);
  bool is_finished() const { return channel_->is_finished(side_); }

  void cancel() const;
  void close() const;

 private:
  const std::weak_ptr<Flight> flight_;
  std::atomic<bool> was_read_{false};
};

void bind_stream(nb::module_& module);

}  // namespace tb
