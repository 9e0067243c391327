// The loads and unloads under way on one server, and the order that Triton needs them in.
#pragma once

#include <atomic>
#include <condition_variable>
#include <optional>
#include <set>

#include "guards/model_index.h"

namespace tb {

// Its functions are called without the GIL.
class ChangeOrder {
 public:
  using Name = std::optional<std::string>;

  // Changes to one model take turns, so that no unload slips in after a load's wait_for_unloads().
  // Once there has been an ensemble they all do: Triton can crash as it reloads an ensemble beside
  // any other change. One that a model makes does not queue, as its own load may be waiting for it.
  void begin(TRITONSERVER_Server* server, const Name& model, bool is_by_model);
  void end(const Name& model);
  void wait_until_none();

  // Triton destroys a model on a thread of its own. One of the same name and version that is
  // created at that moment adopts its metrics, which are then freed, and corrupts the heap.
  // A version that requests keep loaded gets only a moment, once: while it lives its metrics are
  // shared safely. Returns the index as it then is.
  std::vector<IndexRow> wait_for_unloads(TRITONSERVER_Server* server);
  // A version that was given up on may be about to be unloaded anew.
  void forget_stragglers();

  // Set when a load ends in a C++ exception, which leaves its model locked inside Triton.
  std::atomic<bool> has_locked_models{false};
  std::atomic<bool> has_failed_reload{false};

 private:
  using Versions = std::set<std::pair<std::string, int64_t>>;
  static Versions unloading(const std::vector<IndexRow>& index);

  std::atomic<bool> has_had_ensemble_{false};
  std::mutex mutex_;
  std::condition_variable one_ended_;
  std::multiset<Name> in_progress_;
  Versions stragglers_;
};

}  // namespace tb
