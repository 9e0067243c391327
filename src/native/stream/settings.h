// Everything about a request but its model and inputs.
#pragma once

#include "guards/cache_keys.h"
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
  std::vector<std::pair<std::string, ParameterValue>> parameters;
  std::vector<std::string> outputs;
  bool computes_all = false;  // Triton is asked for all outputs, and the others are dropped.
  ClassificationRequest classification;
  size_t max_buffered = 0;
  bool submit_may_block = false;
  cache_keys::Steps cached_steps = cache_keys::Steps::kUncached;
};

// As Python holds them. Any number of requests may share them.
struct SettingsRef {
  std::shared_ptr<const RequestSettings> settings;
};

void bind_settings(nb::module_& module);

}  // namespace tb
