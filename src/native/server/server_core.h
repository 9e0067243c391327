// The life of a server: starting, stopping, deleting, and what must let go of models meanwhile.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "binding/handle.h"
#include "guards/change_order.h"

namespace tb {

class ServerCore;

// Dropping the last one stops and deletes the server.
using ServerRef = std::shared_ptr<ServerCore>;

struct ModelId {
  std::string name;
  int64_t version = -1;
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
  static ServerRef start(TRITONSERVER_ServerOptions* options);
  // Null unless the server was started here and is still referenced.
  static ServerRef find(const TRITONSERVER_Server* server);
  // False if some of Triton's threads may still be running.
  static bool stop_all();
  // After a stop_all() that succeeded, once Python is gone. False if a server has to stay.
  static bool delete_all() noexcept;

  explicit ServerCore(TRITONSERVER_Server* server);

  // Throws in a forked child.
  TRITONSERVER_Server* get() const;
  bool is_inherited() const { return forks_ != fork_count(); }
  bool is_stopping() const { return stopping_; }
  bool is_cancelling() const { return cancelling_; }
  // Changes whenever the set of loaded models may have.
  uint64_t generation() const { return generation_; }
  // For whoever pinned a model that it looked up at `generation`: an unload may have missed it.
  void catch_up_since(uint64_t generation);

  // Later calls wait for the first. From a callback it only starts the stop.
  void stop(bool cancel);
  // Lets a stop spend its exit timeout, which is `seconds`, on work in flight before Triton is
  // told.
  void drain_for(unsigned seconds) { drain_seconds_ = seconds; }
  // The server is then stopped only on request or at exit, and never deleted.
  void keep_forever();

 private:
  friend class ModelChange;
  friend class Pin;
  static void delete_retired();  // Needs the lifecycle lock.
  static void restore_memory_pools();

  template <class Predicate>
  void evict_pins(Predicate&& predicate);
  void release_unloaded_models();
  void stop_and_wait(bool cancel);
  void drain();
  void retire();

  TRITONSERVER_Server* const server_;
  const unsigned forks_ = fork_count();
  bool is_live_ = false;
  std::weak_ptr<ServerCore> self_;
  std::weak_ptr<ServerCore> references_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> cancelling_{false};
  std::atomic<bool> stopped_cleanly_{false};
  std::atomic<bool> retired_{false};
  std::atomic<uint64_t> generation_{0};
  std::atomic<unsigned> drain_seconds_{0};
  ServerRef kept_forever_;
  ChangeOrder changes_;

  std::mutex stop_mutex_;
  bool stop_finished_ = false;

  std::mutex mutex_;
  std::list<Pin*> pins_;
};

}  // namespace tb
