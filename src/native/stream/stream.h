// The reading end of a submitted request.
#pragma once

#include "request/flight.h"
#include "stream/channel.h"
#include "tensor/tensor_view.h"

namespace tb {

class Stream {
 public:
  // `flight` is what cancel() cancels.
  Stream(std::shared_ptr<Channel> channel, std::weak_ptr<Flight> flight)
      : channel_(std::move(channel)), flight_(std::move(flight)) {}
  Stream(const Stream&) = delete;
  // Cancels the request if the stream was being read.
  ~Stream();

  // The fields of the next response, or None if the time is up or the stream is finished.
  nb::object take(nb::type_object_t<TensorView> tensor_type, std::optional<double> timeout);
  Channel& channel() const;
  bool is_finished() const { return channel_->is_finished(); }

  void cancel() const;
  void close() const;

 private:
  std::shared_ptr<Channel> channel_;
  std::weak_ptr<Flight> flight_;
  const unsigned forks_ = fork_count();
  bool was_read_ = false;
};

void bind_stream(nb::module_& module);

}  // namespace tb
