// Reading inputs and writing outputs, in host memory.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "core.h"

namespace fixture {

struct Layout {
  TRITONSERVER_DataType type;
  const int64_t* shape;
  uint32_t rank;
  uint64_t byte_size;
};

inline void RequireHostMemory(TRITONSERVER_MemoryType type) {
  if (type == TRITONSERVER_MEMORY_GPU) {
    Fail(TRITONSERVER_ERROR_UNSUPPORTED, "the fixture backend needs host memory");
  }
}

// A view of an input, valid until its request is released.
struct Input {
  explicit Input(TRITONBACKEND_Input* input) : handle(input) {
    CALL(InputProperties, handle, nullptr, &layout.type, &layout.shape, &layout.rank,
         &layout.byte_size, &chunk_count);
  }

  std::string_view Chunk(uint32_t index) const {
    const void* data;
    uint64_t size;
    TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
    int64_t device = 0;
    CALL(InputBuffer, handle, index, &data, &size, &type, &device);
    RequireHostMemory(type);
    return {static_cast<const char*>(data), size};
  }

  void CopyTo(char* destination) const {
    for (uint32_t index = 0; index < chunk_count; ++index) {
      const std::string_view chunk = Chunk(index);
      destination += chunk.copy(destination, chunk.size());
    }
  }

  TRITONBACKEND_Input* handle;
  Layout layout;
  uint32_t chunk_count;
};

inline TRITONBACKEND_Input* FindInput(TRITONBACKEND_Request* request, const char* name) {
  TRITONBACKEND_Input* input = nullptr;
  Ignore(CORE(TRITONBACKEND_RequestInput)(request, name, &input));
  return input;
}

// Calls visit(output name, input) for each requested output; OUTPUTn pairs with INPUTn. The input
// is null for any other name, and for an optional input that was left out.
template <typename Visitor>
void ForEachRequestedOutput(TRITONBACKEND_Request* request, Visitor visit) {
  uint32_t count;
  CALL(RequestOutputCount, request, &count);
  for (uint32_t index = 0; index < count; ++index) {
    const char* name;
    CALL(RequestOutputName, request, index, &name);
    const bool paired = std::strncmp(name, "OUTPUT", 6) == 0;
    visit(name, paired ? FindInput(request, (std::string("INPUT") + (name + 6)).c_str()) : nullptr);
  }
}

inline char* AddOutput(TRITONBACKEND_Response* response, const char* name, const Layout& layout) {
  TRITONBACKEND_Output* output;
  CALL(ResponseOutput, response, &output, name, layout.type, layout.shape, layout.rank);
  void* buffer = nullptr;
  TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  CALL(OutputBuffer, output, &buffer, layout.byte_size, &type, &device);
  RequireHostMemory(type);
  if (buffer == nullptr && layout.byte_size != 0) {
    Fail(TRITONSERVER_ERROR_INTERNAL, "the allocator gave no buffer");
  }
  return static_cast<char*>(buffer);
}

}  // namespace fixture
