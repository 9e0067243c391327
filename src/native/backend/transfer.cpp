#include "backend/transfer.h"

#include <algorithm>
#include <cstring>

#include "python/hooks.h"
#include "request/allocator.h"
#include "tensor/dlpack.h"
#include "tensor/ndarray.h"

namespace tb::backend {
namespace {

// Copying this much under the GIL is cheaper than dropping its array later, on another thread.
constexpr size_t kLargestEarlyCopy = 4096;

using Gpu = std::optional<int64_t>;

Gpu gpu_of(TRITONSERVER_MemoryType type, int64_t type_id) {
  return type == TRITONSERVER_MEMORY_GPU ? Gpu(type_id) : std::nullopt;
}

void copy_bytes(void* to, const void* from, size_t size, Gpu gpu) {
  if (size == 0) return;
  if (!gpu) return void(std::memcpy(to, from, size));
  check(run_fallible_callback([&] {
    hooks::copy_gpu_memory(reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from), size,
                           *gpu);
  }));
}

std::pair<std::string, TensorData> read_input(TRITONBACKEND_Input* input, bool borrows) {
  const char* name;
  const int64_t* shape;
  uint32_t rank, chunks;
  uint64_t size;
  TensorData tensor;
  check(api::InputProperties(input, &name, &tensor.data_type, &shape, &rank, &size, &chunks));
  tensor.shape.assign(shape, shape + rank);
  if (!borrows || chunks == 0) tensor.memory = allocate_memory(size);
  size_t offset = 0;
  for (uint32_t i = 0; i < chunks; ++i) {
    const void* chunk;
    uint64_t chunk_size = 0;
    TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
    int64_t type_id = 0;
    check(api::InputBuffer(input, i, &chunk, &chunk_size, &type, &type_id));
    if (chunk_size > size - offset) refuse(std::string("input '") + name + "' exceeds its size");
    if (borrows && i == 0) {
      if (chunk_size == size && type != TRITONSERVER_MEMORY_GPU) {
        tensor.memory.data = const_cast<void*>(chunk);
        tensor.memory.size = size;
        break;
      }
      tensor.memory = allocate_memory(size);
    }
    copy_bytes(static_cast<char*>(tensor.memory.data) + offset, chunk, chunk_size,
               gpu_of(type, type_id));
    offset += chunk_size;
  }
  return {name, std::move(tensor)};
}

// Lets the default allocator give the memory itself to the client; see OutputOffer.
void hand_over(Memory& memory) { memory.block = std::make_shared<PyRef>(std::move(memory.owner)); }

[[noreturn]] void refuse_output(const Instance& instance, const std::string& name,
                                const std::string& fault) {
  throw Failure(TRITONSERVER_ERROR_INTERNAL,
                "model '" + instance.model.name + "' returned output '" + name + "'" + fault);
}

const OutputSpec& spec_of(const Instance& instance, const std::string& name) {
  std::string known;
  for (const OutputSpec& spec : instance.outputs) {
    if (spec.name == name) return spec;
  }
  for (const OutputSpec& spec : instance.outputs) known += " '" + spec.name + "'";
  refuse_output(instance, name, ", but its configuration has" + (known.empty() ? " none" : known));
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

void require_match(const Instance& instance, const OutputSpec& spec, const TensorData& tensor) {
  if (tensor.data_type != spec.data_type) {
    refuse_output(instance, spec.name,
                  std::string(" as ") + c::DataTypeString(tensor.data_type) +
                      ", but its configuration says " + c::DataTypeString(spec.data_type));
  }
  const auto fits = [](int64_t wanted, int64_t extent) { return wanted < 0 || wanted == extent; };
  const auto matches = [&](const Shape& shape) {
    return std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(), fits);
  };
  if (std::none_of(spec.shapes.begin(), spec.shapes.end(), matches)) {
    refuse_output(instance, spec.name,
                  " with shape " + describe(tensor.shape) + ", but its configuration says " +
                      describe(spec.shapes.front()));
  }
}

void add_output(TRITONBACKEND_Response* response, const std::string& name,
                const TensorData& tensor) {
  TRITONBACKEND_Output* output;
  check(api::ResponseOutput(response, &output, name.c_str(), tensor.data_type, tensor.shape.data(),
                            tensor.shape.size()));
  const Memory& memory = tensor.memory;
  void* buffer = nullptr;
  TRITONSERVER_MemoryType type = memory.type;
  int64_t type_id = memory.type_id;
  const OutputOffer offer(memory);
  check(api::OutputBuffer(output, &buffer, memory.size, &type, &type_id));
  // An allocator declines an output by giving no buffer.
  if (!buffer || buffer == memory.data) return;
  copy_bytes(buffer, memory.data, memory.size,
             memory.on_host() ? gpu_of(type, type_id) : memory.type_id);
}

void add_parameter(TRITONBACKEND_Response* response, const char* name,
                   const ParameterValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    check(api::ResponseSetStringParameter(response, name, text->c_str()));
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    check(api::ResponseSetIntParameter(response, name, *integer));
  } else if (const auto* truth = std::get_if<bool>(&value)) {
    check(api::ResponseSetBoolParameter(response, name, *truth));
  } else {
    check(api::ResponseSetDoubleParameter(response, name, std::get<double>(value)));
  }
}

}  // namespace

void Reply::add_output(std::string name, TensorData tensor, bool is_given_away) {
  Memory& memory = tensor.memory;
  if (memory.on_host() && memory.size <= kLargestEarlyCopy) {
    Memory copy = allocate_memory(memory.size);
    copy_bytes(copy.data, memory.data, memory.size, std::nullopt);
    memory = std::move(copy);
  } else if (is_given_away) {
    hand_over(memory);
  } else {
    hold_by_base(memory);
  }
  outputs.emplace_back(std::move(name), std::move(tensor));
}

void Reply::adopt_unshared_arrays() {
  for (auto& [name, tensor] : outputs) {
    if (is_unshared_array(tensor.memory)) hand_over(tensor.memory);
  }
}

void RequestData::read(TRITONBACKEND_Request* request, bool borrows) {
  const char* text;
  check(api::RequestId(request, &text));
  id = text;
  uint64_t number;
  if (TRITONSERVER_Error* is_not_a_number = api::RequestCorrelationId(request, &number)) {
    ignore(is_not_a_number);
    check(api::RequestCorrelationIdString(request, &text));
    correlation_id = text;
  } else {
    correlation_id = number;
  }
  check(api::RequestFlags(request, &flags));
  static const bool has_timeouts = api::InferenceRequestTimeoutMicroseconds.is_available();
  if (has_timeouts) check(api::InferenceRequestTimeoutMicroseconds(request, &timeout));

  uint32_t count;
  check(api::RequestParameterCount(request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    TRITONSERVER_ParameterType type;
    const void* value;
    check(api::RequestParameter(request, i, &text, &type, &value));
    parameters.emplace_back(text, read_parameter(type, value));
  }
  check(api::RequestOutputCount(request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    check(api::RequestOutputName(request, i, &text));
    requested_outputs.emplace_back(text);
  }
  check(api::RequestInputCount(request, &count));
  inputs.reserve(count);
  for (uint32_t i = 0; i < count; ++i) {
    TRITONBACKEND_Input* input;
    check(api::RequestInputByIndex(request, i, &input));
    inputs.push_back(read_input(input, borrows));
  }
}

TRITONBACKEND_Response* build_response(TRITONBACKEND_ResponseFactory* factory, const Reply& reply,
                                       const Instance& instance, const RequestData& request) {
  TRITONBACKEND_Response* response;
  check(api::ResponseNewFromFactory(&response, factory));
  try {
    for (const auto& [name, value] : reply.parameters) add_parameter(response, name.c_str(), value);
    if (reply.error) return response;
    const auto& wanted = request.requested_outputs;
    for (auto output = reply.outputs.begin(); output != reply.outputs.end(); ++output) {
      const OutputSpec& spec = spec_of(instance, output->first);
      const auto is_same = [&spec](const auto& other) { return other.first == spec.name; };
      if (std::any_of(reply.outputs.begin(), output, is_same)) {
        refuse_output(instance, spec.name, " twice");
      }
      if (std::find(wanted.begin(), wanted.end(), spec.name) == wanted.end()) continue;
      const auto converted = convert_integers(output->second, spec.data_type);
      const TensorData& tensor = converted ? *converted : output->second;
      require_match(instance, spec, tensor);
      add_output(response, spec.name, tensor);
    }
    return response;
  } catch (...) {
    ignore(api::ResponseDelete(response));
    throw;
  }
}

}  // namespace tb::backend
