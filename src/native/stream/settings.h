// Everything about a request but its model and inputs.
#pragma once

#include "guards/cache_keys.h"
#include "guards/refused_steps.h"
#include "stream/classification.h"

namespace tb {

struct RequestSettings {
  void apply(TRITONSERVER_InferenceRequest* request) const;

  bool continues_sequence() const {
    return (correlation_number || !correlation_text.empty()) &&
           !(flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START);
  }

  std::string id;
  uint32_t flags = 0;
  uint64_t correlation_number = 0;
  std::string correlation_text;
  uint64_t priority = 0;
  uint64_t timeout = 0;
  bool has_deadline = false;  // No queue of Triton's would apply the timeout.
  bool lends_inputs = false;  // Even those that their owner may write to.
  std::vector<std::pair<std::string, ParameterValue>> parameters;
  std::vector<std::string> outputs;
  // Outputs that go to a buffer of this type.
  std::vector<std::pair<std::string, TRITONSERVER_DataType>> buffer_types;
  bool computes_all = false;  // Triton is asked for all outputs, and the others are dropped.
  ClassificationRequest classification;
  size_t max_buffered = 0;
  bool submit_may_block = false;
  cache_keys::Steps cached_steps = cache_keys::Steps::kUncached;
  // See guards/parallel_steps.h.
  bool has_parallel_steps = false, has_own_steps = false, has_only_own_steps = false;
  Schedulers schedulers;
};

// As Python holds them. Any number of requests may share them.
struct SettingsRef {
  std::shared_ptr<const RequestSettings> settings;
};

void bind_settings(nb::module_& module);

}  // namespace tb
