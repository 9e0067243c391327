"""Untyped memory, and where it lies."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy

from .. import _native
from .._arguments import to_enum, to_integer
from ..capi import DataType, InvalidArgumentError, MemoryType
from . import cuda

if TYPE_CHECKING:
    from .._native import TensorSource


class DLDeviceType(enum.IntEnum):
    """DLPack's kinds of device."""

    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLOpenCL = 4
    kDLVulkan = 7
    kDLMetal = 8
    kDLVPI = 9
    kDLROCM = 10
    kDLROCMHost = 11
    kDLExtDev = 12
    kDLCUDAManaged = 13
    kDLOneAPI = 14
    kDLWebGPU = 15
    kDLHexagon = 16


Device: TypeAlias = MemoryType | tuple[MemoryType, int] | tuple[DLDeviceType, int] | str

_BY_DLPACK_DEVICE = {
    DLDeviceType.kDLCPU: MemoryType.CPU,
    DLDeviceType.kDLCUDA: MemoryType.GPU,
    DLDeviceType.kDLCUDAHost: MemoryType.CPU_PINNED,
}


def to_placement(device: Device) -> tuple[MemoryType, int]:
    """Read `"cpu"`, `"gpu:1"`, `"cuda"`, a memory type, or a type with its id."""
    kind: object
    number: object
    if isinstance(device, str):
        name, _, digits = device.lower().partition(":")
        if digits and not (digits.isascii() and digits.isdigit()):
            raise InvalidArgumentError(f"{device!r} is not a device: write it as 'gpu:0'")
        kind, number = "gpu" if name == "cuda" else name, int(digits or 0)
    else:
        kind, number = device if isinstance(device, tuple) else (device, 0)
    if isinstance(kind, DLDeviceType):
        kind = _BY_DLPACK_DEVICE.get(kind, kind.name)
    memory_type = to_enum(MemoryType, kind, "the memory type")
    highest = 2**31 - 1 if memory_type is MemoryType.GPU else 0
    return memory_type, to_integer(number, f"the id of {memory_type.name} memory", 0, highest)


@dataclass
class MemoryBuffer:
    """`size` bytes at `data_ptr`, valid while `owner` lives. The address is taken on trust."""

    data_ptr: int
    memory_type: MemoryType
    memory_type_id: int
    size: int
    owner: object

    @staticmethod
    def from_dlpack(owner: TensorSource) -> MemoryBuffer:
        """The memory of a contiguous DLPack object or buffer, never a copy of it."""
        return buffer_of(_native.import_tensor(_native.TensorView, owner, in_place=True))


class MemoryAllocator(Protocol):
    """Provides the memory of outputs. It is called on Triton's threads."""

    def allocate(
        self, size: int, memory_type: MemoryType, memory_type_id: int, tensor_name: str, /
    ) -> MemoryBuffer | TensorSource:
        """Return at least `size` writable bytes, preferably of the given memory type."""
        ...


def buffer_of(view: _native.TensorView) -> MemoryBuffer:
    """The memory of a tensor, owned by that tensor."""
    return MemoryBuffer(view.data_ptr, view.memory_type, view.memory_type_id, view.size, view)


def bytes_of(view: _native.TensorView) -> memoryview:
    """The memory of a host tensor of any type, as flat bytes."""
    return memoryview(_native.TensorView(DataType.UINT8, (view.size,), view))


def allocate(size: int, memory_type: MemoryType, memory_type_id: int) -> MemoryBuffer:
    """New, uninitialised memory."""
    if memory_type is MemoryType.CPU:
        array = numpy.empty(size, numpy.uint8)
        return MemoryBuffer(array.ctypes.data, memory_type, 0, size, array)
    pinned = memory_type is MemoryType.CPU_PINNED
    allocation = cuda.Allocation(size, memory_type_id, pinned=pinned)
    return MemoryBuffer(allocation.address, memory_type, memory_type_id, size, allocation)
