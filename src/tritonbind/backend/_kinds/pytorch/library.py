"""The `torch` package, and tensors that share their memory with arrays."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy

from ...._tensor.dtypes import to_config_type, to_numpy_dtype
from ..arrays.resources import import_library, usable_cores

if TYPE_CHECKING:
    from numpy.typing import NDArray

torch = import_library("torch", "'tritonbind[torch]'")

_BFLOAT16 = to_numpy_dtype("BF16")
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
CONFIG_TYPES = {torch.bfloat16: "TYPE_BF16"} | {
    getattr(torch, name): to_config_type(numpy.dtype(name))
    for name in ("bool", "float16", "float32", "float64", *_INTEGERS)
}
_PROGRAMS_THREADS: int = torch.get_num_threads()


def default_threads() -> int:
    """PyTorch's own choice follows `OMP_NUM_THREADS`, but no quota."""
    return min(_PROGRAMS_THREADS, usable_cores())


def use_threads(count: int) -> None:
    """Run this thread's operators on that many threads."""
    torch.set_num_threads(count)
    # The last count that was set is also that of each thread that has yet to use PyTorch.
    restore = threading.Thread(target=torch.set_num_threads, args=[_PROGRAMS_THREADS])
    restore.start()
    restore.join()


def from_array(array: NDArray[Any]) -> Any:
    """A tensor, or a list if the array holds text."""
    if array.dtype.kind == "O":
        return array.ravel().tolist()
    if not array.flags.writeable:  # A model may write to its arguments.
        array = array.copy()
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(numpy.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(_BFLOAT16)
    return tensor.numpy(force=True)
