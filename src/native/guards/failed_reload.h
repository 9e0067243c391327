// Defect: Triton never forgets a reload that fails in the backend. Its stop counts that model as
//   live, waits out the exit timeout and fails, so we cannot wait for its verdict.
// Releases: all.
// Test: test_a_stop_after_a_failed_reload_is_prompt
#pragma once

#include "guards/support/queries.h"

namespace tb {

// Whether `failure` is that of a load whose model is still serving. Call it without the GIL.
inline bool is_failed_reload(TRITONSERVER_Server* server, const Failure& failure) {
  constexpr std::string_view kBefore = "load failed for model '", kAfter = "': version ";
  const std::string message = failure.what();
  const size_t start = message.find(kBefore), end = message.find(kAfter, start);
  if (end == message.npos) return false;
  return is_loaded(server, {message.substr(0, end).substr(start + kBefore.size())});
}

}  // namespace tb
