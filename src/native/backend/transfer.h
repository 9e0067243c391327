// Copies a request out of Triton, and moves or copies a response into it, without the GIL.
#pragma once

#include <optional>

#include "backend/instance.h"
#include "tensor/memory.h"

namespace tb::backend {

using Parameters = std::vector<std::pair<std::string, ParameterValue>>;

// How a model gets its inputs. With any but the first, it can keep them for good.
enum class Access {
  kBorrow,
  kCopy,
  kTake,  // Memory that is ours alone is not copied, so the request cannot be read again.
};

// `declared` are the names in the configuration. `blank_states` are zeroed.
NamedTensors inputs_of(TRITONBACKEND_Request* request, Access access,
                       const std::vector<std::string>& declared,
                       const std::vector<std::string>& blank_states = {});

struct RequestData {
  // All but the inputs.
  void read(TRITONBACKEND_Request* request, size_t declared_outputs);

  NamedTensors inputs;
  std::string id;
  std::variant<uint64_t, std::string> correlation_id;
  uint32_t flags = 0;
  uint64_t timeout = 0;
  Parameters parameters;
  std::optional<std::set<std::string>> requested_outputs;  // None stands for all.
  std::string trace_context;
  std::optional<int64_t> ensemble_run;
};

struct Reply {
  // These two need the GIL. The second is for when the model has let go of its response.
  void add_output(std::string name, TensorData tensor, bool is_given_away);
  void adopt_unshared_arrays();

  NamedTensors outputs;
  Parameters parameters;
  std::optional<Failure> error;
};

// Also stores the sequence's states in `request`, which is null if it has been released. Throws if
// the rules refuse an output.
TRITONBACKEND_Response* build_response(TRITONBACKEND_ResponseFactory* factory, const Reply& reply,
                                       const OutputRules& rules, const RequestData& data,
                                       TRITONBACKEND_Request* request);

}  // namespace tb::backend
