// Defect: Triton's index lists folders, so it omits a model that was loaded from bytes or whose
//   folder has gone. Nothing else tells whether such a model is still unloading.
// Releases: all.
// Test: test_a_model_without_a_folder_is_listed_and_waited_for
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "guards/repository_list.h"
#include "guards/support/queries.h"

namespace tb {

// Remembers what one server has loaded. Its functions are called without the GIL.
class ModelIndex {
 public:
  // After a load. Notes the model and its steps, and tells whether any of them lost a version.
  bool note(TRITONSERVER_Server* server, const std::string& name);
  // After changes to models whose names we were not told.
  void note_all(TRITONSERVER_Server* server);

  // Triton's index, with the models that it omits.
  std::vector<IndexRow> read(TRITONSERVER_Server* server);
  // Of the models that are loading, loaded or unloading. Empty if a repository cannot be read.
  std::set<std::string> live_names(TRITONSERVER_Server* server);
  // Costs no look at the repositories. Some of these may have been unloaded since.
  std::vector<ModelId> noted(const std::optional<std::string>& only_name = std::nullopt);
  bool is_ensemble(const std::string& name);
  void add_with_steps(const std::string& name, std::set<std::string>& names);
  bool has_had_ensemble() const { return has_had_ensemble_; }

 private:
  struct Entry {
    ModelFacts facts;
    uint64_t serial = 0;
  };
  bool note_once(TRITONSERVER_Server* server, const std::string& name, std::set<std::string>& seen);

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t last_serial_ = 0;
  std::atomic<bool> has_had_ensemble_{false};
};

}  // namespace tb
