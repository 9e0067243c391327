#include "guards/parallel_steps.h"

#include <unordered_map>
#include <utility>

namespace tb {
namespace {

struct Runs {
  std::mutex mutex;
  std::unordered_map<int64_t, std::weak_ptr<EnsembleRun>> by_key;
  int64_t last_key = 0;
};
Runs& runs = *new Runs;

}  // namespace

std::shared_ptr<EnsembleRun> EnsembleRun::begin(uint64_t timeout,
                                                std::function<void(Failure)> on_failure) {
  std::unique_lock lock(runs.mutex);
  const int64_t key = ++runs.last_key;
  std::weak_ptr<EnsembleRun>& entry = runs.by_key[key];
  auto run = std::make_shared<EnsembleRun>(key, timeout, std::move(on_failure));
  entry = run;
  return run;
}

std::shared_ptr<EnsembleRun> EnsembleRun::find(int64_t key) {
  std::lock_guard lock(runs.mutex);
  const auto found = runs.by_key.find(key);
  return found == runs.by_key.end() ? nullptr : found->second.lock();
}

EnsembleRun::~EnsembleRun() {
  std::lock_guard lock(runs.mutex);
  runs.by_key.erase(key);
}

void EnsembleRun::fail(Failure failure) {
  if (!has_failed_.exchange(true)) on_failure_(std::move(failure));
}

void EnsembleRun::keep_inputs(std::shared_ptr<void> inputs) {
  std::lock_guard lock(mutex_);
  inputs_ = std::move(inputs);
}

void EnsembleRun::drop_inputs() {
  has_failed_ = true;
  decltype(inputs_) dropped;  // Destroyed after the lock is released.
  std::lock_guard lock(mutex_);
  dropped.swap(inputs_);
}

std::optional<std::shared_ptr<void>> EnsembleRun::hold_inputs() {
  std::lock_guard lock(mutex_);
  return inputs_;
}

}  // namespace tb
