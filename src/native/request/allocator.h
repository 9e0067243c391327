// Output memory: the native default allocator, and allocators written in Python.
#pragma once

#include "binding/callback.h"
#include "binding/handle.h"
#include "tensor/memory.h"

namespace tb {

// The allocator of one submission, as it was then. Empty for the default allocator.
struct AllocatorBinding {
  TRITONSERVER_ResponseAllocator* get() const;
  // Takes over an output's memory, so that it outlives the C response. Needs no GIL.
  Memory claim(const void* base, size_t size, void* buffer_userp) const;

  std::shared_ptr<TRITONSERVER_ResponseAllocator> pointer;
  PyRef object;
  Closure closure;
};

// While this lives, the default allocator may answer this thread with `memory` itself, which saves
// a Python model's output its copy. That happens only if nothing else refers to the memory.
class OutputOffer {
 public:
  explicit OutputOffer(const Memory& memory);
  ~OutputOffer();
  OutputOffer(const OutputOffer&) = delete;
};

class ResponseAllocator : public Handle<TRITONSERVER_ResponseAllocator> {
 public:
  ResponseAllocator(std::shared_ptr<TRITONSERVER_ResponseAllocator> allocator, Closure closure)
      : Handle(std::move(allocator)), closure_(std::move(closure)) {}
  // Adds callables, for the submissions to come.
  void hold(Closure closure);
  // `allocator` may be None.
  static AllocatorBinding bind(nb::handle allocator, nb::handle userp);
  // For a trampoline. Its key is that of a flight.
  static Callee find_callee(const char* name, void* key, TRITONSERVER_ResponseAllocator*);

  void close() { clear(); }
  void traverse(Visitor& visit) const { closure_.traverse(visit); }
  void clear();

 private:
  mutable std::mutex closure_mutex_;
  Closure closure_;
};

// The callbacks of a Python allocator that own the buffer. The others are generated.
TRITONSERVER_Error* python_alloc(TRITONSERVER_ResponseAllocator*, const char* name, size_t size,
                                 TRITONSERVER_MemoryType preferred, int64_t preferred_id, void* key,
                                 void** buffer, void** buffer_userp, TRITONSERVER_MemoryType* type,
                                 int64_t* type_id) noexcept;
TRITONSERVER_Error* python_release(TRITONSERVER_ResponseAllocator*, void* buffer, void* slot,
                                   size_t size, TRITONSERVER_MemoryType, int64_t) noexcept;
TRITONSERVER_Error* python_buffer_attributes(TRITONSERVER_ResponseAllocator*, const char* name,
                                             TRITONSERVER_BufferAttributes* attributes, void* key,
                                             void* buffer_userp) noexcept;

// What alloc_fn returned as `buffer_userp`, or null if the default allocator made the memory.
nb::handle buffer_userp_of(const Memory& memory);

void bind_allocation(nb::module_& module);

}  // namespace tb
