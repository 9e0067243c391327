#include "stream/settings.h"

#include <nanobind/stl/pair.h>

#include <algorithm>

#include "guards/parallel_steps.h"
#include "server/server.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

void construct(SettingsRef* self, nb::handle id, uint32_t flags, nb::handle correlation_id,
               uint64_t priority, uint64_t timeout, nb::dict parameters, nb::iterable outputs,
               bool computes_all, nb::dict top_k, bool is_batched, size_t max_buffered,
               bool submit_may_block, bool has_cached_steps, bool bytes_tell_steps,
               bool has_deadline, bool lends_inputs, nb::dict buffer_types, bool has_parallel_steps,
               bool has_own_steps, bool has_only_own_steps, decltype(Schedulers::queues) queues,
               decltype(Schedulers::sequences) sequences) {
  require_known_bits(flags, kKnownBits<TRITONSERVER_RequestFlag>, "flags");
  RequestSettings settings;
  settings.id = to_text(id, "request_id");
  settings.flags = flags;
  if (!nb::try_cast(correlation_id, settings.correlation_number)) {
    settings.correlation_text = to_text(correlation_id, "correlation_id");
  }
  settings.priority = priority;
  settings.timeout = timeout;
  settings.has_deadline = has_deadline;
  settings.lends_inputs = lends_inputs;
  for (const auto [key, value] : parameters) {
    // Held, since a conversion runs code that could change the dict.
    const nb::object held_key = nb::borrow(key), held_value = nb::borrow(value);
    const std::string name = to_text(key, "a parameter name");
    if (name == EnsembleRun::kParameter) refuse("the parameter name '" + name + "' is reserved");
    settings.parameters.emplace_back(name, to_parameter_value(value, name));
  }
  for (nb::handle name : outputs) settings.outputs.push_back(to_text(name, "an output name"));
  for (const auto [name, count] : top_k) {
    settings.classification.counts.emplace_back(to_text(name, "an output name"),
                                                nb::cast<size_t>(count));
  }
  for (const auto [name, type] : buffer_types) {
    settings.buffer_types.emplace_back(to_text(name, "an output name"),
                                       nb::cast<TRITONSERVER_DataType>(type));
  }
  settings.classification.is_batched = is_batched;
  settings.max_buffered = max_buffered;
  settings.computes_all = computes_all;
  settings.submit_may_block = submit_may_block;
  settings.has_parallel_steps = has_parallel_steps;
  settings.has_own_steps = has_own_steps;
  settings.has_only_own_steps = has_only_own_steps;
  settings.schedulers = {std::move(queues), std::move(sequences)};
  if (has_cached_steps) {
    // An ensemble hands its parameters on, and asks its steps only for what it needs.
    const bool is_told =
        bytes_tell_steps && settings.parameters.empty() && settings.outputs.empty();
    settings.cached_steps = is_told ? cache_keys::Steps::kToldByBytes : cache_keys::Steps::kUntold;
  }
  new (self) SettingsRef{std::make_shared<const RequestSettings>(std::move(settings))};
}

// Whether our backend runs it.
bool is_own_model(const Server& server, nb::handle name) {
  const std::string wanted = to_text(name, "the model name");
  const auto work = server.core()->work->all();
  return std::any_of(work.begin(), work.end(), [&wanted](const auto& each) {
    return each->served_model() && each->served_model()->name == wanted;
  });
}

}  // namespace

void RequestSettings::apply(TRITONSERVER_InferenceRequest* request) const {
  if (!id.empty()) check(c::InferenceRequestSetId(request, id.c_str()));
  if (flags) check(c::InferenceRequestSetFlags(request, flags));
  if (correlation_number) check(c::InferenceRequestSetCorrelationId(request, correlation_number));
  if (!correlation_text.empty()) {
    check(c::InferenceRequestSetCorrelationIdString(request, correlation_text.c_str()));
  }
  if (priority) check(c::InferenceRequestSetPriorityUInt64(request, priority));
  if (timeout && !has_parallel_steps)
    check(c::InferenceRequestSetTimeoutMicroseconds(request, timeout));
  for (const auto& [name, value] : parameters) set_parameter(request, name.c_str(), value);
  if (computes_all) return;
  for (const std::string& name : outputs) {
    check(c::InferenceRequestAddRequestedOutput(request, name.c_str()));
  }
}

void bind_settings(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SettingsRef>(module, "RequestSettings", nb::is_final())
      .def("__init__", construct, nb::kw_only(), "request_id"_a = "", "flags"_a = 0,
           "correlation_id"_a = 0, "priority"_a = 0, "timeout"_a = 0, "parameters"_a = nb::dict(),
           "outputs"_a = nb::tuple(), "computes_all"_a = false, "top_k"_a = nb::dict(),
           "is_batched"_a = false, "max_buffered"_a = 0, "submit_may_block"_a = false,
           "has_cached_steps"_a = false, "bytes_tell_steps"_a = false, "has_deadline"_a = false,
           "lends_inputs"_a = false, "buffer_types"_a = nb::dict(), "has_parallel_steps"_a = false,
           "has_own_steps"_a = false, "has_only_own_steps"_a = false, "queues"_a = nb::tuple(),
           "sequences"_a = nb::tuple());
  module.def("is_own_model", is_own_model);
}

}  // namespace tb
