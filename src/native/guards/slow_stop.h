// Defect: Triton's stop sleeps for a second as soon as it has begun to unload a model.
// Releases: all.
// Test: test_an_idle_server_stops_without_tritons_sleep
#pragma once

#include <functional>
#include <future>

#include "guards/model_index.h"
#include "guards/support/threads.h"

namespace tb {

// With no model left, Triton's stop has nothing to wait for. False unless the server is in
// explicit mode. Call it without the GIL.
bool begin_to_unload(TRITONSERVER_Server* server, ModelIndex& index,
                     const std::vector<IndexRow>& rows);

// For the other modes: Triton's stop on a thread of its own, watched from the one that made this.
class WatchedStop {
 public:
  // `on_success` runs on that thread, before the verdict is known.
  WatchedStop(TRITONSERVER_Server* server, std::function<void()> on_success);

  // Whether the `models` that were loaded are no more, and the threads that destroy them are done.
  bool has_destroyed(const std::vector<ModelId>& models) const;

  std::shared_future<void> verdict;

 private:
  TRITONSERVER_Server* const server_;
  const std::string name_;
  const ThreadName named_{name_};
};

}  // namespace tb
