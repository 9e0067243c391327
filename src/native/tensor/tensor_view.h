// Tensors as Python objects that export the buffer protocol and DLPack.
#pragma once

#include "tensor/memory.h"

namespace tb {

struct TensorView {
  explicit TensorView(TensorData tensor) : tensor(std::move(tensor)) {}

  void traverse(Visitor& visit) const { visit(tensor.memory.owner); }
  // Exports point into the memory, so a cycle has to be broken at one of its other links.
  void clear() {}

  TensorData tensor;
  // Whether BYTES and BF16, which have no buffer format, are exported as plain bytes.
  bool exports_raw_bytes = false;
};

// Never null: consumers take that for a missing buffer, even an empty one.
void* exported_address(const Memory& memory);

void bind_tensor_view(nb::module_& module);

}  // namespace tb
