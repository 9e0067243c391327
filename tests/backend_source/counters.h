// Named counters that the backend and the tests in its process share.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace fixture {

// Adds `amount` and returns the new value.
inline int64_t Count(const std::string& name, int64_t amount) {
  // Never destroyed: Triton's threads may still run while the process exits.
  static auto& mutex = *new std::mutex;
  static auto& counters = *new std::map<std::string, int64_t>;
  const std::lock_guard lock(mutex);
  return counters[name] += amount;
}

}  // namespace fixture
