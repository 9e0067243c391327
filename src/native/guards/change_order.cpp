#include "guards/change_order.h"

#include <chrono>
#include <thread>

namespace tb {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWaitForUnloads = 500ms;

// Empty if the server is not running or a repository cannot be listed, which the change reports.
std::vector<IndexRow> index_of(TRITONSERVER_Server* server) {
  try {
    return read_model_index(server);
  } catch (const Failure&) {
    return {};
  }
}

template <class Set>
void keep_only(Set& set, const Set& kept) {
  for (auto each = set.begin(); each != set.end();) {
    each = kept.count(*each) ? std::next(each) : set.erase(each);
  }
}

}  // namespace

void ChangeOrder::begin(TRITONSERVER_Server* server, const Name& model, bool is_by_model) {
  if (!has_had_ensemble_ && serves_ensemble(server, index_of(server))) has_had_ensemble_ = true;
  std::unique_lock lock(mutex_);
  one_ended_.wait(lock, [&] {
    if (has_had_ensemble_ && !is_by_model) return in_progress_.empty();
    return !model || !in_progress_.count(model);
  });
  in_progress_.insert(model);
}

void ChangeOrder::end(const Name& model) {
  std::lock_guard lock(mutex_);
  in_progress_.erase(in_progress_.find(model));
  one_ended_.notify_all();
}

void ChangeOrder::wait_until_none() {
  std::unique_lock lock(mutex_);
  one_ended_.wait(lock, [this] { return in_progress_.empty(); });
}

ChangeOrder::Versions ChangeOrder::unloading(const std::vector<IndexRow>& index) {
  Versions versions;
  for (const IndexRow& row : index) {
    if (row.state == "UNLOADING") versions.emplace(row.name, row.version);
  }
  return versions;
}

std::vector<IndexRow> ChangeOrder::wait_for_unloads(TRITONSERVER_Server* server) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitForUnloads;
  std::vector<IndexRow> index = index_of(server);
  Versions pending = unloading(index);
  {
    std::lock_guard lock(mutex_);
    keep_only(stragglers_, pending);
    for (const auto& version : stragglers_) pending.erase(version);
  }
  for (auto pause = 200us; !pending.empty() && std::chrono::steady_clock::now() < deadline;
       pause += pause / 4) {
    std::this_thread::sleep_for(pause);
    index = index_of(server);
    keep_only(pending, unloading(index));
  }
  std::lock_guard lock(mutex_);
  stragglers_.merge(pending);
  return index;
}

void ChangeOrder::forget_stragglers() {
  std::lock_guard lock(mutex_);
  stragglers_.clear();
}

}  // namespace tb
