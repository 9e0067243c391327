// What is under way on a server, and has a say when it stops.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>

#include "guards/support/patience.h"
#include "guards/support/queries.h"

namespace tb {

// A request, or an instance of one of our models. Its functions are called without the GIL.
class Work {
 public:
  virtual ~Work() = default;

  // Whether a stop should wait for it before models are unloaded.
  virtual bool is_awaited() const { return false; }
  virtual void on_server_stopping() {}
  // A cancelling stop has given it a moment to end in its own way.
  virtual void cut_short() {}
  // The server gave up waiting.
  virtual void abandon() {}

  // The model that it is a request to, if any.
  virtual std::string_view called_model() const { return {}; }

  // The model that it keeps loaded without need, if any.
  virtual const ModelId* pinning_model() const { return nullptr; }
  virtual void stop_pinning() {}

  // The model that it is an instance of, if any.
  virtual const ModelId* served_model() const { return nullptr; }
  virtual bool is_ready() { return true; }
  // Triton may never finalise it. Returns at once.
  virtual void end_without_triton() {}
};

// Owns its entries.
class WorkList {
 public:
  using Entries = std::list<std::shared_ptr<Work>>;
  using Ticket = Entries::iterator;

  Ticket add(std::shared_ptr<Work> work) {
    std::lock_guard lock(mutex_);
    return entries_.insert(entries_.end(), std::move(work));
  }

  void remove(Ticket ticket) {
    Entries removed;  // Destroyed after the lock is released.
    std::lock_guard lock(mutex_);
    removed.splice(removed.end(), entries_, ticket);
    changed_.notify_all();
  }

  // For a change that a waiter's condition depends on.
  void notify() {
    std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  std::vector<std::shared_ptr<Work>> all() {
    std::lock_guard lock(mutex_);
    return {entries_.begin(), entries_.end()};
  }

  // False if some entry still satisfied `matters` at the deadline.
  template <class Predicate>
  bool wait_until_none(Clock::time_point deadline, Predicate&& matters) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [&] {
      return std::none_of(entries_.begin(), entries_.end(),
                          [&](const auto& work) { return matters(*work); });
    });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Entries entries_;
};

}  // namespace tb
