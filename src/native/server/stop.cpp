// Stopping one server: first its work, then its models, then Triton.
#include "guards/lost_steps.h"
#include "guards/slow_stop.h"
#include "server/server_core.h"

namespace tb {
namespace {

using namespace std::chrono_literals;

// Lets a model that watches for cancellation end its requests in its own way.
constexpr auto kGraceAfterCancel = 200ms;
// What is about to end gets this long, whatever the exit timeout.
constexpr auto kShortestWait = 250ms;
// Triton copies its records of all models for each unload, but unloads them all in one step.
constexpr int kMostToUnloadSingly = 64;

bool is_awaited(const Work& work) { return work.is_awaited(); }

std::chrono::seconds seconds_until(Clock::time_point deadline) {
  return std::max(std::chrono::ceil<std::chrono::seconds>(deadline - Clock::now()), 1s);
}

[[noreturn]] void time_out(const std::string& cause) {
  throw Failure(TRITONSERVER_ERROR_INTERNAL, "Exit timeout expired: " + cause);
}

}  // namespace

void ServerCore::stop(bool cancel) {
  if (is_inherited()) return;
  if (!in_callback()) return without_gil([&] { stop_and_wait(cancel); });
  std::thread([self = self_.lock(), cancel] {
    try {
      self->stop_and_wait(cancel);
    } catch (const std::exception&) {
      run_callback("stopping a Triton server", [] { throw; });
    }
  }).detach();
}

void ServerCore::stop_and_wait(bool cancel) {
  stopping_ = true;
  ++generation_;
  const bool begins_cancelling = cancel && !cancelling_.exchange(true);
  work->notify();
  for (const auto& each : work->all()) each->on_server_stopping();
  evict_pins([](const ModelId&) { return true; });
  if (begins_cancelling) {
    work->wait_until_none(Clock::now() + kGraceAfterCancel, is_awaited);
    for (const auto& each : work->all()) each->cut_short();
  }

  std::lock_guard only_stop(stop_mutex_);
  if (std::exchange(stop_finished_, true)) return;
  try {
    finish_stop();
  } catch (const Failure&) {
    for (const auto& each : work->all()) each->abandon();
    throw;
  }
}

void ServerCore::finish_stop() {
  const auto deadline = Clock::now() + settings.longest_wait();
  // Triton would miss a model that finishes loading after it has unloaded the others.
  const auto changing = changes_.wait_until_none(deadline + kShortestWait);
  if (!changing.empty()) {
    std::thread([self = self_.lock()] {
      self->changes_.wait_until_none(Clock::time_point::max());
      ignore(c::ServerStop(self->server_));
    }).detach();
    const ChangeOrder::Name& name = *changing.rbegin();
    time_out((name ? "model '" + *name + "'" : "a model") + " is still loading");
  }
  drain(deadline);
  late_deleter.begin_change(has_frontend_);
  HeldSteps steps(server_, index_);
  let_go_after_requests(steps);
  const MetricsTurn turn(this, MetricsTurn::unload);
  unloading_for_good_ = true;
  if (unload_models()) return stop_after_unloading(deadline);
  if (settings.exit_timeout) limit_tritons_wait(seconds_until(deadline));
  if (has_failed_reload_ && !has_frontend_) return stop_without_verdict(deadline);
  check(c::ServerStop(server_));
  stopped_cleanly_ = true;
}

// Once models go, the next step of an ensemble and the calls of a model to others are refused.
void ServerCore::drain(Clock::time_point deadline) {
  work->wait_until_none(Clock::now() + kShortestWait, is_awaited);
  if (!settings.exit_timeout) return;
  work->wait_until_none(deadline,
                        [this](const Work& each) { return each.is_awaited() && !cancelling_; });
}

// False if that is left to Triton's stop.
bool ServerCore::unload_models() try {
  // Only Triton knows which sequences are still open.
  const bool may_have_sequences = has_had_sequences_ || has_frontend_;
  if (has_locked_models_ || (may_have_sequences && !cancelling_)) return false;
  const std::vector<IndexRow> rows = index_.read(server_);
  const auto is_request = [](const Work& each) { return !each.served_model(); };
  const bool is_idle = !may_have_sequences && work->wait_until_none(Clock::now(), is_request);
  const auto live = std::count_if(rows.begin(), rows.end(), std::mem_fn(&IndexRow::is_live));
  if (is_idle && live > kMostToUnloadSingly && !has_failed_reload_) return false;
  return begin_to_unload(server_, index_, rows);
} catch (const Failure&) {
  return false;  // It failed to initialise, or has lost a repository.
}

void ServerCore::stop_after_unloading(Clock::time_point deadline) {
  // Through capi, only Triton knows the exit timeout.
  const bool is_our_wait = settings.exit_timeout || has_failed_reload_;
  const auto limit =
      is_our_wait ? std::max(deadline, Clock::now() + 1s) : Clock::now() + kShortestWait;
  const bool is_answered = work->wait_until_none(limit, is_awaited);
  std::set<std::string> lost;
  if (is_answered && index_.has_had_ensemble() && minor_version_ < kFirstMinorVersionToKeepSteps) {
    lost = lost_models(server_, index_, Clock::now() + kShortestWait);
  }
  for (const auto& each : work->all()) {
    if (each->served_model() && lost.count(each->served_model()->name)) each->end_without_triton();
  }
  const bool are_finalised =
      work->wait_until_none(limit, [](const Work& each) { return each.served_model(); });

  std::string models;
  const bool are_gone = look_until(limit, [&] {
    models.clear();
    for (const std::string& name : index_.live_names(server_)) {
      if (!lost.count(name)) models += " '" + name + "'";
    }
    return models.empty();
  });
  const bool is_over = is_answered && are_finalised && are_gone;
  const bool is_verdict_void = is_over && (!lost.empty() || has_failed_reload_);

  if (is_verdict_void || (is_our_wait && !is_over)) {
    limit_tritons_wait(0s);
  } else if (settings.exit_timeout) {
    limit_tritons_wait(seconds_until(deadline));
  }
  TRITONSERVER_Error* error = c::ServerStop(server_);
  stopped_cleanly_ = !error;
  if (!error) return;
  const Failure failure = Failure::take(error);
  // Triton does not vouch for it, so the server is still never deleted.
  if (is_verdict_void) return;
  if (models.empty()) throw failure;
  time_out("these models are still in use or being finalised:" + models);
}

// See guards/failed_reload.h. The server is never deleted.
void ServerCore::stop_without_verdict(Clock::time_point deadline) {
  std::thread([self = self_.lock()] { ignore(c::ServerStop(self->server_)); }).detach();
  const std::vector<ModelId> models = index_.noted();
  const auto serves = [this](const ModelId& model) { return is_loaded(server_, model); };
  const bool is_over = look_until(std::max(deadline, Clock::now() + 1s), [&] {
    return std::none_of(models.begin(), models.end(), serves) && work->all().empty();
  });
  if (!is_over) time_out("some models are still in use or being finalised");
}

void ServerCore::limit_tritons_wait(std::chrono::seconds limit) {
  if (c::ServerSetExitTimeout.is_available())
    check(c::ServerSetExitTimeout(server_, limit.count()));
}

}  // namespace tb
