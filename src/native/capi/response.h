// capi.InferenceResponse and its outputs.
#pragma once

#include "request/response_data.h"

namespace tb {

// Answers from a copy. The C response is kept only for its labels, while its model is loaded.
class InferenceResponse {
 public:
  InferenceResponse(ResponseData data, const std::shared_ptr<TRITONSERVER_InferenceResponse>& live,
                    std::unique_ptr<Pin> pin)
      : data_(std::move(data)), live_(live), pin_(std::move(pin)) {}
  // Copies the labels instead. A kept C response would hold back the release of its trace, and so
  // form a cycle through the trace's callbacks that the collector cannot see.
  InferenceResponse(ResponseData data, TRITONSERVER_InferenceResponse* traced);

  Lease<TRITONSERVER_InferenceResponse> use() const;
  const ResponseData& data() const;

  nb::tuple parameter(uint32_t index) const;
  nb::object output(uint32_t index) const;
  nb::str label(uint32_t index, size_t class_index) const;

  bool closed() const { return !data_; }
  void close() { clear(); }
  void traverse(Visitor& visit) const;
  void clear();

 private:
  std::optional<ResponseData> data_;
  std::weak_ptr<TRITONSERVER_InferenceResponse> live_;
  std::unique_ptr<Pin> pin_;
  std::vector<std::vector<std::string>> copied_labels_;  // For each output.
};

void bind_output(nb::module_& module);

}  // namespace tb
