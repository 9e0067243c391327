// capi.InferenceTrace. One Python object stands for a C trace for as long as either is needed.
#pragma once

#include "binding/callback.h"
#include "binding/handle.h"

namespace tb {

// A request that is being served. Its trace may be of any frontend's making.
struct TraceParent {
  virtual ~TraceParent() = default;
  // Null if there is no trace. The child has its parent's callbacks, which delete it.
  virtual TRITONSERVER_InferenceTrace* spawn_child() const = 0;
};

class InferenceTrace {
 public:
  InferenceTrace(std::shared_ptr<TRITONSERVER_InferenceTrace> trace, Closure closure);
  InferenceTrace(const InferenceTrace&) = delete;
  ~InferenceTrace() { close(); }

  Lease<TRITONSERVER_InferenceTrace> use() const;
  void require_submitted() const;
  nb::object adopt_child(std::shared_ptr<TRITONSERVER_InferenceTrace> child) const;

  // For a trampoline. A child that Triton has spawned gets its Python object here.
  static Callee find_callee(const char* name, void* key, TRITONSERVER_InferenceTrace* trace);
  static void on_release(TRITONSERVER_InferenceTrace* trace, void* key) noexcept;

  // Lends a trace, which may be null, to Triton for one submit call.
  class Loan {
   public:
    explicit Loan(InferenceTrace* trace);
    ~Loan();
    Loan(const Loan&) = delete;
    TRITONSERVER_InferenceTrace* get() const { return lease_; }
    void accepted() { is_accepted_ = true; }

   private:
    InferenceTrace* const trace_;
    PyRef object_;
    Lease<TRITONSERVER_InferenceTrace> lease_;
    bool is_accepted_ = false;
  };

  bool closed() const;
  void close();
  void traverse(Visitor& visit) const { closure_.traverse(visit); }
  void clear() { close(); }

 private:
  void free_if_done();

  std::shared_ptr<TRITONSERVER_InferenceTrace> trace_;
  Closure closure_;
  PyRef held_for_triton_;
  bool submitted_ = false;
  bool closed_ = false;
};

// Triton would call a null pointer.
void require_tensor_callback(uint32_t level, nb::handle tensor_activity_fn);

}  // namespace tb
