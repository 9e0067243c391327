// Output memory: the native default allocator, and allocators written in Python.
#pragma once

#include "binding/handle.h"
#include "tensor/memory.h"

namespace tb {

// The allocator of one submission, as it was then. Empty for the default allocator.
struct AllocatorBinding {
  TRITONSERVER_ResponseAllocator* get() const;
  // Takes over an output's memory, so that it outlives the C response. Needs no GIL.
  Memory claim(const void* base, size_t size, void* buffer_userp) const;

  std::shared_ptr<TRITONSERVER_ResponseAllocator> pointer;
  PyRef object, userp, alloc_fn, release_fn, start_fn, buffer_attributes_fn, query_fn;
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
  static void construct(ResponseAllocator* self, nb::handle alloc_fn, nb::handle release_fn,
                        nb::handle start_fn);
  // `allocator` may be None.
  static AllocatorBinding bind(nb::handle allocator, nb::handle userp);

  using Handle::Handle;
  void set_buffer_attributes_function(nb::handle buffer_attributes_fn);
  void set_query_function(nb::handle query_fn);

  void close() { clear(); }
  void traverse(Visitor& visit) const;
  void clear();

 private:
  PyRef alloc_fn_, release_fn_, start_fn_, buffer_attributes_fn_, query_fn_;
};

// What alloc_fn returned as `buffer_userp`, or null if the default allocator made the memory.
nb::handle buffer_userp_of(const Memory& memory);

void bind_allocation(nb::module_& module);

}  // namespace tb
