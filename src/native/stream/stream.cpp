#include "stream/stream.h"

#include <algorithm>

#include "python/gil_handover.h"

namespace tb {
namespace {

using Seconds = std::chrono::duration<double>;

// A blocked reader wakes this often to let Python run its signal handlers.
constexpr Seconds kSignalInterval{0.1};

nb::object rankings_to_python(const std::vector<Ranking>& rankings) {
  if (rankings.empty()) return nb::none();
  nb::dict by_output;
  for (const Ranking& ranking : rankings) {
    nb::list rows;
    for (const auto& row : ranking.rows) {
      nb::list classes;
      for (const RankedClass& each : row) {
        const auto label = each.label ? std::optional(to_str(*each.label)) : std::nullopt;
        classes.append(nb::make_tuple(each.index, each.score, label));
      }
      rows.append(classes);
    }
    by_output[to_str(ranking.output)] = rows;
  }
  return by_output;
}

// One reference for Python; the channels that it watches hold weak ones.
struct LoopWaker {
  std::shared_ptr<Waker> waker = std::make_shared<Waker>();
  // The tasks that were woken and have not waited again. After the last, the loop will sleep.
  size_t running = 0;
};

}  // namespace

nb::object to_fields(const Delivery& delivery, TensorType tensor_type) {
  nb::dict parameters, outputs;
  for (const auto& [name, value] : delivery.parameters) parameters[to_str(name)] = to_python(value);
  for (const OutputData& output : delivery.outputs) {
    outputs[to_str(output.name)] = make_instance<TensorView>(tensor_type, output.tensor.share());
  }
  const nb::object error = delivery.error ? delivery.error->to_python() : nb::object(nb::none());
  return nb::make_tuple(delivery.model.version, to_str(delivery.request_id), parameters, outputs,
                        error, delivery.is_final, rankings_to_python(delivery.rankings));
}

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

nb::object Stream::take(TensorType tensor_type, std::optional<double> timeout) {
  was_read_.store(true, std::memory_order_relaxed);
  const Channel::Item item = next(timeout);
  return item ? to_fields(*item, tensor_type) : nb::object(nb::none());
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
      .def("take", &Stream::take, "tensor_type"_a, "timeout"_a.none())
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
