#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "backend/backend.h"
#include "backend/exchange.h"
#include "server/server.h"
#include "tensor/tensor_import.h"
#include "tensor/tensor_view.h"

namespace tb::backend {
namespace {

bool bound = false;

// The slots of pb_utils' classes. Looking up by a C string would make a new Python string each
// time.
struct Slots {
  static nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }
  const nb::handle name = intern("_name"), view = intern("_view"), array = intern("_array"),
                   tensors = intern("_tensors"), error = intern("_error"),
                   parameters = intern("_parameters"), served = intern("_served"),
                   place = intern("_place"), known_call = intern("_known_call"),
                   inputs = intern("_inputs");
};

const Slots& slots() {
  static const Slots interned;
  return interned;
}

// An instance of a Python class, with no call of its __init__.
nb::object blank(nb::handle type) {
  PyObject* instance = PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0);
  if (!instance) throw nb::python_error();
  return nb::steal(instance);
}

// Moves the inputs out, so that a sender which outlives them does not keep their memory.
nb::list take_inputs(Exchange& exchange, nb::handle tensor_type, nb::handle view_type) {
  nb::list inputs;
  for (auto& [name, tensor] : std::exchange(exchange.data.inputs, {})) {
    const nb::object input = blank(tensor_type);
    nb::setattr(input, slots().name, to_str(name));
    nb::setattr(input, slots().view, make_instance<TensorView>(view_type, std::move(tensor)));
    nb::setattr(input, slots().array, nb::none());
    inputs.append(input);
  }
  return inputs;
}

nb::list wrap_requests(
    nb::list batch,
    std::tuple<nb::type_object, nb::type_object, nb::type_object_t<TensorView>> classes,
    nb::handle place) {
  const auto& [request_type, tensor_type, view_type] = classes;
  nb::list requests;
  for (nb::handle served : batch) {
    const nb::object request = blank(request_type);
    Exchange& exchange = *nb::cast<const BackendRequest&>(served).exchange;
    nb::setattr(request, slots().served, served);
    nb::setattr(request, slots().place, place);
    nb::setattr(request, slots().known_call, nb::none());
    nb::setattr(request, slots().inputs, take_inputs(exchange, tensor_type, view_type));
    requests.append(request);
  }
  return requests;
}

nb::tuple details(const BackendRequest& self) {
  const RequestData& data = self.exchange->data;
  nb::dict parameters;
  for (const auto& [name, value] : data.parameters) parameters[to_str(name)] = to_python(value);
  nb::list outputs;
  for (const std::string& name : data.requested_outputs) outputs.append(to_str(name));
  const auto* text = std::get_if<std::string>(&data.correlation_id);
  const nb::object correlation_id =
      text ? nb::object(to_str(*text)) : nb::int_(std::get<uint64_t>(data.correlation_id));
  return nb::make_tuple(to_str(data.id), correlation_id, data.flags, data.timeout, parameters,
                        outputs, to_str(data.trace_context));
}

// From a pb_utils.InferenceResponse.
Reply to_reply(nb::handle response) {
  Reply reply;
  for (nb::handle tensor : nb::cast<nb::list>(nb::getattr(response, slots().tensors))) {
    reply.add_output(to_text(nb::getattr(tensor, slots().name), "an output name"),
                     import_tensor(nb::getattr(tensor, slots().view)));
  }
  if (const nb::object failure = nb::getattr(response, slots().error); !failure.is_none()) {
    const auto message =
        nb::cast<nb::bytes>(failure.attr("message")().attr("encode")("utf-8", "backslashreplace"));
    reply.error.emplace(nb::cast<TRITONSERVER_Error_Code>(failure.attr("code")()), message.c_str());
  }
  if (const nb::object values = nb::getattr(response, slots().parameters); !values.is_none()) {
    for (const auto [key, value] : nb::cast<nb::dict>(values)) {
      const std::string text = to_text(key, "a parameter name");
      reply.parameters.emplace_back(text, to_parameter_value(value, text));
    }
  }
  return reply;
}

void send(const BackendRequest& self, nb::handle response, bool is_final) {
  const auto reply = response.is_none() ? std::nullopt : std::optional(to_reply(response));
  without_gil([&] { self.exchange->send(reply ? &*reply : nullptr, is_final); });
}

// Cores from r26.06 ask each instance themselves. Version -1 stands for the latest.
bool instances_are_ready(const Server& server, const std::string& name, int64_t version) {
  const auto instances = Instance::all_of(server.core()->get());
  int64_t latest = -1;
  for (const auto& instance : instances) {
    if (instance->model.name == name) latest = std::max(latest, instance->model.version);
  }
  for (const auto& instance : instances) {
    if (instance->model.name != name) continue;
    if (instance->model.version != (version < 0 ? latest : version)) continue;
    if (TRITONSERVER_Error* error = instance->check_ready()) return ignore(error), false;
  }
  return true;
}

}  // namespace

bool is_bound() { return bound; }

void bind_backend(nb::module_& module) {
  using namespace nb::literals;
  using Self = const BackendRequest&;
  nb::class_<BackendRequest, TraceParent>(module, "BackendRequest", nb::is_final())
      .def("details", details)
      .def("answer", [](Self self, nb::handle reply) { self.exchange->answer(to_reply(reply)); })
      .def("send", send, "response"_a.none(), "is_final"_a)
      .def("is_cancelled", [](Self self) { return self.exchange->is_cancelled(); })
      .def_prop_ro("is_open", [](Self self) { return self.exchange->is_open(); })
      .def_prop_rw(
          "wants_reschedule", [](Self self) { return self.exchange->wants_reschedule.load(); },
          [](Self self, bool wanted) { self.exchange->wants_reschedule = wanted; });
  module.def("wrap_requests", wrap_requests);
  module.def("instances_are_ready", instances_are_ready);
  bound = true;
}

}  // namespace tb::backend
