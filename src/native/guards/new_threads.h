// The threads that a load has started.
#pragma once

#include <set>
#include <string>

namespace tb {

// A load returns while the thread of each model instance is still finishing its warm-up call, and
// Triton crashes if the model is destroyed before that thread is back at its queue.
class NewThreads {
 public:
  NewThreads();
  // Until each thread born since construction has been seen asleep, or for a moment at most.
  void wait_until_idle() const noexcept;

 private:
  std::set<std::string> earlier_;
};

}  // namespace tb
