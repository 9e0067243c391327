#include "stream/submit.h"

#include "server/server.h"
#include "stream/burst.h"
#include "stream/stream.h"
#include "stream/window.h"

namespace tb {
namespace {

void launch_later(ChannelFlight& flight, InferenceTrace* trace, const TraceParent* parent) {
  if (!trace) return flight.submit_or_fail(parent ? parent->spawn_child() : nullptr);
  const auto held = std::make_shared<PyRef>(nb::find(trace));
  const auto loan = std::make_shared<std::optional<InferenceTrace::Loan>>(std::in_place, trace);
  flight.submit_or_fail((*loan)->get(), [held, loan](bool is_accepted) {
    WithGil gil;
    if (is_accepted || !gil) (*loan)->accepted();
    loan->reset();
  });
}

void launch(ChannelFlight& flight, const RequestSettings& settings, InferenceTrace* trace,
            const TraceParent* parent) {
  if (settings.submit_may_block) return launch_later(flight, trace, parent);
  InferenceTrace::Loan loan(trace);
  without_gil([&] { flight.submit(loan.get(), parent); });
  loan.accepted();
}

nb::object submit(const Server& server, nb::handle model_name, int64_t model_version,
                  nb::dict inputs, nb::handle convert, const SettingsRef& shared, Burst* burst,
                  nb::handle allocator, InferenceTrace* trace, const TraceParent* parent,
                  nb::handle second_reader) {
  const RequestSettings& settings = *shared.settings;
  ServerRef core = settings.continues_sequence() ? server.core() : server.core_for_new_work();
  // The limit is the second reader's, since the first may never read.
  const auto last_reader = second_reader.is_none() ? Channel::kFirstReader : Channel::kSecondReader;
  const auto channel = std::make_shared<Channel>(settings.max_buffered, last_reader);
  const auto flight = std::make_shared<ChannelFlight>(
      std::move(core), ModelId{to_text(model_name, "the model name"), model_version}, shared,
      import_inputs(inputs, convert, settings.lends_inputs ? Copy::kNone : Copy::kWritableArrays),
      channel);
  if (!allocator.is_none()) flight->allocator = ResponseAllocator::bind(allocator, nb::none());
  const auto stream_for = [&](Channel::Side reader) {
    return make_instance<Stream>(nb::type<Stream>(), channel, reader, flight);
  };
  nb::object stream = stream_for(Channel::kFirstReader);
  if (burst && !trace && !parent) {
    burst->add(flight);
  } else {
    launch(*flight, settings, trace, parent);
  }
  if (!second_reader.is_none()) second_reader(stream_for(Channel::kSecondReader));
  release_dropped_references();
  return stream;
}

}  // namespace

void bind_submit(nb::module_& module) {
  using namespace nb::literals;
  bind_settings(module);
  bind_window(module);
  nb::class_<TraceParent>(module, "TraceParent");
  nb::class_<Burst>(module, "Burst", nb::is_final())
      .def(nb::init<>())
      .def("__len__", &Burst::size)
      .def("submit", &Burst::submit);
  module.def("submit", submit, "server"_a, "model_name"_a, "model_version"_a, "inputs"_a,
             "convert"_a, "settings"_a, "burst"_a = nb::none(), "allocator"_a = nb::none(),
             "trace"_a = nb::none(), "parent"_a = nb::none(), "second_reader"_a = nb::none());
}

}  // namespace tb
