// Defect: Triton can crash as it reloads an ensemble beside any other load or unload.
// Releases: all.
// Test: test_any_calls_on_models_from_many_threads
#pragma once

#include <condition_variable>
#include <optional>
#include <set>
#include <string>

#include "guards/support/patience.h"

namespace tb {

// The changes under way on one server. Its functions are called without the GIL.
class ChangeOrder {
 public:
  using Name = std::optional<std::string>;

  // Changes to one model always take turns, so that no unload slips in after a load has waited
  // for the last one.
  template <class Predicate>
  void begin(const Name& model, Predicate&& needs_solitude) {
    std::unique_lock lock(mutex_);
    one_ended_.wait(lock, [&] {
      return needs_solitude() ? in_progress_.empty() : !model || !in_progress_.count(model);
    });
    in_progress_.insert(model);
  }

  void end(const Name& model) {
    std::lock_guard lock(mutex_);
    in_progress_.erase(in_progress_.find(model));
    one_ended_.notify_all();
  }

  // Those that were still under way at the deadline.
  std::multiset<Name> wait_until_none(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    one_ended_.wait_until(lock, deadline, [this] { return in_progress_.empty(); });
    return in_progress_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable one_ended_;
  std::multiset<Name> in_progress_;
};

}  // namespace tb
