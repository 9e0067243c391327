// Reading Triton's list of models.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "binding/errors.h"

namespace tb {

// Triton builds the index without a lock, and crashes if a repository comes or goes meanwhile.
// Taken without the GIL.
inline std::mutex repository_list;

struct IndexRow {
  std::string name;
  int64_t version;
  std::string state;
};

// Once, as the extension is imported.
void prepare_model_index();

// The versions that have been loaded at some time. Call it without the GIL.
std::vector<IndexRow> read_model_index(TRITONSERVER_Server* server);

bool serves_ensemble(TRITONSERVER_Server* server, const std::vector<IndexRow>& index);

}  // namespace tb
