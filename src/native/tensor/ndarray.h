// Ordinary NumPy arrays through NumPy's C interface, which is several times quicker than a buffer.
// All of this needs the GIL.
#pragma once

#include <optional>

#include "tensor/memory.h"

namespace tb {

// Once, as the extension is imported.
void import_numpy();

bool is_array(nb::handle object);
// Of no subclass.
bool is_plain_array(nb::handle object);
// Whether `object` is an array whose bytes are addresses.
bool holds_references(nb::handle object);

// While the result lives, the array that owns the memory of `object`, if any, cannot free it.
PyRef prevent_resize(nb::handle object);

// Nothing unless `object` is an ndarray, of no subclass, that Triton can read as it lies.
std::optional<TensorData> lend_array(nb::handle object);

// An array over the memory of `view`, a TensorView. None for BYTES, BF16 and GPU memory.
nb::object array_over(nb::handle view);

// If `memory` is all of another array or TensorView, holds that one in place of the array it came
// in.
void hold_by_base(Memory& memory);

// Whether `memory` is that of an array which owns it, and has no view and no other reference.
bool is_unshared_array(Memory& memory);

}  // namespace tb
