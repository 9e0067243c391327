// Calls a function at a given time, on a thread that exists only while there are some to call.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

namespace tb::deadlines {

using Key = std::pair<std::chrono::steady_clock::time_point, uint64_t>;

// `action` must not block, and is called without the GIL.
Key add(uint64_t microseconds, std::function<void()> action);
// Its action may be running.
void remove(const Key& key);

}  // namespace tb::deadlines
