#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "backend/backend.h"
#include "backend/exchange.h"
#include "tensor/ndarray.h"
#include "tensor/tensor_import.h"
#include "tensor/tensor_view.h"

namespace tb::backend {
namespace {

bool bound = false;

nb::object view_of(TensorData tensor) {
  return make_instance<TensorView>(nb::type<TensorView>(), std::move(tensor));
}

// The type, the shape and a flat buffer. Up to `largest_copy`, that is a `bytes`.
nb::tuple to_raw(TensorData tensor, size_t largest_copy) {
  const int data_type = tensor.data_type;
  const nb::tuple shape = to_tuple(tensor.shape);
  const size_t size = tensor.memory.size;
  if (largest_copy && size <= largest_copy) {
    return nb::make_tuple(data_type, shape, nb::bytes(exported_address(tensor.memory), size));
  }
  return nb::make_tuple(
      data_type, shape,
      view_of({TRITONSERVER_TYPE_UINT8, {int64_t(size)}, std::move(tensor.memory)}));
}

// These move the inputs out, so that a sender which outlives them does not keep their memory.
nb::list take_inputs(const BackendRequest& self, nb::handle raw_type) {
  nb::list inputs;
  for (auto& [name, tensor] : self.exchange->take_inputs()) {
    const ElementType* type = element_type(tensor.data_type);
    inputs.append(nb::make_tuple(to_str(name), type && type->buffer_format
                                                   ? array_over(view_of(std::move(tensor)))
                                                   : raw_type(*to_raw(std::move(tensor), 0))));
  }
  return inputs;
}

nb::list take_raw_inputs(const BackendRequest& self, size_t largest_copy) {
  nb::list inputs;
  for (auto& [name, tensor] : self.exchange->take_inputs()) {
    inputs.append(nb::make_tuple(to_str(name), to_raw(std::move(tensor), largest_copy)));
  }
  return inputs;
}

// From a `Data` of _tritonbind_model/data.py, or a Tensor.
TensorData import_output(nb::handle data) {
  if (!PyTuple_Check(data.ptr())) return import_tensor(data);
  const auto raw = nb::borrow<nb::tuple>(data);
  TensorData tensor{TRITONSERVER_DataType(nb::cast<int>(raw[0])), {}, {}};
  for (nb::handle extent : raw[1]) tensor.shape.push_back(nb::cast<int64_t>(extent));
  require_shape(tensor.shape, "shape");
  if (const nb::object source = raw[2]; PyBytes_CheckExact(source.ptr())) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    tensor.memory = allocate_memory(bytes.size());
    std::copy_n(bytes.c_str(), bytes.size(), static_cast<char*>(tensor.memory.data));
  } else {
    tensor.memory = import_tensor(source).memory;
  }
  tensor.require_consistent();
  return tensor;
}

nb::tuple details(const BackendRequest& self) {
  const RequestData& data = self.exchange->data;
  nb::dict parameters;
  for (const auto& [name, value] : data.parameters) parameters[to_str(name)] = to_python(value);
  nb::list outputs;
  for (const OutputSpec& spec : self.exchange->output_specs()) {
    const auto& wanted = data.requested_outputs;
    if (!wanted || wanted->count(spec.name)) outputs.append(to_str(spec.name));
  }
  const auto* text = std::get_if<std::string>(&data.correlation_id);
  const nb::object correlation_id =
      text ? nb::object(to_str(*text)) : nb::int_(std::get<uint64_t>(data.correlation_id));
  return nb::make_tuple(to_str(data.id), correlation_id, data.flags, data.timeout, parameters,
                        outputs, to_str(data.trace_context));
}

// From a `Reply` of _tritonbind_model/port.py.
Reply to_reply(const BackendRequest& self, const nb::tuple& fields) {
  Reply reply;
  for (nb::handle output : fields[0]) {
    const auto pair = nb::cast<nb::tuple>(output);
    reply.add_output(to_text(pair[0], "an output name"), import_output(pair[1]),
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
      .def("take_raw_inputs", take_raw_inputs)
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
