#include "guards/cached_failures.h"

#include "tritonserver_handles.h"

namespace tb {

bool has_outputs(TRITONCACHE_CacheEntry* entry) {
  TRITONSERVER_BufferAttributes* attributes;
  check(c::BufferAttributesNew(&attributes));
  const auto owner = own(attributes);
  void* base;
  size_t size;
  check(cache_api::CacheEntryGetBuffer(entry, 0, &base, attributes));
  check(c::BufferAttributesByteSize(attributes, &size));
  // An entry begins with the number of its outputs.
  return size > sizeof(uint32_t);
}

bool is_failure_with_outputs(TRITONSERVER_InferenceResponse* response) {
  TRITONSERVER_Error* error = c::InferenceResponseError(response);
  if (!error) return false;
  ignore(error);
  uint32_t count;
  check(c::InferenceResponseOutputCount(response, &count));
  return count > 0;
}

}  // namespace tb
