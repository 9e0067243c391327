#include "backend/transfer.h"

#include <algorithm>
#include <cstring>

#include "guards/parallel_steps.h"
#include "python/hooks.h"
#include "request/flight.h"
#include "tensor/ndarray.h"

namespace tb::backend {
namespace {

// Copying this much under the GIL is cheaper than dropping its array later, on another thread.
constexpr size_t kLargestEarlyCopy = 4096;
constexpr size_t kFewInputs = 64;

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

// Triton gives a state with no dimensions no memory, until the model has set it.
Memory zero_scalar(TRITONSERVER_DataType data_type) {
  const ElementType* type = element_type(data_type);
  Memory memory = allocate_memory(type ? type->size : sizeof(uint32_t));
  std::memset(memory.data, 0, memory.size);
  return memory;
}

// Triton pads a sequence's id to the longest that there can be.
void trim_lone_text(TensorData& tensor) {
  Memory& memory = tensor.memory;
  if (tensor.data_type != TRITONSERVER_TYPE_BYTES || tensor.element_count() != 1) return;
  uint32_t length;
  if (memory.size < sizeof length) return;
  std::memcpy(&length, memory.data, sizeof length);
  memory.size = std::min(memory.size, sizeof length + length);
}

std::pair<std::string, TensorData> read_input(TRITONBACKEND_Request* request,
                                              TRITONBACKEND_Input* input, Access access,
                                              const std::vector<std::string>& blank_states) {
  const char* name;
  const int64_t* shape;
  uint32_t rank, chunks;
  uint64_t size;
  TensorData tensor;
  check(api::InputProperties(input, &name, &tensor.data_type, &shape, &rank, &size, &chunks));
  tensor.shape.assign(shape, shape + rank);
  if (size == 0) {
    tensor.memory = rank == 0 ? zero_scalar(tensor.data_type) : allocate_memory(0);
    return {name, std::move(tensor)};
  }
  const bool is_blank = std::count(blank_states.begin(), blank_states.end(), name);
  size_t offset = 0;
  for (uint32_t i = 0; i < chunks; ++i) {
    const void* chunk;
    uint64_t chunk_size = 0;
    TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
    int64_t type_id = 0;
    check(api::InputBuffer(input, i, &chunk, &chunk_size, &type, &type_id));
    if (chunk_size > size - offset) refuse(std::string("input '") + name + "' exceeds its size");
    if (i == 0 && chunk_size == size && type != TRITONSERVER_MEMORY_GPU) {
      // In place, since the next request gets this memory too if this one fails.
      if (is_blank) std::memset(const_cast<void*>(chunk), 0, size);
      if (access == Access::kBorrow) {
        tensor.memory.data = const_cast<void*>(chunk);
        tensor.memory.size = size;
        break;
      }
      const bool may_take = access == Access::kTake && size >= Flight::kLargeInput;
      if (auto own = may_take ? Flight::take_own_input(request, chunk) : std::nullopt) {
        tensor.memory = std::move(*own);
        break;
      }
    }
    if (i == 0) tensor.memory = allocate_memory(size);
    copy_bytes(static_cast<char*>(tensor.memory.data) + offset, chunk, chunk_size,
               gpu_of(type, type_id));
    offset += chunk_size;
  }
  trim_lone_text(tensor);
  return {name, std::move(tensor)};
}

// Triton finds an input by its index in linear time. Empty unless there are many, all declared.
std::vector<TRITONBACKEND_Input*> find_by_name(TRITONBACKEND_Request* request,
                                               const std::vector<std::string>& declared,
                                               size_t count) {
  std::vector<TRITONBACKEND_Input*> found;
  if (count <= kFewInputs) return found;
  for (const std::string& name : declared) {
    TRITONBACKEND_Input* input = nullptr;
    ignore(api::RequestInput(request, name.c_str(), &input));
    if (input) found.push_back(input);
  }
  if (found.size() != count) found.clear();
  return found;
}

// Lets the default allocator give the memory itself to the client; see OutputOffer.
void hand_over(Memory& memory) { memory.block = std::make_shared<PyRef>(std::move(memory.owner)); }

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

TRITONBACKEND_State* new_state(TRITONBACKEND_Request* request, const std::string& name,
                               const TensorData& tensor) {
  TRITONBACKEND_State* state;
  check(api::StateNew(&state, request, name.c_str(), tensor.data_type, tensor.shape.data(),
                      tensor.shape.size()));
  const Memory& memory = tensor.memory;
  void* buffer = nullptr;
  TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
  int64_t type_id = 0;
  check(api::StateBuffer(state, &buffer, memory.size, &type, &type_id));
  copy_bytes(buffer, memory.data, memory.size,
             memory.on_host() ? gpu_of(type, type_id) : memory.type_id);
  return state;
}

// All are checked first, so that a bad one leaves the sequence as it was.
void advance_states(TRITONBACKEND_Request* request, const Reply& reply, const OutputRules& rules) {
  std::vector<std::pair<const NamedTensors::value_type*, std::optional<TensorData>>> states;
  for (const OutputSpec& spec : rules.states()) {
    const auto has_name = [&spec](const auto& output) { return output.first == spec.name; };
    const auto output = std::find_if(reply.outputs.rbegin(), reply.outputs.rend(), has_name);
    if (output == reply.outputs.rend()) continue;
    if (!request) refuse("state '" + spec.name + "' must be sent before execute returns");
    states.emplace_back(&*output, rules.check_state(spec, output->second));
  }
  for (const auto& [output, converted] : states) {
    const TensorData& tensor = converted ? *converted : output->second;
    check(api::StateUpdate(new_state(request, output->first, tensor)));
  }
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
  if (is_given_away && !memory.owner) {
    // No Python object holds it, so it can go to the client as it is.
  } else if (memory.on_host() && memory.size <= kLargestEarlyCopy) {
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

NamedTensors inputs_of(TRITONBACKEND_Request* request, Access access,
                       const std::vector<std::string>& declared,
                       const std::vector<std::string>& blank_states) {
  uint32_t count;
  check(api::RequestInputCount(request, &count));
  NamedTensors inputs;
  inputs.reserve(count);
  const std::vector<TRITONBACKEND_Input*> found = find_by_name(request, declared, count);
  for (uint32_t i = 0; i < count; ++i) {
    TRITONBACKEND_Input* input = found.empty() ? nullptr : found[i];
    if (!input) check(api::RequestInputByIndex(request, i, &input));
    inputs.push_back(read_input(request, input, access, blank_states));
  }
  return inputs;
}

void RequestData::read(TRITONBACKEND_Request* request, size_t declared_outputs) {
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
    if (type == TRITONSERVER_PARAMETER_INT && std::strcmp(text, EnsembleRun::kParameter) == 0) {
      ensemble_run = *static_cast<const int64_t*>(value);
    } else {
      parameters.emplace_back(text, read_parameter(type, value));
    }
  }
  check(api::RequestOutputCount(request, &count));
  if (count == declared_outputs) return;
  requested_outputs.emplace();
  for (uint32_t i = 0; i < count; ++i) {
    check(api::RequestOutputName(request, i, &text));
    requested_outputs->emplace(text);
  }
}

TRITONBACKEND_Response* build_response(TRITONBACKEND_ResponseFactory* factory, const Reply& reply,
                                       const OutputRules& rules, const RequestData& data,
                                       TRITONBACKEND_Request* request) {
  TRITONBACKEND_Response* response;
  check(api::ResponseNewFromFactory(&response, factory));
  try {
    for (const auto& [name, value] : reply.parameters) add_parameter(response, name.c_str(), value);
    if (reply.error) return response;
    const auto& wanted = data.requested_outputs;
    const std::vector<const OutputSpec*> specs = rules.find(reply.outputs);
    for (size_t position = 0; position < reply.outputs.size(); ++position) {
      const OutputSpec* spec = specs[position];
      if (!spec || (wanted && !wanted->count(spec->name))) continue;
      const TensorData& tensor = reply.outputs[position].second;
      const auto converted = rules.check(*spec, tensor);
      add_output(response, spec->name, converted ? *converted : tensor);
    }
    // Warm-up and the padding of a batch belong to no sequence.
    const auto* number = std::get_if<uint64_t>(&data.correlation_id);
    if (!number || *number != 0) advance_states(request, reply, rules);
    return response;
  } catch (...) {
    ignore(api::ResponseDelete(response));
    throw;
  }
}

}  // namespace tb::backend
