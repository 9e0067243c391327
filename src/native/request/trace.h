// capi.InferenceTrace. One Python object stands for a C trace for as long as either is needed.
#pragma once

#include "binding/handle.h"

namespace tb {

// A request that is being served. Its trace may be of any frontend's making.
struct TraceParent {
  virtual ~TraceParent() = default;
  // Null if there is no trace. The child has its parent's callbacks, which delete it.
  virtual TRITONSERVER_InferenceTrace* spawn_child() const = 0;
};

// All state is guarded by the GIL.
class InferenceTrace {
 public:
  static void construct(InferenceTrace* self, uint32_t level, uint64_t parent_id,
                        nb::handle activity_fn, nb::handle release_fn, nb::handle trace_userp);
  static void construct_with_tensors(InferenceTrace* self, uint32_t level, uint64_t parent_id,
                                     nb::handle activity_fn, nb::handle tensor_activity_fn,
                                     nb::handle release_fn, nb::handle trace_userp);

  InferenceTrace(TRITONSERVER_InferenceTrace* trace, uintptr_t family, nb::handle callbacks);
  InferenceTrace(const InferenceTrace&) = delete;
  ~InferenceTrace();

  Lease<TRITONSERVER_InferenceTrace> use() const;
  void require_submitted() const;
  nb::object spawn_child_trace() const;

  // Lends a trace, which may be null, to Triton for one submit call.
  class Loan {
   public:
    explicit Loan(InferenceTrace* trace);
    ~Loan();
    Loan(const Loan&) = delete;
    TRITONSERVER_InferenceTrace* get() const { return lease_; }
    void accepted() { trace_ = nullptr; }

   private:
    InferenceTrace* trace_;
    Lease<TRITONSERVER_InferenceTrace> lease_;
  };

  bool closed() const { return closed_; }
  void close();
  void traverse(Visitor& visit) const { visit(callbacks_); }
  void clear() { close(); }

 private:
  friend struct TraceCallbacks;
  void free_if_done();

  std::shared_ptr<TRITONSERVER_InferenceTrace> trace_;
  uintptr_t family_;
  PyRef callbacks_;
  PyRef held_for_triton_;
  bool submitted_ = false;
  bool closed_ = false;
};

}  // namespace tb
