// Gathers requests for a worker, since waking another process costs more than a small request.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "tritonbackend_symbols.h"

namespace tb::backend {

// Triton hands over the next request only once the last call has returned. So while gathering is
// allowed, a call only notes its request, and a thread of ours runs all that have piled up.
class Backlog {
 public:
  // Tells whether the next requests may be gathered. Those that were are each a batch of their own.
  using Run = std::function<bool(TRITONBACKEND_Request**, uint32_t count, bool were_gathered)>;

  explicit Backlog(Run run) : run_(std::move(run)) {}

  // These are called without the GIL. Requests run in their order, and never two calls at once.
  void execute(TRITONBACKEND_Request** requests, uint32_t count) noexcept;
  // Until the worker has answered, requests stay in Triton's queue, where they wake no thread.
  void resume() noexcept;
  // Waits for what was gathered, and gathers no more.
  void close() noexcept;

 private:
  bool has_thread() noexcept;
  void serve() noexcept;

  const Run run_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<TRITONBACKEND_Request*> waiting_;
  std::thread thread_;
  bool may_gather_ = false, is_running_ = false, is_paused_ = false, is_closed_ = false;
};

}  // namespace tb::backend
