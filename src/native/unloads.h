// Keeps a load away from the end of an unload.
//
// Triton destroys a model on a thread of its own. A model of the same name and version that is
// created at that moment adopts its metrics, which are then freed, and corrupts the heap.
#pragma once

#include <mutex>
#include <set>

#include "errors.h"

namespace tb {

class Unloads {
 public:
  // Until the versions that are being unloaded are gone. One that requests keep loaded gets only a
  // moment, once: while it lives its metrics are shared safely. Call it without the GIL.
  void wait(TRITONSERVER_Server* server) noexcept;
  // A version that was given up on may be about to be unloaded anew.
  void forget_stragglers();

 private:
  std::mutex mutex_;
  std::set<std::string> stragglers_;
};

}  // namespace tb
