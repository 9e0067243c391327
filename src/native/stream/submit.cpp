#include "stream/submit.h"

#include <nanobind/stl/pair.h>

#include "request/trace.h"
#include "server/server.h"
#include "stream/stream.h"
#include "tensor/bytes_codec.h"
#include "tensor/tensor_import.h"

namespace tb {
namespace {

// Everything about a request but its model and inputs. It cannot change once built.
struct RequestSettings {
  void apply(TRITONSERVER_InferenceRequest* request) const {
    if (!id.empty()) check(c::InferenceRequestSetId(request, id.c_str()));
    if (flags) check(c::InferenceRequestSetFlags(request, flags));
    if (correlation_number) check(c::InferenceRequestSetCorrelationId(request, correlation_number));
    if (!correlation_text.empty()) {
      check(c::InferenceRequestSetCorrelationIdString(request, correlation_text.c_str()));
    }
    if (priority) check(c::InferenceRequestSetPriorityUInt64(request, priority));
    if (timeout) check(c::InferenceRequestSetTimeoutMicroseconds(request, timeout));
    for (const auto& [name, value] : parameters) set_parameter(request, name.c_str(), value);
    for (const std::string& name : outputs) {
      check(c::InferenceRequestAddRequestedOutput(request, name.c_str()));
    }
  }

  bool continues_sequence() const {
    return (correlation_number || !correlation_text.empty()) &&
           !(flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START);
  }

  std::string id;
  uint32_t flags = 0;
  uint64_t correlation_number = 0;
  std::string correlation_text;
  uint64_t priority = 0;
  uint64_t timeout = 0;
  std::vector<std::pair<std::string, ParameterValue>> parameters;
  std::vector<std::string> outputs;
  ClassificationRequest classification;
  size_t max_buffered = 0;
};

void construct_settings(RequestSettings* self, nb::handle id, uint32_t flags,
                        nb::handle correlation_id, uint64_t priority, uint64_t timeout,
                        nb::dict parameters, nb::iterable outputs, nb::dict top_k, bool is_batched,
                        size_t max_buffered) {
  require_known_bits(flags, kKnownBits<TRITONSERVER_RequestFlag>, "flags");
  RequestSettings settings;
  settings.id = to_text(id, "request_id");
  settings.flags = flags;
  if (!nb::try_cast(correlation_id, settings.correlation_number)) {
    settings.correlation_text = to_text(correlation_id, "correlation_id");
  }
  settings.priority = priority;
  settings.timeout = timeout;
  for (const auto [key, value] : parameters) {
    const std::string name = to_text(key, "a parameter name");
    settings.parameters.emplace_back(name, to_parameter_value(value, name));
  }
  for (nb::handle name : outputs) settings.outputs.push_back(to_text(name, "an output name"));
  for (const auto [name, count] : top_k) {
    settings.classification.counts.emplace_back(to_text(name, "an output name"),
                                                nb::cast<size_t>(count));
  }
  settings.classification.is_batched = is_batched;
  settings.max_buffered = max_buffered;
  new (self) RequestSettings(std::move(settings));
}

// Deletes each C response as it arrives, so that nothing a reader holds keeps a model loaded.
class QueueFlight : public Flight {
 public:
  QueueFlight(ServerRef server, const RequestSettings& settings, int64_t version)
      : Flight(std::move(server)),
        channel(std::make_shared<Channel>(settings.max_buffered)),
        request_id_(settings.id),
        classification_(settings.classification),
        version_(version) {}

  void on_server_stopping() override {
    Flight::on_server_stopping();
    channel->lift_limit();
    if (second_channel) second_channel->lift_limit();
  }

  void abandon() override {
    auto delivery = new_delivery(true);
    delivery->error.emplace(TRITONSERVER_ERROR_UNAVAILABLE,
                            "the server stopped before the request finished");
    deliver(std::move(delivery));
  }

  const std::shared_ptr<Channel> channel;
  std::shared_ptr<Channel> second_channel;

 private:
  std::shared_ptr<Delivery> new_delivery(bool is_final) const {
    auto delivery = std::make_shared<Delivery>();
    delivery->is_final = is_final;
    delivery->request_id = request_id_;
    delivery->model.version = version_.load(std::memory_order_relaxed);
    return delivery;
  }

  void deliver(Channel::Item item) const {
    if (second_channel) second_channel->push(item);
    channel->push(std::move(item));
  }

  void on_response(TRITONSERVER_InferenceResponse* response, uint32_t flags) noexcept override {
    const bool is_final = flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL;
    if (!response && !is_final) return;
    auto delivery = new_delivery(is_final);
    if (response) {
      try {
        delivery->read(response, allocator);
        delivery->rankings = classify(classification_, *delivery, response);
        version_.store(delivery->model.version, std::memory_order_relaxed);
      } catch (const std::exception&) {
        delivery->error = current_failure();
      }
      ignore(c::InferenceResponseDelete(response));
    }
    deliver(std::move(delivery));
  }

  const std::string request_id_;
  const ClassificationRequest classification_;
  std::atomic<int64_t> version_;  // For a FINAL that comes with no response.
};

struct Input {
  std::string name;
  TensorData tensor;
};

TensorData import_input(nb::handle name, nb::handle value, nb::handle convert) {
  std::optional<TensorData> tensor = import_plain_tensor(value);
  if (!tensor) tensor = import_tensor(convert(name, value));
  require_well_formed_bytes(*tensor);
  return std::move(*tensor);
}

std::vector<Input> import_inputs(const nb::dict& values, nb::handle convert) {
  std::vector<Input> inputs;
  inputs.reserve(values.size());
  for (const auto [key, value] : values) {
    // Held, since a conversion runs code that could change the dict.
    const nb::object held_key = nb::borrow(key), held_value = nb::borrow(value);
    std::string name = to_text(key, "an input name");
    try {
      inputs.push_back({name, import_input(key, value, convert)});
    } catch (const Failure& failure) {
      throw Failure(failure.code, "input '" + name + "': " + failure.what());
    }
  }
  return inputs;
}

nb::object launch(const std::shared_ptr<QueueFlight>& flight, nb::handle model_name,
                  int64_t model_version, std::vector<Input> inputs, const RequestSettings& settings,
                  InferenceTrace* trace, const TraceParent* parent = nullptr) {
  const ModelId model{to_text(model_name, "the model name"), model_version};
  nb::object stream = make_instance<Stream>(nb::type<Stream>(), flight->channel, flight);
  InferenceTrace::Loan loan(trace);
  without_gil([&] {
    TRITONSERVER_InferenceRequest* request = flight->open(model);
    settings.apply(request);
    flight->inputs.reserve(inputs.size());
    for (auto& [name, tensor] : inputs) {
      const Memory& memory = flight->inputs.emplace_back(std::move(tensor.memory));
      check(c::InferenceRequestAddInput(request, name.c_str(), tensor.data_type,
                                        tensor.shape.data(), tensor.shape.size()));
      check(c::InferenceRequestAppendInputData(request, name.c_str(), memory.data, memory.size,
                                               memory.type, memory.type_id));
    }
    flight->launch(parent && !trace ? parent->spawn_child() : loan.get());
  });
  loan.accepted();
  release_dropped_references();
  return stream;
}

nb::object submit(const Server& server, nb::handle model_name, int64_t model_version,
                  nb::dict inputs, nb::handle convert) {
  static const RequestSettings defaults;
  const auto flight =
      std::make_shared<QueueFlight>(server.core_for_new_work(), defaults, model_version);
  return launch(flight, model_name, model_version, import_inputs(inputs, convert), defaults,
                nullptr);
}

nb::tuple submit_with(const Server& server, nb::handle model_name, int64_t model_version,
                      nb::dict inputs, nb::handle convert, const RequestSettings& settings,
                      nb::handle allocator, nb::handle allocator_userp, InferenceTrace* trace,
                      bool twice, const TraceParent* parent) {
  const ServerRef& core =
      settings.continues_sequence() ? server.core() : server.core_for_new_work();
  const auto flight = std::make_shared<QueueFlight>(core, settings, model_version);
  flight->allocator = ResponseAllocator::bind(allocator, allocator_userp);
  nb::object second = nb::none();
  if (twice) {
    // The limit goes to the second stream, since the first may never be read.
    flight->channel->lift_limit();
    flight->second_channel = std::make_shared<Channel>(settings.max_buffered);
    second = make_instance<Stream>(nb::type<Stream>(), flight->second_channel, flight);
  }
  return nb::make_tuple(launch(flight, model_name, model_version, import_inputs(inputs, convert),
                               settings, trace, parent),
                        second);
}

}  // namespace

void bind_submit(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<RequestSettings>(module, "RequestSettings", nb::is_final())
      .def("__init__", construct_settings, nb::kw_only(), "request_id"_a = "", "flags"_a = 0,
           "correlation_id"_a = 0, "priority"_a = 0, "timeout"_a = 0, "parameters"_a = nb::dict(),
           "outputs"_a = nb::tuple(), "top_k"_a = nb::dict(), "is_batched"_a = false,
           "max_buffered"_a = 0);
  nb::class_<TraceParent>(module, "TraceParent");
  module.def("submit", submit);
  module.def("submit_with", submit_with, "server"_a, "model_name"_a, "model_version"_a, "inputs"_a,
             "convert"_a, "settings"_a, "allocator"_a = nb::none(),
             "allocator_userp"_a = nb::none(), "trace"_a = nb::none(), "twice"_a = false,
             "parent"_a = nb::none());
}

}  // namespace tb
