#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include "backend/backend.h"
#include "backend/exchange.h"
#include "tensor/tensor_import.h"
#include "tensor/tensor_view.h"

namespace tb::backend {
namespace {

bool bound = false;

// Moves the inputs out, so that a sender which outlives them does not keep their memory.
nb::list take_inputs(const BackendRequest& self, nb::type_object_t<TensorView> view_type) {
  nb::list inputs;
  for (auto& [name, tensor] : self.exchange->take_inputs()) {
    inputs.append(
        nb::make_tuple(to_str(name), make_instance<TensorView>(view_type, std::move(tensor))));
  }
  return inputs;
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

// From a `Reply` of backend/_port.py.
Reply to_reply(const BackendRequest& self, const nb::tuple& fields) {
  Reply reply;
  for (nb::handle output : fields[0]) {
    const auto pair = nb::cast<nb::tuple>(output);
    reply.add_output(to_text(pair[0], "an output name"), import_tensor(pair[1]),
                     self.exchange->is_isolated());
  }
  if (const nb::object error = fields[1]; !error.is_none()) {
    const auto message = nb::cast<nb::bytes>(error[1].attr("encode")("utf-8", "backslashreplace"));
    reply.error.emplace(TRITONSERVER_Error_Code(nb::cast<int>(error[0])), message.c_str());
  }
  if (const nb::object values = fields[2]; !values.is_none()) {
    for (const auto [key, value] : nb::cast<nb::dict>(values)) {
      const std::string text = to_text(key, "a parameter name");
      reply.parameters.emplace_back(text, to_parameter_value(value, text));
    }
  }
  return reply;
}

void answer(const BackendRequest& self, const nb::tuple& fields, nb::handle cause) {
  Reply reply = to_reply(self, fields);
  if (reply.error && !cause.is_none()) reply.error->cause = std::make_shared<PyRef>(cause);
  self.exchange->answer(std::move(reply));
}

void send(const BackendRequest& self, std::optional<nb::tuple> fields, bool is_final) {
  const auto reply = fields ? std::optional(to_reply(self, *fields)) : std::nullopt;
  without_gil([&] { self.exchange->send(reply ? &*reply : nullptr, is_final); });
}

}  // namespace

bool is_bound() { return bound; }

void bind_backend(nb::module_& module) {
  using namespace nb::literals;
  using Self = const BackendRequest&;
  nb::class_<BackendRequest, TraceParent>(module, "BackendRequest", nb::is_final())
      .def("details", details)
      .def("take_inputs", take_inputs)
      .def("answer", answer, "reply"_a, "cause"_a = nb::none())
      .def("send", send, "reply"_a.none(), "is_final"_a)
      .def("is_cancelled", [](Self self) { return self.exchange->is_cancelled(); })
      .def_prop_ro("is_open", [](Self self) { return self.exchange->is_open(); })
      .def_prop_rw(
          "wants_reschedule", [](Self self) { return self.exchange->wants_reschedule.load(); },
          [](Self self, bool wanted) { self.exchange->wants_reschedule = wanted; });
  module.def("exit_timeout", [](uintptr_t address) {
    const ServerRef core = ServerCore::find(reinterpret_cast<TRITONSERVER_Server*>(address));
    return core ? std::optional(core->settings.longest_wait().count()) : std::nullopt;
  });
  bound = true;
}

}  // namespace tb::backend
