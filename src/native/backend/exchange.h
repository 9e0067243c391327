// One request inside the backend. Whatever the model does, it gets one FINAL and one release.
#pragma once

#include <thread>

#include "backend/transfer.h"
#include "guards/parallel_steps.h"
#include "request/trace.h"

namespace tb::backend {

// Holds nothing of Triton's once it is closed, so a model that keeps it pins nothing.
class Exchange {
 public:
  Exchange(std::shared_ptr<Instance> instance, TRITONBACKEND_Request* request, bool is_warm_up);
  ~Exchange();

  // The steps of an execute call, on its thread and without the GIL.
  void read_settings() noexcept;
  void read_inputs(bool is_alone) noexcept;
  void build_answer() noexcept;
  void leave_execute(const Times& times, bool is_referenced) noexcept;

  // With the GIL. A later call reads them again, as the client gave them, if the batch had others.
  NamedTensors take_inputs();

  // With the GIL, once the model's execute has returned.
  void adopt_outputs() {
    if (answer_) answer_->adopt_unshared_arrays();
  }

  // The last response. From the thread that executes, it goes out once the GIL is released.
  void answer(Reply reply);
  // Without the GIL. A null reply sends the flag alone. A bad reply ends the request, and throws.
  void send(const Reply* reply, bool is_final);
  // Without the GIL. Does nothing to a closed request.
  void fail(const Failure& failure) noexcept;

  // Its share of the batch size.
  size_t rows() const { return rows_; }
  bool is_isolated() const { return instance_->is_isolated; }
  const std::vector<OutputSpec>& output_specs() const { return instance_->outputs.outputs(); }
  bool is_open() const { return is_open_; }
  bool is_cancelled();
  // Null if the request has no trace, or has been released.
  TRITONSERVER_InferenceTrace* spawn_child_trace();

  RequestData data;
  std::atomic<bool> wants_reschedule{false};

 private:
  using Factory = std::shared_ptr<TRITONBACKEND_ResponseFactory>;
  // A response that is ready to go.
  struct Parcel {
    TRITONBACKEND_Response* response = nullptr;
    std::optional<Failure> error;
    bool is_replacement = false;  // Whether the error is about the model's reply.
  };

  void require_own_process() const;
  void count_response(const Reply* reply);
  Parcel build(const Factory& factory, const Reply* reply,
               TRITONBACKEND_Request* request = nullptr) const noexcept;
  void note_outcome(const Parcel& parcel);
  void post(const Factory& factory, const Parcel& parcel, bool is_final) noexcept;
  void post_step(const Factory& factory, const Parcel& parcel, bool is_final) noexcept;
  void send_parcel(const Factory& factory, const Parcel& parcel, bool is_final) noexcept;
  void reschedule(TRITONBACKEND_Request* request, const Factory& factory) noexcept;
  Failure dropped_failure() const;

  const std::shared_ptr<Instance> instance_;
  const bool is_warm_up_;
  const unsigned forks_ = fork_count();
  const std::thread::id executing_thread_ = std::this_thread::get_id();
  size_t rows_ = 1;
  Access access_ = Access::kCopy;
  bool were_inputs_taken_ = false;
  std::shared_ptr<EnsembleRun> run_;  // If it is a step of one.
  std::shared_ptr<void> run_inputs_;
  std::optional<Reply> answer_;
  std::optional<Parcel> built_answer_;

  // Orders the responses. Sending can block or call Python, so the GIL is never held here.
  std::recursive_mutex send_mutex_;

  // Guards the rest, and is never held for long.
  std::mutex mutex_;
  TRITONBACKEND_Request* request_;
  TRITONSERVER_InferenceTrace* trace_ = nullptr;  // Valid while `request_` is set.
  Factory factory_;
  Times times_;
  size_t responses_ = 0;
  bool is_executing_ = true;
  std::atomic<bool> is_open_{true};
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> was_cancelled_{false};
};

// Python's reference to an exchange.
struct BackendRequest : TraceParent {
  explicit BackendRequest(std::shared_ptr<Exchange> exchange) : exchange(std::move(exchange)) {}
  TRITONSERVER_InferenceTrace* spawn_child() const override {
    return exchange->spawn_child_trace();
  }
  const std::shared_ptr<Exchange> exchange;
};

}  // namespace tb::backend
