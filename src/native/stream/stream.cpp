#include "stream/stream.h"

#include <algorithm>

#include "python/gil_handover.h"

namespace tb {
namespace {

using Seconds = std::chrono::duration<double>;

// A blocked reader wakes this often to let Python run its signal handlers.
constexpr Seconds kSignalInterval{0.1};

// One reference for Python; the channels that it watches hold weak ones.
struct LoopWaker {
  std::shared_ptr<Waker> waker = std::make_shared<Waker>();
  // The tasks that were woken and have not waited again. After the last, the loop will sleep.
  size_t running = 0;
};

}  // namespace

Channel& ChannelEnd::channel() const {
  if (!is_inherited()) return *channel_;
  throw Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                "a forked child cannot read its parent's responses");
}

Channel::Item ChannelEnd::next(std::optional<double> timeout) const {
  Channel& source = channel();
  Channel::Item item = source.take(side_);
  if (item || !(timeout.value_or(1) > 0)) return item;
  const auto start = std::chrono::steady_clock::now();
  for (bool is_first = true; !item && !source.is_finished(side_); is_first = false) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    const Seconds left = timeout ? Seconds(*timeout) - waited : kSignalInterval;
    if (left.count() <= 0) break;
    const auto slice =
        std::chrono::duration_cast<std::chrono::nanoseconds>(std::min(left, kSignalInterval));
    without_gil([&] { source.wait(side_, slice, is_first); });
    // Before taking, so that Ctrl-C loses nothing.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    item = source.take(side_);
  }
  return item;
}

Stream::~Stream() {
  if (is_inherited()) return;
  if (was_read_) cancel();
  channel_->close(side_);
}

nb::object Stream::take(const ResponseFactory& factory, std::optional<double> timeout) {
  was_read_.store(true, std::memory_order_relaxed);
  const Channel::Item item = next(timeout);
  return item ? factory.make(*item) : nb::object(nb::none());
}

void Stream::cancel() const {
  // Cancelling a request that has answered could still end its sequence.
  if (is_inherited() || channel_->has_ended()) return;
  if (const auto flight = flight_.lock()) flight->cancel();
  channel_->wind_up();
}

void Stream::close() const {
  if (is_inherited()) return;
  cancel();
  channel_->close(side_);
}

void bind_stream(nb::module_& module) {
  using namespace nb::literals;
  bind_responses(module);
  nb::class_<LoopWaker>(module, "Waker", nb::is_final())
      .def(nb::init<>())
      .def("fileno", [](const LoopWaker& self) { return self.waker->descriptor(); })
      .def("take_tokens", [](LoopWaker& self) {
        std::vector<uint64_t> tokens = self.waker->take_tokens();
        self.running = tokens.size();
        return tokens;
      });

  nb::class_<ChannelEnd>(module, "ChannelEnd")
      .def("watch",
           [](const ChannelEnd& self, LoopWaker& loop, uint64_t token) {
             if (loop.running == 0 || --loop.running == 0) gil_handover::after_releasing();
             return self.watch(loop.waker, token);
           })
      .def("unwatch", &ChannelEnd::unwatch);
  nb::class_<Stream, ChannelEnd>(module, "Stream", nb::is_final())
      .def("take", &Stream::take, "factory"_a, "timeout"_a.none())
      .def_prop_ro("finished", &Stream::is_finished)
      .def("cancel", &Stream::cancel)
      .def("close", &Stream::close);

  module.def("call_paced", [](nb::handle send) -> nb::object {
    Channel::Pacing pacing;
    call(send);
    if (!pacing.overfull) return nb::none();
    return make_instance<ChannelEnd>(nb::type<ChannelEnd>(), pacing.overfull, Channel::kSender);
  });
}

}  // namespace tb
