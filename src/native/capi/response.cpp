#include "capi/response.h"

#include "tensor/tensor_view.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

struct Output : TensorView {
  explicit Output(const OutputData& data) : TensorView(data.tensor.share()), name(data.name) {
    exports_raw_bytes = true;
  }

  nb::object userp() const {
    const nb::handle found = buffer_userp_of(tensor.memory);
    return found ? nb::borrow(found) : nb::object(nb::none());
  }

  // The results of the C function, in its order. Only a Python allocator has a `userp`.
  nb::list results() const {
    const Memory& memory = tensor.memory;
    const Exclusive reading(lock);
    nb::list values(nb::make_tuple(to_str(name), tensor.data_type, to_tuple(tensor.shape),
                                   reinterpret_cast<uintptr_t>(memory.data), memory.size,
                                   memory.type, memory.type_id));
    if (buffer_userp_of(memory)) values.append(userp());
    return values;
  }

  std::string name;
};

template <class T>
const T& at(const std::vector<T>& items, uint32_t index, const char* plural) {
  if (index < items.size()) return items[index];
  refuse("index " + std::to_string(index) + " is out of bounds: the response has " +
         std::to_string(items.size()) + " " + plural);
}

const char* label_of(TRITONSERVER_InferenceResponse* response, uint32_t output, size_t index) {
  const char* label = nullptr;
  check(c::InferenceResponseOutputClassificationLabel(response, output, index, &label));
  return label;
}

}  // namespace

InferenceResponse::InferenceResponse(ResponseData data, TRITONSERVER_InferenceResponse* traced)
    : data_(std::move(data)), copied_labels_(data_->outputs.size()) {
  // Triton gives no count, and a blank line looks like the end of the file.
  constexpr size_t kLongestGap = 256;
  for (uint32_t output = 0; output < copied_labels_.size(); ++output) {
    std::vector<std::string>& labels = copied_labels_[output];
    for (size_t index = 0; index <= labels.size() + kLongestGap; ++index) {
      if (const char* label = label_of(traced, output, index)) {
        labels.resize(index);
        labels.emplace_back(label);
      }
    }
  }
}

const ResponseData& InferenceResponse::data() const {
  if (!data_) refuse_closed<TRITONSERVER_InferenceResponse>();
  return *data_;
}

nb::str InferenceResponse::label(uint32_t index, size_t class_index) const {
  require_32_bits(class_index, "class_index");
  at(data().outputs, index, "outputs");
  if (!pin_) {
    const std::vector<std::string>& labels = copied_labels_[index];
    return to_str(class_index < labels.size() ? labels[class_index].c_str() : "");
  }
  return to_str(label_of(use(), index, class_index));
}

Lease<TRITONSERVER_InferenceResponse> InferenceResponse::use() const {
  const std::string& model = data().model.name;
  if (auto live = live_.lock()) return {std::move(live)};
  throw Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                pin_ ? "this needs model '" + model + "', which was unloaded after it responded"
                     : "this needs the C response, which a traced request does not keep");
}

nb::tuple InferenceResponse::parameter(uint32_t index) const {
  // A copy, for the reason given in output().
  const auto [name, value] = at(data().parameters, index, "parameters");
  return nb::make_tuple(to_str(name), parameter_type_of(value), to_python(value));
}

nb::object InferenceResponse::output(uint32_t index) const {
  // Copied first: allocating can run the collector, and so any Python code.
  Output output(at(data().outputs, index, "outputs"));
  return make_instance<Output>(nb::type<Output>(), std::move(output));
}

void InferenceResponse::traverse(Visitor& visit) const {
  if (!data_) return;
  for (const OutputData& output : data_->outputs) visit(output.tensor.memory.owner);
}

void InferenceResponse::clear() {
  const auto data = std::exchange(data_, std::nullopt);
  const auto pin = std::move(pin_);
}

void bind_output(nb::module_& module) {
  nb::class_<Output, TensorView>(module, "Output", nb::is_final())
      .def_prop_ro("name", [](const Output& self) { return to_str(self.name); })
      .def_prop_ro("userp", &Output::userp)
      .def("__iter__", [](const Output& self) { return nb::iter(self.results()); })
      .def("__getitem__",
           [](const Output& self, nb::handle index) -> nb::object {
             return nb::object(nb::tuple(self.results()))[index];
           })
      // NumPy ignores a failed export, and would wrap the object in an array of its own.
      .def("__array__", [](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
        const nb::object view = nb::module_::import_("builtins").attr("memoryview")(self);
        return nb::module_::import_("numpy").attr("asarray")(view, *arguments, **keywords);
      });
}

}  // namespace tb
