// Top-k classes. Labels can be read only from a live C response, so this runs in its callback.
#pragma once

#include "request/response_data.h"

namespace tb {

struct ClassificationRequest {
  std::vector<std::pair<std::string, size_t>> counts;  // By output name.
  bool is_batched = false;
};

struct RankedClass {
  size_t index;
  double score;
  std::optional<std::string> label;
};

// For each element of the batch, the best classes first.
struct Ranking {
  std::string output;
  std::vector<std::vector<RankedClass>> rows;
};

std::vector<Ranking> classify(const ClassificationRequest& request, const ResponseData& data,
                              TRITONSERVER_InferenceResponse* response);

}  // namespace tb
