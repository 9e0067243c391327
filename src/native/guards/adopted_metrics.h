// Defect: Triton destroys a model on a thread of its own. One of the same name and version that is
//   created at that moment adopts its metrics, which are then freed, and corrupts the heap.
// Releases: all.
// Test: test_a_load_begins_once_an_unload_has_ended
#pragma once

#include "guards/model_index.h"
#include "guards/support/patience.h"

namespace tb {

// Its functions are called without the GIL.
class PendingUnloads {
 public:
  static inline Patience patience{std::chrono::milliseconds(500)};

  // Around any change that may unload something.
  void expect() { ++expected_; }
  // Before an unload: a version that was given up on may be about to be unloaded anew.
  void forget_stragglers();
  // Before a load. A version that requests keep loaded gets only a moment, once: while it lives
  // its metrics are shared safely.
  void wait(TRITONSERVER_Server* server, ModelIndex& index);

 private:
  using Versions = std::set<std::pair<std::string, int64_t>>;

  std::atomic<uint64_t> expected_{0}, seen_{0};
  std::mutex mutex_;
  Versions stragglers_;
};

// All servers share the metrics of one name. So for as long as one holds this to load, others
// wait a moment before they begin to unload, and the other way round.
class MetricsTurn {
 public:
  enum Purpose { load, unload };

  MetricsTurn(const void* server, Purpose purpose);
  ~MetricsTurn();
  MetricsTurn(const MetricsTurn&) = delete;

 private:
  const void* const server_;
  const Purpose purpose_;
};

}  // namespace tb
