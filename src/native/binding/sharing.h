// One C object for all the handles that were made with equal arguments.
#pragma once

#include <map>
#include <mutex>

#include "python/interpreter.h"

namespace tb {

// The live object of this key, or a new one from `make`. Each caller has a table of its own.
template <class Key, class Make>
auto shared_among_equals(const Key& key, Make&& make) {
  static std::mutex mutex;
  static auto& made = *new std::map<Key, typename decltype(make())::weak_type>;
  // The holder may be opening the library, and need the GIL for that.
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) without_gil([&lock] { lock.lock(); });
  auto shared = made[key].lock();
  if (!shared) made[key] = shared = make();
  return shared;
}

}  // namespace tb
