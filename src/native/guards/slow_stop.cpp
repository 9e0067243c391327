#include "guards/slow_stop.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "binding/handle.h"

namespace tb {

bool begin_to_unload(TRITONSERVER_Server* server, ModelIndex& index,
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

WatchedStop::WatchedStop(TRITONSERVER_Server* server, std::function<void()> on_success)
    : server_(server), name_("stop-" + std::to_string(gettid())) {
  std::packaged_task<void()> stop([server, on_success = std::move(on_success)] {
    check(c::ServerStop(server));
    on_success();
  });
  verdict = stop.get_future();
  std::thread(std::move(stop)).detach();
}

// A model is destroyed on a new thread, started by whoever lets go of it last: one of these two.
bool WatchedStop::has_destroyed(const std::vector<ModelId>& models) const {
  const auto serves = [this](const ModelId& model) { return is_loaded(server_, model); };
  if (std::any_of(models.begin(), models.end(), serves)) return false;
  const std::vector<int> ids = thread_ids();
  const auto is_ours = [this](int id) { return thread_state(id).name == name_; };
  return std::count_if(ids.begin(), ids.end(), is_ours) == 2;
}

}  // namespace tb
