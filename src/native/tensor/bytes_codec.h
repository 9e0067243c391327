// Triton's BYTES format: each element is a 32-bit little-endian length, then that many bytes.
#pragma once

#include "tensor/memory.h"

namespace tb {

// Throws unless a BYTES tensor in host memory holds exactly its number of elements.
void require_well_formed_bytes(const TensorData& tensor);

void bind_bytes_codec(nb::module_& module);

}  // namespace tb
