#include "guards/blocking_submit.h"

#include <deque>
#include <map>
#include <mutex>
#include <thread>

namespace tb {
namespace {

// A lane has a thread for as long as it exists.
using Lanes = std::map<std::pair<const void*, std::string>, std::deque<std::function<void()>>>;
Lanes& lanes = *new Lanes;
std::mutex& mutex = *new std::mutex;

void run_until_empty(Lanes::iterator lane) {
  std::unique_lock lock(mutex);
  for (auto& waiting = lane->second; !waiting.empty(); lock.lock()) {
    const std::function<void()> submit = std::move(waiting.front());
    waiting.pop_front();
    lock.unlock();
    submit();
  }
  lanes.erase(lane);
}

}  // namespace

void submit_in_turn(const void* server, const std::string& model, std::function<void()> submit) {
  std::lock_guard lock(mutex);
  const auto [lane, is_new] = lanes.try_emplace({server, model});
  try {
    if (is_new) std::thread(run_until_empty, lane).detach();
  } catch (const std::exception&) {
    lanes.erase(lane);
    throw;
  }
  lane->second.push_back(std::move(submit));
}

}  // namespace tb
