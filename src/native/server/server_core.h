// One C server, and what must let go of its models. Its life is in lifecycle.cpp and stop.cpp.
#pragma once

#include "binding/handle.h"
#include "guards/adopted_metrics.h"
#include "guards/change_order.h"
#include "guards/held_steps.h"
#include "guards/late_deleter.h"
#include "guards/readiness_gate.h"
#include "server/work.h"

namespace tb {

class ServerCore;

// Dropping the last one stops and deletes the server.
using ServerRef = std::shared_ptr<ServerCore>;

// What C options cannot be asked. A server made through capi has none of it.
struct ServerSettings {
  // With it, a stop spends this time on work in flight before Triton is told.
  std::optional<std::chrono::seconds> exit_timeout;
  std::optional<bool> has_strict_readiness;
  // The core is in explicit mode only for the package's own loads; users asked for another mode.
  bool is_fixed = false;

  std::chrono::seconds longest_wait() const {
    return exit_timeout.value_or(std::chrono::seconds(30));
  }
};

// Holds an idle C request or response. Those keep their model loaded, so the server takes them
// away when it stops or the model goes.
class Pin {
 public:
  // With no model, the object is taken away on every load and unload.
  Pin(ServerRef server, std::shared_ptr<void> object, ModelId model = {});
  ~Pin();
  Pin(const Pin&) = delete;

  void let_go();

 private:
  friend class ServerCore;
  ServerRef server_;
  std::shared_ptr<void> object_;
  ModelId model_;
  std::list<Pin*>::iterator position_;
};

class ServerCore {
 public:
  static ServerRef start(TRITONSERVER_ServerOptions* options, ServerSettings settings = {});
  // Null unless the server was started here, is still referenced, and is not unloading for good.
  static ServerRef find(const TRITONSERVER_Server* server);
  // Also of a server that is still starting. One that others started gets a list of no effect.
  static std::shared_ptr<WorkList> work_of(const TRITONSERVER_Server* server);
  // How long its stop may take, once that has begun. One that is starting stops only at exit.
  static std::optional<std::chrono::seconds> stop_timeout(const TRITONSERVER_Server* server);
  // With the GIL. False if some of Triton's threads may still be running.
  static bool stop_all();
  // Whether a stop that stop_all() began gave up, so that a model may have lost its work.
  static bool has_failed_at_exit();
  // After a stop_all() that succeeded, once Python is gone. False if a server has to stay.
  static bool delete_all() noexcept;

  explicit ServerCore(ServerSettings settings) : settings(settings) {}

  // Throws in a forked child.
  TRITONSERVER_Server* get() const;
  bool is_inherited() const { return forks_ != fork_count(); }
  bool is_stopping() const { return stopping_; }
  bool is_cancelling() const { return cancelling_; }
  // Changes whenever the set of loaded models may have.
  uint64_t generation() const { return generation_; }
  // For whoever pinned a model that it looked up at `generation`: an unload may have missed it.
  void catch_up_since(uint64_t generation);

  // These are called without the GIL. On any core, the instances of our models have a say, once.
  std::vector<IndexRow> model_index() { return index_.read(get()); }
  bool is_ready();
  bool is_ready(const ModelId& model);

  // Later calls wait for the first. From a callback it only starts the stop.
  void stop(bool cancel);
  // A stop that does not cancel then leaves it to Triton to wait for open sequences.
  void note_sequence() { has_had_sequences_ = true; }
  // For that of an ensemble's step, which Triton only logs: see guards/failed_reload.h.
  void note_failed_reload() { has_failed_reload_ = true; }
  // The server is then stopped only on request or at exit, and never deleted.
  void keep_forever();

  const ServerSettings settings;
  const std::shared_ptr<WorkList> work = std::make_shared<WorkList>();
  LateDeleter late_deleter;

 private:
  friend class ModelChange;
  friend class Pin;
  [[noreturn]] static void refuse_after_fork();
  static void delete_retired();  // Needs the lifecycle lock.
  static void delete_retired_soon();
  static void restore_memory_pools();
  static void await_unloads_of_all();
  void retire();

  void evict_pins(const std::function<bool(const ModelId&)>& predicate);
  void release_unloaded_models();
  void let_go_after_requests(HeldSteps& steps);
  bool asks_instances() const { return minor_version_ >= ReadinessGate::kFirstMinorVersion; }
  bool loaded_models_answer();
  bool instances_are_ready(const ModelId* only_model);

  void stop_and_wait(bool cancel);
  void finish_stop();
  void drain(Clock::time_point deadline);
  bool unload_models();
  void stop_after_unloading(Clock::time_point deadline);
  void stop_without_verdict(Clock::time_point deadline);
  void limit_tritons_wait(std::chrono::seconds limit);

  TRITONSERVER_Server* server_ = nullptr;
  const unsigned forks_ = fork_count();
  bool is_live_ = false;
  int minor_version_ = 0;
  std::weak_ptr<ServerCore> self_;
  std::weak_ptr<ServerCore> references_;
  ServerRef kept_forever_;
  std::atomic<bool> has_frontend_{false};
  std::atomic<bool> has_had_sequences_{false};
  std::atomic<uint64_t> generation_{0};

  ModelIndex index_;
  ChangeOrder changes_;
  PendingUnloads unloads_;
  ReadinessGate readiness_;
  // Set when a load ends in a C++ exception, which leaves its model locked inside Triton.
  std::atomic<bool> has_locked_models_{false};
  std::atomic<bool> has_failed_reload_{false};

  std::atomic<bool> stopping_{false};
  std::atomic<bool> cancelling_{false};
  std::atomic<bool> unloading_for_good_{false};
  std::atomic<bool> stopped_cleanly_{false};  // Triton has said so, and it may be deleted.
  std::atomic<bool> retired_{false};
  std::mutex stop_mutex_;
  bool stop_finished_ = false;

  std::mutex pins_mutex_;
  std::list<Pin*> pins_;
};

}  // namespace tb
