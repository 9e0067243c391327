#include "server/server_core.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include "backend/backend.h"
#include "guards/failed_reload.h"
#include "guards/new_threads.h"
#include "request/flight.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

using namespace std::chrono_literals;

// Triton looks only once a second, so a short wait for work that is about to end saves a second.
constexpr auto kDrainBeforeStop = 250ms;
constexpr std::chrono::seconds kDefaultExitTimeout = 30s;

struct Servers {
  // Held over every ServerNew and ServerDelete, which share process-wide memory pools.
  std::mutex lifecycle;
  bool is_exiting = false;  // Guarded by `lifecycle`.
  std::mutex mutex;
  std::vector<std::shared_ptr<ServerCore>> undeleted;
  std::atomic<bool> ever_started{false};
  std::atomic<unsigned> forks_at_start{0};

  bool are_inherited() const { return ever_started && forks_at_start != fork_count(); }
  std::vector<std::shared_ptr<ServerCore>> list() {
    std::lock_guard lock(mutex);
    return undeleted;
  }
};
Servers& servers = *new Servers;

[[noreturn]] void refuse_after_fork() {
  throw Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                "Triton was started before this process was forked and cannot be used in it: "
                "start it after forking, or use the 'spawn' start method");
}

}  // namespace

Pin::Pin(ServerRef server, std::shared_ptr<void> object, ModelId model)
    : server_(std::move(server)), model_(std::move(model)) {
  std::lock_guard lock(server_->mutex_);
  position_ = server_->pins_.insert(server_->pins_.end(), this);
  if (!server_->stopping_) object_ = std::move(object);
}

Pin::~Pin() {
  if (server_->is_inherited()) return;
  std::lock_guard lock(server_->mutex_);
  server_->pins_.erase(position_);
}

void Pin::let_go() {
  std::shared_ptr<void> object;
  std::lock_guard lock(server_->mutex_);
  object.swap(object_);
}

ServerCore::ServerCore(TRITONSERVER_Server* server) : server_(server) {
  ignore(c::ServerIsLive(server, &is_live_));
}

ServerRef ServerCore::start(TRITONSERVER_ServerOptions* options) {
  if (servers.are_inherited()) refuse_after_fork();
  WithoutGil released;
  std::lock_guard lifecycle(servers.lifecycle);
  if (servers.is_exiting) {
    throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the interpreter is exiting");
  }
  servers.forks_at_start = fork_count();
  servers.ever_started = true;
  TRITONSERVER_Server* server = nullptr;
  try {
    const NewThreads new_threads;
    check(c::ServerNew(&server, options));
    new_threads.wait_until_idle();
  } catch (const Failure&) {
    restore_memory_pools();
    throw;
  }
  auto core = std::make_shared<ServerCore>(server);
  core->self_ = core;
  ServerRef reference(core.get(),
                      [core](ServerCore*) mutable { std::exchange(core, {})->retire(); });
  core->references_ = reference;
  std::lock_guard lock(servers.mutex);
  servers.undeleted.push_back(core);
  return reference;
}

// A failed start destroys the pools of all servers, and the next ensemble would crash. Only
// starting a server creates them again, so start an empty one and keep it as long as the others.
void ServerCore::restore_memory_pools() {
  const auto others = servers.list();
  const auto is_stopped = [](const auto& other) { return other->stopped_cleanly_.load(); };
  if (std::all_of(others.begin(), others.end(), is_stopped)) return;
  TRITONSERVER_ServerOptions* options = nullptr;
  check(c::ServerOptionsNew(&options));
  const auto owner = own(options);
  check(c::ServerOptionsSetModelRepositoryPath(options, "/"));
  check(c::ServerOptionsSetModelControlMode(options, TRITONSERVER_MODEL_CONTROL_EXPLICIT));
  check(c::ServerOptionsSetPinnedMemoryPoolByteSize(options, 0));
  check(c::ServerOptionsSetMetrics(options, false));
  check(c::ServerOptionsSetExitOnError(options, false));
  if (c::ServerOptionsSetEnablePeerAccess.is_available()) {
    check(c::ServerOptionsSetEnablePeerAccess(options, false));
  }
  TRITONSERVER_Server* server = nullptr;
  check(c::ServerNew(&server, options));
  auto keeper = std::make_shared<ServerCore>(server);
  keeper->stop_and_wait(false);
  keeper->retired_ = true;
  std::lock_guard lock(servers.mutex);
  servers.undeleted.push_back(keeper);
}

ServerRef ServerCore::find(const TRITONSERVER_Server* server) {
  for (const auto& core : servers.list()) {
    if (core->server_ == server) return core->references_.lock();
  }
  return nullptr;
}

bool ServerCore::stop_all() {
  if (servers.are_inherited()) return false;
  WithoutGil released;
  // A start or a deletion may be under way on another thread.
  std::unique_lock lifecycle(servers.lifecycle);
  servers.is_exiting = true;
  const auto cores = servers.list();
  lifecycle.unlock();
  std::vector<std::thread> stoppers;
  for (const auto& core : cores) {
    stoppers.emplace_back([core] {
      try {
        core->stop_and_wait(true);
      } catch (const std::exception&) {
        // Reported through stopped_cleanly_.
      }
    });
  }
  for (std::thread& stopper : stoppers) stopper.join();
  return std::all_of(cores.begin(), cores.end(),
                     [](const auto& core) { return core->stopped_cleanly_.load(); });
}

// Triton's static destructors read freed memory unless the last server has been deleted.
bool ServerCore::delete_all() noexcept {
  std::lock_guard lifecycle(servers.lifecycle);
  for (const auto& core : servers.list()) {
    if (core->kept_forever_) return false;
    ignore(c::ServerDelete(core->server_));
  }
  return true;
}

TRITONSERVER_Server* ServerCore::get() const {
  if (is_inherited()) refuse_after_fork();
  return server_;
}

void ServerCore::keep_forever() { kept_forever_ = references_.lock(); }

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
  if (cancel) cancelling_ = true;
  for (const auto& flight : Flight::all_of(this)) flight->on_server_stopping();
  evict_pins([](const ModelId&) { return true; });
  if (cancel) backend::end_open_requests(server_);

  std::lock_guard only_stop(stop_mutex_);
  if (std::exchange(stop_finished_, true)) return;
  // Triton would miss a model that finishes loading after it has unloaded the others.
  changes_.wait_until_none();
  drain();
  bool is_empty = false;
  if (changes_.has_failed_reload && c::ServerSetExitTimeout.is_available()) {
    const unsigned limit = drain_seconds_;
    is_empty =
        unload_all_models(server_, limit ? std::chrono::seconds(limit) : kDefaultExitTimeout);
    // The second is for replaced versions, which the index does not show.
    check(c::ServerSetExitTimeout(server_, 1));
  }
  if (TRITONSERVER_Error* error = c::ServerStop(server_)) {
    for (const auto& flight : Flight::all_of(this)) flight->abandon();
    // Triton does not vouch for it, so the server is still never deleted.
    if (is_empty) return ignore(error);
    throw Failure::take(error);
  }
  stopped_cleanly_ = true;
}

// Once Triton stops, it refuses the next step of an ensemble and the calls of a model to others.
void ServerCore::drain() {
  using std::chrono::seconds;
  const auto start = std::chrono::steady_clock::now();
  const auto waited = [start] { return std::chrono::steady_clock::now() - start; };
  const seconds limit(drain_seconds_);
  while (!Flight::all_of(this).empty()) {
    const bool is_early = waited() < kDrainBeforeStop;
    if (!is_early && (cancelling_ || waited() >= limit)) break;
    std::this_thread::sleep_for(is_early ? 2ms : 20ms);
  }
  const seconds spent = std::chrono::floor<seconds>(waited());
  if (spent > 0s && limit > 0s && c::ServerSetExitTimeout.is_available()) {
    check(c::ServerSetExitTimeout(server_, std::max(limit - spent, 1s).count()));
  }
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
    if (const std::unique_lock lifecycle(servers.lifecycle, std::try_to_lock); lifecycle) {
      return delete_retired();
    }
    // Another server's start can take minutes.
    std::thread([] {
      std::lock_guard lifecycle(servers.lifecycle);
      delete_retired();
    }).detach();
  };
  // Triton's own threads must not wait for it. Those that hold the GIL are inside a callback.
  if (holds_gil() && !in_callback()) {
    without_gil(finish);
  } else {
    std::thread(finish).detach();
  }
}

// Deleting any server destroys the pools of all, so the last one to stop deletes the others.
void ServerCore::delete_retired() {
  // A deletion on another thread could meet Triton's static destructors: see delete_all().
  if (servers.is_exiting) return;
  const auto cores = servers.list();
  for (const auto& core : cores) {
    if (!core->stopped_cleanly_) return;
  }
  for (const auto& core : cores) {
    if (!core->retired_) continue;
    {
      std::lock_guard lock(servers.mutex);
      auto& all = servers.undeleted;
      all.erase(std::find(all.begin(), all.end(), core));
    }
    HandleTraits<TRITONSERVER_Server>::destroy(core->server_);
  }
}

template <class Predicate>
void ServerCore::evict_pins(Predicate&& predicate) {
  // Deleted after the lock is released, since that can run callbacks.
  std::vector<std::shared_ptr<void>> evicted;
  std::lock_guard lock(mutex_);
  for (Pin* pin : pins_) {
    if (pin->object_ && predicate(pin->model_)) evicted.push_back(std::move(pin->object_));
  }
}

void ServerCore::catch_up_since(uint64_t generation) {
  if (generation != generation_) without_gil([this] { release_unloaded_models(); });
}

void ServerCore::release_unloaded_models() {
  std::map<std::pair<std::string, int64_t>, bool> readiness;
  const auto is_ready = [&](const ModelId& model) {
    const auto [entry, is_new] = readiness.try_emplace({model.name, model.version}, false);
    if (is_new && !model.name.empty()) {
      ignore(c::ServerModelIsReady(server_, model.name.c_str(), model.version, &entry->second));
    }
    return entry->second;
  };
  for (const auto& flight : Flight::all_of(this)) {
    const ModelId* model = flight->pinning_model();
    if (model && !is_ready(*model)) flight->stop_pinning();
  }
  // Triton is asked outside the lock: it can call into a backend, and that into Python.
  std::vector<ModelId> pinned;
  evict_pins([&](const ModelId& model) { return pinned.push_back(model), false; });
  for (const ModelId& model : pinned) is_ready(model);
  evict_pins([&](const ModelId& model) {
    const auto entry = readiness.find({model.name, model.version});
    return entry != readiness.end() && !entry->second;
  });
}

}  // namespace tb
