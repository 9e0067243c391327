// Python objects as tensors: the buffer protocol, DLPack and the CUDA array interface.
#pragma once

#include <optional>

#include "tensor/memory.h"

namespace tb {

bool is_tensor_source(nb::handle object);

// Triton reads GPU memory on streams of its own, so the default stream has to finish first.
void wait_until_written(const Memory& memory);

// A type that Triton lacks is reported as INVALID. Data is copied only if it is strided,
// misaligned or byte-swapped, and `in_place` refuses such data instead.
TensorData import_tensor(nb::handle object, bool in_place = false);

// Nothing unless `object` is a TensorView, or a plain NumPy array that has dimensions and a
// Triton type: the cases that need no knowledge of the model.
std::optional<TensorData> import_plain_tensor(nb::handle object);

// From a raw address, which needs `size`, or from an object, which `size`, `type` and `type_id`
// must fit.
Memory import_memory(nb::handle source, std::optional<size_t> size,
                     std::optional<TRITONSERVER_MemoryType> type, std::optional<int64_t> type_id,
                     bool for_writing = false);

}  // namespace tb
