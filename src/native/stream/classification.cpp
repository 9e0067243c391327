#include "stream/classification.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace tb {
namespace {

template <class T>
T load(const void* data, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof value, sizeof value);
  return value;
}

// A long double holds every 64-bit integer exactly.
using Score = long double;
using Reader = Score (*)(const void*, size_t);

template <class T>
Score read_plain(const void* data, size_t index) {
  return load<T>(data, index);
}

Score read_bfloat16(const void* data, size_t index) {
  const uint32_t bits = uint32_t{load<uint16_t>(data, index)} << 16;
  return load<float>(&bits, 0);
}

Score read_float16(const void* data, size_t index) {
  const uint16_t bits = load<uint16_t>(data, index);
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

Reader reader_of(const OutputData& output) {
  switch (output.tensor.data_type) {
      // clang-format off
    case TRITONSERVER_TYPE_BOOL:
    case TRITONSERVER_TYPE_UINT8: return read_plain<uint8_t>;
    case TRITONSERVER_TYPE_UINT16: return read_plain<uint16_t>;
    case TRITONSERVER_TYPE_UINT32: return read_plain<uint32_t>;
    case TRITONSERVER_TYPE_UINT64: return read_plain<uint64_t>;
    case TRITONSERVER_TYPE_INT8: return read_plain<int8_t>;
    case TRITONSERVER_TYPE_INT16: return read_plain<int16_t>;
    case TRITONSERVER_TYPE_INT32: return read_plain<int32_t>;
    case TRITONSERVER_TYPE_INT64: return read_plain<int64_t>;
    case TRITONSERVER_TYPE_FP16: return read_float16;
    case TRITONSERVER_TYPE_BF16: return read_bfloat16;
    case TRITONSERVER_TYPE_FP32: return read_plain<float>;
    case TRITONSERVER_TYPE_FP64: return read_plain<double>;
    // clang-format on
    default:
      refuse("output '" + output.name + "' is not numeric, so it cannot be classified");
  }
}

Ranking rank(const OutputData& output, uint32_t position, size_t count, bool is_batched,
             TRITONSERVER_InferenceResponse* response) {
  const TensorData& tensor = output.tensor;
  const Reader read = reader_of(output);
  if (!tensor.memory.on_host()) refuse("output '" + output.name + "' is not in host memory");
  tensor.require_consistent();
  const size_t rows = is_batched && !tensor.shape.empty() ? tensor.shape.front() : 1;
  std::vector<size_t> order(rows ? tensor.element_count() / rows : 0);
  count = std::min(count, order.size());

  Ranking ranking{output.name, {}};
  for (size_t row = 0; row < rows; ++row) {
    const auto score = [&](size_t i) { return read(tensor.memory.data, row * order.size() + i); };
    // NaN comes last, and of equal scores the lower index first.
    const auto is_better = [&](size_t a, size_t b) {
      const Score first = score(a), second = score(b);
      if (std::isnan(first) != std::isnan(second)) return std::isnan(second);
      return first > second || (!(first < second) && a < b);
    };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), is_better);
    auto& best = ranking.rows.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      const char* label = nullptr;
      check(c::InferenceResponseOutputClassificationLabel(response, position, order[i], &label));
      best.push_back({order[i], static_cast<double>(score(order[i])),
                      label ? std::optional<std::string>(label) : std::nullopt});
    }
  }
  return ranking;
}

}  // namespace

std::vector<Ranking> classify(const ClassificationRequest& request, const ResponseData& data,
                              TRITONSERVER_InferenceResponse* response) {
  std::vector<Ranking> rankings;
  for (const auto& [name, count] : request.counts) {
    for (uint32_t i = 0; i < data.outputs.size(); ++i) {
      if (data.outputs[i].name != name) continue;
      rankings.push_back(rank(data.outputs[i], i, count, request.is_batched, response));
    }
  }
  return rankings;
}

}  // namespace tb
