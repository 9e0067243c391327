// Defect: ServerInferAsync waits for up to 300 s while an ensemble has its `max_inflight_requests`
//   in flight. The caller may be the event loop that has to read them.
// Releases: from r25.11.
// Test: test_an_ensemble_at_its_limit_never_makes_its_caller_wait
#pragma once

#include <functional>
#include <string>

namespace tb {

// Runs `submit`, which must not throw, on another thread, after the earlier ones for that model.
void submit_in_turn(const void* server, const std::string& model, std::function<void()> submit);

}  // namespace tb
