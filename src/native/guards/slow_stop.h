// Defect: Triton's stop sleeps for a second as soon as it has begun to unload a model.
// Releases: all.
// Test: test_an_idle_server_stops_without_tritons_sleep
#pragma once

#include "binding/handle.h"
#include "guards/model_index.h"

namespace tb {

// With no model left, Triton's stop has nothing to wait for. False unless the server is in
// explicit mode. Call it without the GIL.
inline bool begin_to_unload(TRITONSERVER_Server* server, ModelIndex& index,
                            const std::vector<IndexRow>& rows) {
  std::set<std::string> told;
  // Ensembles go first, or Triton would log that each has lost a step.
  for (const bool ensembles : {true, false}) {
    for (const IndexRow& row : rows) {
      // Triton cannot be asked about a name that is in two namespaces, but unloads both.
      if (index.is_ensemble(row.name) != ensembles || row.state != "READY") continue;
      if (!told.insert(row.name).second) continue;
      if (TRITONSERVER_Error* error = c::ServerUnloadModel(server, row.name.c_str())) {
        return ignore(error), false;
      }
    }
  }
  return true;
}

}  // namespace tb
