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
constexpr auto kTritonsSleep = 1200ms;
// Triton copies its records of all models for each unload, but unloads them all in one step.
constexpr size_t kMostToUnloadSingly = 64;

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

  std::optional<std::vector<IndexRow>> rows;
  try {
    rows = index_.read(server_);
    const auto is_spent = std::not_fn(&IndexRow::is_live);
    rows->erase(std::remove_if(rows->begin(), rows->end(), is_spent), rows->end());
  } catch (const Failure&) {
    // It failed to initialise, or has lost a repository. Triton can still stop it.
  }
  if (rows && unload_models(*rows)) return stop_after_unloading(deadline);
  if (settings.exit_timeout) limit_tritons_wait(seconds_until(deadline));
  watch_stop(rows);
}

// Once models go, the next step of an ensemble and the calls of a model to others are refused.
void ServerCore::drain(Clock::time_point deadline) {
  work->wait_until_none(Clock::now() + kShortestWait, is_awaited);
  if (!settings.exit_timeout) return;
  work->wait_until_none(deadline,
                        [this](const Work& each) { return each.is_awaited() && !cancelling_; });
}

bool ServerCore::unload_models(const std::vector<IndexRow>& rows) {
  // Only Triton knows which sequences are still open.
  const bool may_have_sequences = has_had_sequences_ || has_frontend_;
  if (has_locked_models_ || (may_have_sequences && !cancelling_)) return false;
  const auto is_request = [](const Work& each) { return !each.served_model(); };
  const bool is_idle = !may_have_sequences && work->wait_until_none(Clock::now(), is_request);
  if (is_idle && rows.size() > kMostToUnloadSingly) return false;
  return begin_to_unload(server_, index_, rows);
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

void ServerCore::watch_stop(const std::optional<std::vector<IndexRow>>& rows) {
  // We cannot see a frontend's requests, nor who will destroy a model that is already unloading.
  bool is_watchable = rows && !has_frontend_;
  std::vector<ModelId> models;
  for (const IndexRow& row : rows.value_or(std::vector<IndexRow>())) {
    models.push_back({row.name, row.version});
    is_watchable &= row.state == "READY";
  }
  const auto is_request = [](const Work& each) { return !each.served_model(); };
  is_watchable &= work->wait_until_none(Clock::now() + kShortestWait, is_request);
  is_watchable &= look_until(Clock::now() + kShortestWait, std::not_fn(has_late_deletions));

  const WatchedStop stop(server_, [self = self_.lock()] {
    self->stopped_cleanly_ = true;
    delete_retired_soon();
  });
  const auto has_verdict = [&] { return stop.verdict.wait_for(0s) == std::future_status::ready; };
  const auto is_empty = [&] {
    return work->wait_until_none(Clock::now(), [](const Work&) { return true; }) &&
           stop.has_destroyed(models);
  };
  if (is_watchable)
    look_until(Clock::time_point::max(), [&] { return has_verdict() || is_empty(); });
  if (!is_watchable || has_verdict()) return stop.verdict.get();
  std::lock_guard lock(mutex_);
  verdict_ = stop.verdict;
  verdict_due_ = Clock::now() + kTritonsSleep;
}

void ServerCore::limit_tritons_wait(std::chrono::seconds limit) {
  if (c::ServerSetExitTimeout.is_available())
    check(c::ServerSetExitTimeout(server_, limit.count()));
}

void ServerCore::await_verdict() {
  std::unique_lock lock(mutex_);
  const auto [verdict, due] = std::pair(verdict_, verdict_due_);
  lock.unlock();
  if (verdict.valid()) verdict.wait_until(due);
}

}  // namespace tb
