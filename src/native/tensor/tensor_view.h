// Tensors as Python objects that export the buffer protocol and DLPack.
#pragma once

#include "python/state_lock.h"
#include "tensor/memory.h"

namespace tb {

struct TensorView {
  explicit TensorView(TensorData tensor) : tensor(std::move(tensor)) {}

  TensorData share() const {
    const Exclusive reading(lock);
    return tensor.share();
  }

  void traverse(Visitor& visit) const { visit(tensor.memory.owner); }
  // Exports point into the memory, so a cycle has to be broken at one of its other links.
  void clear() {}

  TensorData tensor;
  // Whether BYTES and BF16, which have no buffer format, are exported as plain bytes.
  bool exports_raw_bytes = false;
  StateLock lock;  // For the shape and the type, which can be assigned.
};

// Never null: consumers take that for a missing buffer, even an empty one.
void* exported_address(const Memory& memory);

void bind_tensor_view(nb::module_& module);

}  // namespace tb
