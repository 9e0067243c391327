#include "guards/cache_keys.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace tb::cache_keys {
namespace {

using Clock = std::chrono::steady_clock;

// Triton inserts nothing for a request that it rejects, and we see only our own requests end.
constexpr std::chrono::hours kLongestRequest{1};

struct Awaited {
  std::optional<std::string> completed;
  size_t requesters = 0, others = 0;
  Clock::time_point last_miss{};
};

struct State {
  std::mutex mutex;
  std::unordered_map<std::string, Awaited> awaited;
  Clock::time_point last_sweep = Clock::now();
  // Ensembles in flight with cached steps. One that is doubtful keeps all steps from the cache.
  size_t trusted = 0, doubtful = 0;
};
State& state = *new State;
std::atomic<uint64_t> epoch{0};

thread_local Requester* submitting = nullptr;

size_t& count_of(Steps steps, uint64_t began_in) {
  return steps == Steps::kToldByBytes && began_in == epoch ? state.trusted : state.doubtful;
}

void sweep(Clock::time_point now) {
  if (now - state.last_sweep < kLongestRequest) return;
  state.last_sweep = now;
  for (auto each = state.awaited.begin(); each != state.awaited.end();) {
    const bool is_lost = !each->second.requesters && now - each->second.last_miss > kLongestRequest;
    each = is_lost ? state.awaited.erase(each) : std::next(each);
  }
}

}  // namespace

bool look_up(const std::string& key, const std::function<bool(const std::string&)>& find) {
  Requester* requester = std::exchange(submitting, nullptr);
  std::optional<std::string> completed;
  if (requester) {
    const size_t digest = (*requester->digest_)();
    completed = key + '/' + std::to_string(requester->epoch_) + '/' + std::to_string(digest);
  } else if (std::lock_guard lock(state.mutex); !state.doubtful) {
    completed = key + '/' + std::to_string(epoch);
  }
  if (completed && find(*completed)) return true;

  const Clock::time_point now = Clock::now();
  std::lock_guard lock(state.mutex);
  sweep(now);
  Awaited& awaited = state.awaited.try_emplace(key, Awaited{completed}).first->second;
  if (awaited.completed != completed) awaited.completed.reset();
  awaited.last_miss = now;
  if (requester) requester->missed_ = key;
  ++(requester ? awaited.requesters : awaited.others);
  return false;
}

std::optional<std::string> for_insert(const std::string& key) {
  std::lock_guard lock(state.mutex);
  const auto found = state.awaited.find(key);
  if (found == state.awaited.end()) return std::nullopt;
  Awaited& awaited = found->second;
  std::optional<std::string> completed = awaited.completed;
  if (!awaited.requesters && --awaited.others == 0) state.awaited.erase(found);
  return completed;
}

void forget_answers() {
  std::lock_guard lock(state.mutex);
  ++epoch;
  // They may still run the steps that were replaced.
  state.doubtful += std::exchange(state.trusted, 0);
}

Requester::Requester(Steps steps) : steps_(steps), epoch_(epoch) {
  if (steps_ == Steps::kUncached) return;
  std::lock_guard lock(state.mutex);
  ++count_of(steps_, epoch_);
}

Requester::~Requester() { finish(); }

void Requester::run(const std::function<void()>& submit, const std::function<size_t()>& digest) {
  struct Restore {
    ~Restore() { submitting = outer; }
    Requester* outer;
  } restore{std::exchange(submitting, this)};
  digest_ = &digest;
  submit();
}

void Requester::finish() {
  if (steps_ == Steps::kUncached && !missed_) return;
  std::lock_guard lock(state.mutex);
  if (steps_ != Steps::kUncached) --count_of(std::exchange(steps_, Steps::kUncached), epoch_);
  if (!missed_) return;
  const auto found = state.awaited.find(*std::exchange(missed_, std::nullopt));
  if (--found->second.requesters == 0 && !found->second.others) state.awaited.erase(found);
}

}  // namespace tb::cache_keys
