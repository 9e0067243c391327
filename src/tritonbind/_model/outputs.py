"""Output memory other than the default: the caller's arrays, the caller's allocator, a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from .. import _native
from .._tensor import cuda
from .._tensor.memory import MemoryBuffer, allocate, to_placement
from .._tensor.tensor import Tensor
from ..capi import DataType, InvalidArgumentError, MemoryType, ResponseAllocator

if TYPE_CHECKING:
    from .._native import TensorSource
    from .request import InferenceRequest
    from .signature import Signature

Buffers: TypeAlias = dict[str, _native.TensorView]

_HOST = (MemoryType.CPU, 0)


def buffers_of(request: InferenceRequest, signature: Signature) -> Buffers:
    """The request's `output_buffers`, once they are known to be fit for their outputs."""
    given = request.output_buffers or {}
    return {name: _writable(name, source, signature) for name, source in given.items()}


def allocator_for(request: InferenceRequest, buffers: Buffers) -> ResponseAllocator | None:
    """The allocator that a request needs, or None if the native one will do."""
    device, own = request.output_memory_type, request.output_memory_allocator
    placement = None if device is None else to_placement(device)
    if isinstance(own, ResponseAllocator):
        if buffers or placement:
            raise InvalidArgumentError(
                "a ResponseAllocator cannot be combined with output_buffers or output_memory_type"
            )
        return own
    if own is not None and not callable(getattr(own, "allocate", None)):
        raise TypeError("output_memory_allocator must have an allocate() method")
    if own is None and placement not in (None, _HOST):
        cuda.primary_context((placement or _HOST)[1])
    elif own is None and not buffers:
        return None

    def provide(name: str, size: int, preferred: tuple[MemoryType, int]) -> _native.TensorView:
        if name in buffers:
            return buffers[name]
        if own is None:
            return _as_view(allocate(size, *(placement or _HOST)))
        view = _as_view(own.allocate(size, *(placement or preferred), name))
        if placement and placement != (view.memory_type, view.memory_type_id):
            raise InvalidArgumentError(f"the allocator did not put {name!r} on {device!r}")
        return view

    def alloc_fn(
        _: ResponseAllocator, name: str, size: int, kind: MemoryType, number: int, __: object
    ) -> tuple[_native.TensorView, None, MemoryType, int]:
        view = provide(name, size, (kind, number))
        if view.size < size:
            raise InvalidArgumentError(
                f"output {name!r} needs {size} bytes, but its buffer has {view.size}"
            )
        raw = _native.TensorView(DataType.UINT8, (view.size,), view)
        return raw, None, view.memory_type, view.memory_type_id

    return ResponseAllocator(alloc_fn)


def _as_view(memory: MemoryBuffer | TensorSource) -> _native.TensorView:
    if isinstance(memory, MemoryBuffer):
        return Tensor(DataType.UINT8, (memory.size,), memory)
    view = _native.import_tensor(_native.TensorView, memory, in_place=True)
    if view.read_only:
        raise InvalidArgumentError("the buffer is read-only")
    if view.data_type is DataType.INVALID:
        view.data_type, view.shape = DataType.UINT8, (view.size,)
    return view


def _writable(name: str, source: TensorSource, signature: Signature) -> _native.TensorView:
    signature.require_output(name, "output_buffers")
    if signature.is_decoupled:
        raise InvalidArgumentError(
            "each response of a decoupled model would overwrite output_buffers: "
            "pass an output_memory_allocator instead"
        )
    try:
        view = _as_view(source)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"output buffer {name!r}: {error}") from None
    if view.data_type not in (signature.outputs[name], DataType.UINT8):
        raise InvalidArgumentError(
            f"output {name!r} is {signature.outputs[name].name}, "
            f"but its buffer is {view.data_type.name}"
        )
    return view
