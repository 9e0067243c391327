#include "request/response_data.h"

namespace tb {

void ResponseData::read(TRITONSERVER_InferenceResponse* response,
                        const AllocatorBinding& allocator) {
  // The header calls this error borrowed, but each call allocates a new one.
  if (TRITONSERVER_Error* failure = c::InferenceResponseError(response)) {
    error = Failure::take(failure);
  }
  const char* text;
  check(c::InferenceResponseModel(response, &text, &model.version));
  model.name = text;
  check(c::InferenceResponseId(response, &text));
  request_id = text;

  uint32_t count;
  check(c::InferenceResponseParameterCount(response, &count));
  for (uint32_t i = 0; i < count; ++i) {
    TRITONSERVER_ParameterType type;
    const void* value;
    check(c::InferenceResponseParameter(response, i, &text, &type, &value));
    parameters.emplace_back(text, read_parameter(type, value));
  }

  // The outputs of a failed response may never have been written.
  if (error) return;
  check(c::InferenceResponseOutputCount(response, &count));
  outputs.reserve(count);
  for (uint32_t i = 0; i < count; ++i) {
    TRITONSERVER_DataType data_type;
    const int64_t* shape;
    uint64_t rank;
    const void* base;
    size_t size;
    TRITONSERVER_MemoryType memory_type;
    int64_t memory_type_id;
    void* userp;
    check(c::InferenceResponseOutput(response, i, &text, &data_type, &shape, &rank, &base, &size,
                                     &memory_type, &memory_type_id, &userp));
    outputs.push_back(
        {text, {data_type, Shape(shape, shape + rank), allocator.claim(base, size, userp)}});
  }
}

}  // namespace tb
