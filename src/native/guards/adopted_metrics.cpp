#include "guards/adopted_metrics.h"

namespace tb {
namespace {

template <class Set>
void keep_only(Set& set, const Set& kept) {
  for (auto each = set.begin(); each != set.end();) {
    each = kept.count(*each) ? std::next(each) : set.erase(each);
  }
}

}  // namespace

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
  lock.lock();
  stragglers_.merge(pending);
  seen_ = expected;
}

}  // namespace tb
