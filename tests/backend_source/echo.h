// Response parameters that tell a test what the backend saw.
#pragma once

#include <vector>

#include "options.h"
#include "tensors.h"

namespace fixture {

inline std::string RequestId(TRITONBACKEND_Request* request) {
  const char* id;
  CALL(RequestId, request, &id);
  return id;
}

inline Value CorrelationId(TRITONBACKEND_Request* request) {
  uint64_t number;
  TRITONSERVER_Error* error = CORE(TRITONBACKEND_RequestCorrelationId)(request, &number);
  if (error == nullptr) return static_cast<int64_t>(number);
  Ignore(error);
  const char* text;
  CALL(RequestCorrelationIdString, request, &text);
  return std::string(text);
}

inline void DescribeRequest(TRITONBACKEND_Request* request, std::vector<Parameter>& out) {
  out.push_back({"request_id", RequestId(request)});
  out.push_back({"correlation_id", CorrelationId(request)});
  uint32_t flags;
  CALL(RequestFlags, request, &flags);
  out.push_back({"flags", int64_t{flags}});
  if (CORE(TRITONBACKEND_InferenceRequestTimeoutMicroseconds) != nullptr) {
    uint64_t timeout;
    CALL(InferenceRequestTimeoutMicroseconds, request, &timeout);
    out.push_back({"timeout_us", static_cast<int64_t>(timeout)});
  }
  if (TRITONBACKEND_Input* handle = FindInput(request, "INPUT0")) {
    const Input input(handle);
    const char* address = input.chunk_count != 0 ? input.Chunk(0).data() : nullptr;
    out.push_back({"input_address", reinterpret_cast<int64_t>(address)});
  }
}

inline void QueryOutputBuffer(TRITONBACKEND_Request* request, std::vector<Parameter>& out) {
  TRITONBACKEND_Input* input;
  CALL(RequestInput, request, "INPUT0", &input);
  size_t byte_size = Input(input).layout.byte_size;
  TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  CALL(RequestOutputBufferProperties, request, "OUTPUT0", &byte_size, &type, &device);
  out.push_back({"query_byte_size", static_cast<int64_t>(byte_size)});
  out.push_back({"query_memory_type", static_cast<int64_t>(type)});
  out.push_back({"query_memory_type_id", device});
}

inline void SetParameters(TRITONBACKEND_Response* response, const std::vector<Parameter>& all) {
  for (const auto& [name, value] : all) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      CALL(ResponseSetStringParameter, response, name.c_str(), text->c_str());
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      CALL(ResponseSetIntParameter, response, name.c_str(), *integer);
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      CALL(ResponseSetBoolParameter, response, name.c_str(), *flag);
    } else {
      CALL(ResponseSetDoubleParameter, response, name.c_str(), std::get<double>(value));
    }
  }
}

}  // namespace fixture
