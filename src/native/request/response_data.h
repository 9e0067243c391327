// Everything in a C response, copied out so that it does not keep the model loaded.
#pragma once

#include <optional>

#include "request/allocator.h"
#include "server/server_core.h"

namespace tb {

struct OutputData {
  std::string name;
  TensorData tensor;
};

struct ResponseData {
  // Output memory is shared, not copied. Needs no GIL.
  void read(TRITONSERVER_InferenceResponse* response, const AllocatorBinding& allocator);

  std::optional<Failure> error;
  ModelId model;
  std::string request_id;
  std::vector<std::pair<std::string, ParameterValue>> parameters;
  std::vector<OutputData> outputs;
};

}  // namespace tb
