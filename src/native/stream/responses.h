// Deliveries as Python's InferenceResponse, whose own __init__ would take twice as long.
#pragma once

#include "stream/channel.h"
#include "tensor/tensor_view.h"

namespace tb {

// For the responses of one Model.
class ResponseFactory {
 public:
  // `model_at(version)` gives a response's `model`. It is called once for each version.
  ResponseFactory(nb::type_object response_type, nb::type_object_t<TensorView> tensor_type,
                  nb::handle classification_type, nb::handle model_at);

  nb::object make(const Delivery& delivery, std::optional<uint64_t> row = std::nullopt) const;

  void traverse(Visitor& visit) const;
  // Any cycle runs through a Model's dict, and clearing that breaks it.
  void clear() {}

 private:
  nb::object model_of(int64_t version) const;
  nb::dict classifications_of(const std::vector<Ranking>& rankings) const;

  const nb::object response_type_, tensor_type_, classification_type_, model_at_;
  const nb::dict models_;
};

void bind_responses(nb::module_& module);

}  // namespace tb
