// Questions to a server. Ask them without the GIL.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "binding/errors.h"

namespace tb {

struct ModelId {
  std::string name;
  int64_t version = -1;
};

struct IndexRow {
  std::string name;
  int64_t version = -1;       // If it was never loaded.
  std::string state, reason;  // Either may be empty.

  bool is_live() const { return !state.empty() && state != "UNAVAILABLE"; }
};

struct ModelFacts {
  std::vector<int64_t> versions;
  bool is_ensemble = false;
  std::vector<std::string> steps;
};

// Once, as the extension is imported.
void prepare_queries();

// 51 for Triton 2.51, which is r24.10.
int minor_version(TRITONSERVER_Server* server);
// Unlike ServerModelIsReady it runs no backend's code, and answers while the server stops.
bool is_loaded(TRITONSERVER_Server* server, const ModelId& model);
// Nothing if no version is loaded.
std::optional<ModelFacts> facts_of(TRITONSERVER_Server* server, const std::string& name);
// Triton's own list. ModelIndex has a complete one, and takes the lock that this needs.
std::vector<IndexRow> read_index(TRITONSERVER_Server* server);
// Zero if the model has no warm-up. `config` is JSON. Needs the GIL.
size_t warm_up_batches(const nb::str& config);

}  // namespace tb
