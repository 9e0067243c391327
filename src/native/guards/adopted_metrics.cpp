#include "guards/adopted_metrics.h"

#include <condition_variable>

#include "guards/last_steps.h"

namespace tb {
namespace {

template <class Set>
void keep_only(Set& set, const Set& kept) {
  for (auto each = set.begin(); each != set.end();) {
    each = kept.count(*each) ? std::next(each) : set.erase(each);
  }
}

struct Turns {
  std::mutex mutex;
  std::condition_variable one_ended;
  std::set<const MetricsTurn*> held;
};
Turns& turns = *new Turns;

}  // namespace

MetricsTurn::MetricsTurn(const void* server, Purpose purpose) : server_(server), purpose_(purpose) {
  const auto conflicts = [this](const MetricsTurn* other) {
    return other->server_ != server_ && other->purpose_ != purpose_;
  };
  const auto is_free = [&] {
    return std::none_of(turns.held.begin(), turns.held.end(), conflicts);
  };
  std::unique_lock lock(turns.mutex);
  if (!turns.one_ended.wait_for(lock, PendingUnloads::patience.limit, is_free)) {
    ++PendingUnloads::patience.times_run_out;
  }
  turns.held.insert(this);
}

MetricsTurn::~MetricsTurn() {
  std::lock_guard lock(turns.mutex);
  turns.held.erase(this);
  turns.one_ended.notify_all();
}

void PendingUnloads::forget_stragglers() {
  std::lock_guard lock(mutex_);
  stragglers_.clear();
}

void PendingUnloads::wait(TRITONSERVER_Server* server, ModelIndex& index) {
  const uint64_t expected = expected_;
  if (expected == seen_) return;
  const auto unloading = [&] {
    Versions versions;
    try {
      for (const IndexRow& row : index.read(server)) {
        if (row.state == "UNLOADING") versions.emplace(row.name, row.version);
      }
    } catch (const Failure&) {
      // The server is not running, or a repository cannot be listed, which the load reports.
    }
    return versions;
  };
  Versions pending = unloading();
  std::unique_lock lock(mutex_);
  keep_only(stragglers_, pending);
  for (const auto& version : stragglers_) pending.erase(version);
  lock.unlock();
  if (!pending.empty())
    patience.wait_for([&] { return keep_only(pending, unloading()), pending.empty(); });
  LastSteps::wait();
  lock.lock();
  stragglers_.merge(pending);
  seen_ = expected;
}

}  // namespace tb
