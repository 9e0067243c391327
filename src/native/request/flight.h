// One submission of one C request. Reusing a C request is unsafe in released cores.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "request/allocator.h"
#include "server/server_core.h"
#include "tensor/memory.h"

namespace tb {

// Keeps itself alive from launch until Triton has both released the request and sent FINAL.
class Flight : public Work, public std::enable_shared_from_this<Flight> {
 public:
  // Copying less is quicker than giving up the GIL, or than handing the memory to our backend.
  static constexpr size_t kLargeInput = 64 << 10;

  // Triton is given a key, not a pointer, because it can call back after FINAL.
  static std::shared_ptr<Flight> find(void* key);

  // For the backend that runs `request`: the input at `data`, if it is one of `own_inputs`.
  static std::optional<Memory> take_own_input(const void* request, const void* data);

  // For a backend's thread after a batch, before Triton puts it to sleep. It waits a moment for a
  // caller that sends one request after another, and so saves that caller a wake-up for each.
  static void await_next() noexcept;

  explicit Flight(ServerRef server) : server(std::move(server)) {}
  ~Flight() override;

  // Creates the C request, for the caller to fill. Call it and launch() without the GIL.
  TRITONSERVER_InferenceRequest* open(const ModelId& model);
  // If this throws, neither on_response nor on_release will run.
  void launch(TRITONSERVER_InferenceTrace* trace);

  virtual void cancel();
  bool is_cancelled();
  bool is_released() const { return released_; }

  // Throws if the client is no longer there to have its memory written to.
  virtual void before_output() {}

  std::string_view called_model() const override { return called_; }
  bool is_awaited() const override { return !is_answered_; }
  void on_server_stopping() override;

  const ServerRef server;
  AllocatorBinding allocator;
  std::vector<Memory> inputs;      // Dropped at release.
  std::vector<Memory> own_inputs;  // The same, for those that nothing else refers to.

 protected:
  // Takes ownership of `response`, which may be null.
  virtual void on_response(TRITONSERVER_InferenceResponse* response, uint32_t flags) noexcept = 0;
  virtual void on_release(uint32_t /* flags */) noexcept {}

 private:
  static void response_callback(TRITONSERVER_InferenceResponse*, uint32_t, void*) noexcept;
  static void release_callback(TRITONSERVER_InferenceRequest*, uint32_t, void*) noexcept;
  void finish_one_step() noexcept;
  void drop_inputs(const void* request) noexcept;

  std::string called_;
  uintptr_t key_ = 0;
  WorkList::Ticket ticket_;
  LateDeleter::Stamp stamp_{};
  std::atomic<int> steps_left_{3};  // The submit call, the release and FINAL.
  std::atomic<bool> released_{false};
  std::atomic<bool> got_final_{false};
  std::atomic<bool> is_answered_{false};  // And FINAL has been passed on.

  // Cancelling races with both submitting and deleting in Triton.
  std::mutex mutex_;
  TRITONSERVER_InferenceRequest* request_ = nullptr;
  bool submitted_ = false;
  bool cancel_wanted_ = false;
};

}  // namespace tb
