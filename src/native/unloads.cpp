#include "unloads.h"

#include <chrono>
#include <thread>

#include "model_index.h"

namespace tb {
namespace {

using namespace std::chrono_literals;
using Versions = std::set<std::string>;

constexpr auto kLongestWait = 500ms;

Versions unloading(TRITONSERVER_Server* server) {
  Versions versions;
  for (const IndexRow& row : read_model_index(server)) {
    if (row.state == "UNLOADING") versions.insert(row.name + '/' + row.version);
  }
  return versions;
}

void keep_only(Versions& versions, const Versions& kept) {
  for (auto each = versions.begin(); each != versions.end();) {
    each = kept.count(*each) ? std::next(each) : versions.erase(each);
  }
}

}  // namespace

void Unloads::wait(TRITONSERVER_Server* server) noexcept {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  try {
    Versions pending = unloading(server);
    {
      std::lock_guard lock(mutex_);
      keep_only(stragglers_, pending);
      for (const std::string& version : stragglers_) pending.erase(version);
    }
    for (auto pause = 200us; !pending.empty() && std::chrono::steady_clock::now() < deadline;
         pause += pause / 4) {
      std::this_thread::sleep_for(pause);
      keep_only(pending, unloading(server));
    }
    std::lock_guard lock(mutex_);
    stragglers_.merge(pending);
  } catch (const std::exception&) {
    // A repository cannot be listed, which the load reports if it matters.
  }
}

void Unloads::forget_stragglers() {
  std::lock_guard lock(mutex_);
  stragglers_.clear();
}

}  // namespace tb
