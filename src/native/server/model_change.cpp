#include "server/model_change.h"

#include "guards/failed_reload.h"
#include "tritonserver_handles.h"

namespace tb {

ModelChange::ModelChange(ServerRef server, Change change, ChangeOrder::Name model, bool is_by_model)
    : server_(std::move(server)), model_(std::move(model)) {
  TRITONSERVER_Server* target = server_->get();
  WithoutGil released;
  require_changeable();
  server_->changes_.begin(target, model_, is_by_model);
  try {
    // A stop waits only for the changes that it sees.
    require_changeable();
    if (change == Change::load) prepare_load();
    if (change == Change::unload) server_->changes_.forget_stragglers();
    new_threads_.emplace();
  } catch (...) {
    server_->changes_.end(model_);
    throw;
  }
}

void ModelChange::require_changeable() const {
  const auto refuse = [](const char* why) { throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, why); };
  if (server_->stopping_) refuse("the server was stopped");
  if (!server_->is_live_) refuse("the server failed to initialise");
  if (server_->changes_.has_locked_models) {
    refuse(
        "an earlier load ended in a C++ exception, after which Triton could wait for that model "
        "for ever: restart the server to load or unload models");
  }
}

// If a replaced model is destroyed before its reload has ended, Triton frees its record early, and
// may then free whichever new record has that address, such as that of a dependent ensemble.
void ModelChange::prepare_load() {
  const std::vector<IndexRow> index = server_->changes_.wait_for_unloads(server_->server_);
  // A poll may replace every model, and keeping all the old ones could exhaust memory.
  if (!model_) return;
  const uint64_t generation = server_->generation();
  for (const IndexRow& row : index) {
    if (row.state != "READY") continue;
    TRITONSERVER_InferenceRequest* request = nullptr;
    ignore(c::InferenceRequestNew(&request, server_->server_, row.name.c_str(), row.version));
    if (request) serving_.emplace_back(server_, own(request), ModelId{row.name, row.version});
  }
  server_->catch_up_since(generation);
}

void ModelChange::check(TRITONSERVER_Error* error) const {
  if (!error) return;
  const Failure failure = Failure::take(error);
  if (is_failed_reload(server_->server_, failure)) server_->changes_.has_failed_reload = true;
  throw failure;
}

ModelChange::~ModelChange() {
  WithoutGil released;
  serving_.clear();
  new_threads_->wait_until_idle();
  if (escapes_ != Symbol::escapes()) server_->changes_.has_locked_models = true;
  ++server_->generation_;
  server_->release_unloaded_models();
  server_->changes_.end(model_);
}

}  // namespace tb
