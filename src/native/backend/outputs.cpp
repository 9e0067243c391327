#include "backend/outputs.h"

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cstring>

#include "binding/handle.h"
#include "binding/values.h"
#include "tensor/dlpack.h"

namespace tb::backend {
namespace {

// A model may make up a new name for each response.
constexpr size_t kMostWarnings = 64;

std::vector<OutputSpec> read_specs(nb::handle specs) {
  std::vector<OutputSpec> result;
  for (nb::handle spec : specs) {
    auto [name, type, shapes, is_reshaped] =
        nb::cast<std::tuple<std::string, int, std::vector<Shape>, bool>>(spec);
    result.push_back(
        {std::move(name), TRITONSERVER_DataType(type), std::move(shapes), is_reshaped});
  }
  return result;
}

const ElementType* integer_type(TRITONSERVER_DataType data_type) {
  const ElementType* type = element_type(data_type);
  const bool is_integer =
      type && (type->dlpack_code == dlpack::kInt || type->dlpack_code == dlpack::kUInt);
  return is_integer ? type : nullptr;
}

__int128 read_integer(const char* address, const ElementType& type) {
  __int128 value = 0;
  std::memcpy(&value, address, type.size);
  const __int128 range = __int128{1} << (8 * type.size);
  return type.dlpack_code == dlpack::kInt && value >= range / 2 ? value - range : value;
}

// NumPy widens integers unasked, even in NVIDIA's examples. Nothing unless every value fits.
std::optional<TensorData> convert_integers(const TensorData& tensor, TRITONSERVER_DataType wanted) {
  if (tensor.data_type == wanted || !tensor.memory.on_host()) return std::nullopt;
  const ElementType *from = integer_type(tensor.data_type), *to = integer_type(wanted);
  if (!from || !to) return std::nullopt;
  const size_t count = tensor.element_count();
  TensorData converted{wanted, tensor.shape, allocate_memory(count * to->size)};
  for (size_t i = 0; i < count; ++i) {
    const auto value = read_integer(static_cast<char*>(tensor.memory.data) + i * from->size, *from);
    char* target = static_cast<char*>(converted.memory.data) + i * to->size;
    std::memcpy(target, &value, to->size);
    if (read_integer(target, *to) != value) return std::nullopt;
  }
  return converted;
}

bool has_shape(const TensorData& tensor, const OutputSpec& spec) {
  const auto fits = [](int64_t wanted, int64_t extent) { return wanted < 0 || wanted == extent; };
  return std::any_of(spec.shapes.begin(), spec.shapes.end(), [&](const Shape& shape) {
    return std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(), fits);
  });
}

// Triton reads each open extent from its position, unchecked, and assumes the others.
bool survives_reshape(const TensorData& tensor, const Shape& expected) {
  size_t count = 1;
  for (size_t axis = 0; axis < expected.size(); ++axis) {
    if (expected[axis] < 0 && axis >= tensor.shape.size()) return false;
    const int64_t extent = expected[axis] < 0 ? tensor.shape[axis] : expected[axis];
    if (__builtin_mul_overflow(count, extent, &count)) return false;
  }
  return count == tensor.element_count();
}

}  // namespace

bool Warnings::is_first(const std::string& subject) {
  std::lock_guard lock(mutex_);
  return given_.size() < kMostWarnings && given_.insert(subject).second;
}

OutputRules::OutputRules(std::string model_name, nb::handle runner,
                         std::shared_ptr<Warnings> warnings)
    : model_name_(std::move(model_name)),
      is_strict_(nb::cast<bool>(runner.attr("has_strict_outputs"))),
      outputs_(read_specs(runner.attr("outputs"))),
      states_(read_specs(runner.attr("states"))),
      blank_states_(nb::cast<std::vector<std::string>>(runner.attr("blank_states"))),
      warnings_(std::move(warnings)) {
  for (size_t i = 0; i < outputs_.size(); ++i) numbers_.emplace(outputs_[i].name, i);
  for (size_t i = 0; i < states_.size(); ++i)
    numbers_.emplace(states_[i].name, outputs_.size() + i);
}

std::vector<const OutputSpec*> OutputRules::find(const NamedTensors& outputs) const {
  std::vector<const OutputSpec*> specs(outputs.size());
  std::vector<bool> is_taken(outputs_.size() + states_.size());
  for (size_t position = outputs.size(); position-- > 0;) {
    const std::string& name = outputs[position].first;
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      note_unknown(name);
    } else if (is_taken[found->second]) {
      if (is_strict_) refuse_output(name, " twice");
      warn(name, "twice", " twice", "The last one is sent");
    } else {
      is_taken[found->second] = true;
      if (found->second < outputs_.size()) specs[position] = &outputs_[found->second];
    }
  }
  return specs;
}

void OutputRules::note_unknown(const std::string& name) const {
  std::string fault = ", but its configuration has";
  for (const OutputSpec& known : outputs_) fault += " '" + known.name + "'";
  if (outputs_.empty()) fault += " none";
  if (is_strict_) refuse_output(name, fault);
  warn(name, "name", fault, "It is left out");
}

std::optional<TensorData> OutputRules::check(const OutputSpec& spec,
                                             const TensorData& tensor) const {
  return check(spec, tensor, is_strict_);
}

std::optional<TensorData> OutputRules::check_state(const OutputSpec& spec,
                                                   const TensorData& tensor) const {
  return check(spec, tensor, true);
}

std::optional<TensorData> OutputRules::check(const OutputSpec& spec, const TensorData& tensor,
                                             bool is_strict) const {
  std::optional<TensorData> converted = convert_integers(tensor, spec.data_type);
  if (tensor.data_type != spec.data_type && !(converted && is_strict)) {
    const std::string fault = std::string(" as ") + c::DataTypeString(tensor.data_type) +
                              ", but its configuration says " + c::DataTypeString(spec.data_type);
    if (is_strict) refuse_output(spec.name, fault);
    warn(spec.name, converted ? "width" : "type", fault,
         converted ? "It is converted, as its values fit" : "It is sent as it is");
  }
  if (!has_shape(tensor, spec)) {
    const std::string fault = " with shape " + describe(tensor.shape) +
                              ", but its configuration says " + describe(spec.shapes.front());
    if (is_strict || (spec.is_reshaped && !survives_reshape(tensor, spec.shapes.front()))) {
      refuse_output(spec.name, fault);
    }
    warn(spec.name, "shape", fault, "It is sent as it is");
  }
  return converted;
}

std::string OutputRules::about(const std::string& output, const std::string& fault) const {
  return "model '" + model_name_ + "' returned output '" + output + "'" + fault;
}

void OutputRules::refuse_output(const std::string& output, const std::string& fault) const {
  throw Failure(TRITONSERVER_ERROR_INTERNAL, about(output, fault));
}

void OutputRules::warn(const std::string& output, const char* subject, const std::string& fault,
                       const char* outcome) const {
  if (!warnings_->is_first(subject + (" of " + output))) return;
  const std::string message = about(output, fault) + ". " + outcome + ", with no further warning.";
  ignore(c::LogMessage(TRITONSERVER_LOG_WARN, __FILE__, __LINE__, message.c_str()));
}

}  // namespace tb::backend
