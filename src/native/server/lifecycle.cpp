// Starting and deleting servers, which share state across the process.
#include <cstdio>

#include "guards/last_steps.h"
#include "guards/shared_pools.h"
#include "server/server_core.h"

namespace tb {
namespace {

using namespace std::chrono_literals;

struct Servers {
  // Held over every ServerNew and ServerDelete, which share process-wide memory pools.
  std::mutex lifecycle;
  std::atomic<bool> is_exiting{false};
  std::atomic<bool> has_failed_at_exit{false};
  std::atomic<bool> ever_started{false};
  std::atomic<unsigned> forks_at_start{0};
  std::mutex mutex;
  std::vector<std::shared_ptr<ServerCore>> undeleted;
  std::shared_ptr<ServerCore> starting;

  bool are_inherited() const { return ever_started && forks_at_start != fork_count(); }
  std::vector<std::shared_ptr<ServerCore>> list() {
    std::lock_guard lock(mutex);
    return undeleted;
  }
  void set_starting(std::shared_ptr<ServerCore> core, std::shared_ptr<ServerCore> started = {}) {
    std::lock_guard lock(mutex);
    starting = std::move(core);
    if (started) undeleted.push_back(std::move(started));
  }
  Clock::duration patience_with_start() {
    std::lock_guard lock(mutex);
    return (starting ? starting->settings : ServerSettings()).longest_wait() + 1s;
  }
};
Servers& servers = *new Servers;

// With the GIL. False if the deadline or a signal's exception came first.
template <class Condition>
bool wait_at_exit(Clock::time_point deadline, Condition&& condition) {
  while (!without_gil([&] { return look_until(Clock::now() + 50ms, condition); })) {
    if (PyErr_CheckSignals() != 0) return PyErr_Clear(), false;
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

}  // namespace

void ServerCore::refuse_after_fork() {
  throw Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                "Triton was started before this process was forked and cannot be used in it: "
                "start it after forking, or use the 'spawn' start method");
}

ServerRef ServerCore::start(TRITONSERVER_ServerOptions* options, ServerSettings settings) {
  if (servers.are_inherited()) refuse_after_fork();
  WithoutGil released;
  std::lock_guard lifecycle(servers.lifecycle);
  if (servers.is_exiting) {
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the interpreter is exiting");
  }
  delete_retired();
  servers.forks_at_start = fork_count();
  servers.ever_started = true;
  auto core = std::make_shared<ServerCore>(settings);
  core->self_ = core;
  servers.set_starting(core);
  try {
    const MetricsTurn turn(core.get(), MetricsTurn::load);
    await_unloads_of_all();
    const ThreadName inherited(ThreadName::kTritonsOwn);
    check(c::ServerNew(&core->server_, options));
    LastSteps::wait();
  } catch (const Failure&) {
    servers.set_starting(nullptr);
    restore_memory_pools();
    throw;
  }
  try {
    check(c::ServerIsLive(core->server_, &core->is_live_));
    core->minor_version_ = minor_version(core->server_);
    core->index_.note_all(core->server_);
  } catch (const Failure&) {
    // It failed to initialise, and says so to whoever uses it.
  }
  core->unloads_.expect();
  ServerRef reference(core.get(),
                      [core](ServerCore*) mutable { std::exchange(core, {})->retire(); });
  core->references_ = reference;
  servers.set_starting(nullptr, core);
  return reference;
}

// None is deleted meanwhile, since the caller's own server has not stopped.
void ServerCore::await_unloads_of_all() {
  for (const auto& core : servers.list()) {
    if (!core->unloading_for_good_) core->unloads_.wait(core->server_, core->index_);
  }
}

void ServerCore::restore_memory_pools() {
  const auto others = servers.list();
  const auto is_stopped = [](const auto& other) { return other->stopped_cleanly_.load(); };
  if (std::all_of(others.begin(), others.end(), is_stopped)) return;
  auto keeper = std::make_shared<ServerCore>(ServerSettings());
  keeper->server_ = start_pool_keeper();
  keeper->unloading_for_good_ = true;
  keeper->stop_finished_ = keeper->stopped_cleanly_ = keeper->retired_ = true;
  servers.set_starting(nullptr, keeper);
}

ServerRef ServerCore::find(const TRITONSERVER_Server* server) {
  for (const auto& core : servers.list()) {
    if (core->server_ == server && !core->unloading_for_good_) return core->references_.lock();
  }
  return nullptr;
}

std::shared_ptr<WorkList> ServerCore::work_of(const TRITONSERVER_Server* server) {
  std::lock_guard lock(servers.mutex);
  for (const auto& core : servers.undeleted) {
    if (core->server_ == server) return core->work;
  }
  return servers.starting ? servers.starting->work : std::make_shared<WorkList>();
}

std::optional<std::chrono::seconds> ServerCore::stop_timeout(const TRITONSERVER_Server* server) {
  std::lock_guard lock(servers.mutex);
  for (const auto& core : servers.undeleted) {
    if (core->server_ != server) continue;
    return core->is_stopping() ? std::optional(core->settings.longest_wait()) : std::nullopt;
  }
  if (!servers.is_exiting || !servers.starting) return std::nullopt;
  return servers.starting->settings.longest_wait();
}

void ServerCore::keep_forever() {
  kept_forever_ = references_.lock();
  has_frontend_ = true;
}

bool ServerCore::stop_all() {
  if (servers.are_inherited()) return false;
  servers.is_exiting = true;
  // A start or a deletion may be under way on another thread.
  const bool is_settled = wait_at_exit(Clock::now() + servers.patience_with_start(), [] {
    return std::unique_lock(servers.lifecycle, std::try_to_lock).owns_lock();
  });
  const auto cores = servers.list();
  const auto unfinished = std::make_shared<std::atomic<size_t>>(cores.size());
  for (const auto& core : cores) {
    std::thread([core, unfinished] {
      try {
        core->stop_and_wait(true);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "tritonbind: a server did not stop at exit: %s\n", error.what());
        servers.has_failed_at_exit = true;
      }
      --*unfinished;
    }).detach();
  }
  return wait_at_exit(Clock::time_point::max(), [&] { return *unfinished == 0; }) && is_settled &&
         std::all_of(cores.begin(), cores.end(),
                     [](const auto& core) { return core->stopped_cleanly_.load(); });
}

bool ServerCore::has_failed_at_exit() { return servers.has_failed_at_exit; }

// Triton's static destructors read freed memory unless the last server has been deleted.
bool ServerCore::delete_all() noexcept {
  std::lock_guard lifecycle(servers.lifecycle);
  const auto cores = servers.list();
  if (!cores.empty()) LastSteps::wait();
  for (const auto& core : cores) {
    if (core->has_frontend_) return false;
    ignore(c::ServerDelete(core->server_));
  }
  return true;
}

void ServerCore::retire() {
  if (is_inherited()) return;
  const auto finish = [self = self_.lock()] {
    try {
      self->stop_and_wait(true);
    } catch (const std::exception&) {
      // Its models live on, so delete_retired() leaves it alone.
    }
    self->retired_ = true;
    delete_retired_soon();
  };
  // Triton's own threads must not wait for it. Those that hold the GIL are inside a callback.
  if (holds_gil() && !in_callback()) {
    without_gil(finish);
  } else {
    std::thread(finish).detach();
  }
}

void ServerCore::delete_retired_soon() {
  if (const std::unique_lock lifecycle(servers.lifecycle, std::try_to_lock); lifecycle) {
    return delete_retired();
  }
  // Another server's start can take minutes.
  std::thread([] {
    std::lock_guard lifecycle(servers.lifecycle);
    delete_retired();
  }).detach();
}

// Deleting any server destroys the pools of all, so the last one to stop deletes the others.
void ServerCore::delete_retired() {
  // A deletion on another thread could meet Triton's static destructors: see delete_all().
  if (servers.is_exiting) return;
  auto cores = servers.list();
  for (const auto& core : cores) {
    if (!core->stopped_cleanly_) return;
  }
  const auto is_kept = [](const auto& core) { return !core->retired_; };
  cores.erase(std::remove_if(cores.begin(), cores.end(), is_kept), cores.end());
  if (!cores.empty()) LastSteps::wait();
  for (const auto& core : cores) {
    {
      std::lock_guard lock(servers.mutex);
      auto& all = servers.undeleted;
      all.erase(std::find(all.begin(), all.end(), core));
    }
    HandleTraits<TRITONSERVER_Server>::destroy(core->server_);
  }
}

}  // namespace tb
