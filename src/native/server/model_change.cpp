#include "server/model_change.h"

#include "guards/cache_keys.h"
#include "guards/failed_reload.h"
#include "guards/replaced_records.h"

namespace tb {

ModelChange::ModelChange(ServerRef server, Change change, ChangeOrder::Name model, Author author)
    : server_(std::move(server)), change_(change), model_(std::move(model)) {
  require_allowed(*server_, change, author);
  WithoutGil released;
  server_->changes_.begin(model_,
                          [&] { return !author.is_model && server_->index_.has_had_ensemble(); });
  try {
    // A stop waits only for the changes that it sees.
    require_allowed(*server_, change, author);
    if (change == Change::load) prepare_load();
    if (change == Change::unload) {
      turn_.emplace(server_.get(), MetricsTurn::unload);
      server_->unloads_.forget_stragglers();
      server_->unloads_.expect();
    }
    if (change != Change::repositories) steps_.emplace(server_->server_, server_->index_);
  } catch (...) {
    server_->changes_.end(model_);
    throw;
  }
  server_->late_deleter.begin_change(server_->has_frontend_);
}

void ModelChange::require_allowed(const ServerCore& server, Change change, Author author) {
  const auto refuse = [](const std::string& why) {
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, why);
  };
  server.get();
  if (server.stopping_) refuse("the server was stopped");
  if (!server.is_live_) refuse("the server failed to initialise");
  if (server.has_locked_models_) {
    refuse(
        "an earlier load ended in a C++ exception, after which Triton could wait for that model "
        "for ever: restart the server to load or unload models");
  }
  if (author.is_manager || !server.settings.is_fixed) return;
  // With the codes that Triton uses where the mode is really its own.
  const std::string remedy = " needs model_control_mode='explicit'";
  if (change == Change::repositories) {
    throw Failure(TRITONSERVER_ERROR_UNSUPPORTED, "changing the repositories" + remedy);
  }
  refuse((change == Change::load ? "load" : "unload") + remedy);
}

void ModelChange::prepare_load() {
  ServerCore& core = *server_;
  // A frontend's changes pass us by.
  if (core.has_frontend_) core.unloads_.expect();
  turn_.emplace(&core, MetricsTurn::load);
  ServerCore::await_unloads_of_all();
  closed_gate_.emplace(core.readiness_);
  earlier_threads_ = LastSteps::threads();
  // A poll may replace every model, and only with an ensemble must all the old ones be kept.
  if (!model_ && !core.index_.has_had_ensemble()) return;
  const uint64_t generation = core.generation();
  for (ModelId& model : core.index_.noted(core.index_.has_had_ensemble() ? std::nullopt : model_)) {
    if (auto held = hold_model(core.server_, model)) {
      serving_.emplace_back(server_, std::move(held), std::move(model));
    }
  }
  core.catch_up_since(generation);
}

void ModelChange::check(TRITONSERVER_Error* error) const {
  has_succeeded_ = !error;
  if (!error) return;
  const Failure failure = Failure::take(error);
  if (without_gil([&] { return is_failed_reload(server_->server_, failure); })) {
    server_->has_failed_reload_ = true;
  }
  throw failure;
}

void ModelChange::note_outcome() noexcept {
  ServerCore& core = *server_;
  bool may_have_unloaded = change_ != Change::repositories;
  try {
    if (change_ == Change::load && model_ && has_succeeded_ && !core.has_frontend_) {
      may_have_unloaded = core.index_.note(core.server_, *model_);
    } else if (change_ == Change::load) {
      // The steps of an ensemble stay loaded when it fails.
      core.index_.note_all(core.server_);
      if (model_) core.index_.note(core.server_, *model_);
    }
  } catch (const std::exception&) {
    // A repository cannot be listed, which the next call to need it reports.
  }
  if (may_have_unloaded) core.unloads_.expect();
}

ModelChange::~ModelChange() {
  WithoutGil released;
  closed_gate_.reset();
  serving_.clear();
  if (steps_) server_->let_go_after_requests(*steps_);
  server_->late_deleter.end_change();
  if (change_ == Change::load) LastSteps::wait(earlier_threads_);
  if (escapes_ != Symbol::escapes()) server_->has_locked_models_ = true;
  note_outcome();
  turn_.reset();
  ++server_->generation_;
  if (change_ == Change::load) cache_keys::forget_answers();
  server_->release_unloaded_models();
  server_->changes_.end(model_);
}

}  // namespace tb
