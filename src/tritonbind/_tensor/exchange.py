"""Tensors of other libraries, through DLPack and the CUDA array interface."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy

from .. import _native
from ..capi import DataType, InvalidArgumentError, MemoryType
from . import cuda
from .dtypes import TRITON_TO_NUMPY_DTYPE, to_data_type
from .memory import DLDeviceType

_GPU_DEVICES = (DLDeviceType.kDLCUDA, DLDeviceType.kDLCUDAManaged)


def export_of(producer: Any) -> object:
    """A capsule or a `TensorView`, which is complete once the legacy default stream is idle."""
    if not hasattr(producer, "__dlpack__"):
        return _from_cuda_array(producer)
    has_device = hasattr(producer, "__dlpack_device__")
    kind, device = producer.__dlpack_device__() if has_device else (DLDeviceType.kDLCPU, 0)
    if kind not in _GPU_DEVICES:
        return _capsule_of(producer)
    # PyTorch exports only from the current device, and with no stream it orders nothing.
    with cuda.current_device(device) if cuda.device_count() else contextlib.nullcontext():
        return _capsule_of(producer, stream=cuda.LEGACY_DEFAULT_STREAM)


def _capsule_of(producer: Any, **stream: int) -> object:
    try:
        return producer.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        return producer.__dlpack__(**stream)


def _from_cuda_array(producer: Any) -> _native.TensorView:
    interface = producer.__cuda_array_interface__
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    dtype = numpy.dtype(interface["typestr"])
    if dtype.kind not in "biuf" or not dtype.isnative:
        raise InvalidArgumentError(f"Triton has no data type for {dtype.str} in GPU memory")
    if interface.get("mask") is not None:
        raise InvalidArgumentError("the array has masked elements: fill them first")
    size = math.prod(shape) * dtype.itemsize
    for axis, stride in enumerate(interface.get("strides") or ()):
        if size and shape[axis] != 1 and stride != math.prod(shape[axis + 1 :]) * dtype.itemsize:
            raise InvalidArgumentError("a GPU tensor must be contiguous")
    device = cuda.device_of(address) if size else 0
    if (stream := interface.get("stream")) is not None:
        cuda.synchronize(device, stream)
    place = (MemoryType.GPU, device)
    return _native.TensorView(
        to_data_type(dtype), shape, address, size, *place, producer, read_only
    )


def cuda_array_interface(view: _native.TensorView) -> dict[str, Any]:
    """Version 3. An `AttributeError` tells a consumer to try another protocol."""
    if view.memory_type is not MemoryType.GPU or view.data_type in (DataType.BYTES, DataType.BF16):
        raise AttributeError("only GPU tensors of NumPy's numeric types have this interface")
    # Its shape and type may have been assigned since it was last checked.
    _native.TensorView(view.data_type, view.shape, view)
    return {
        "shape": view.shape,
        "typestr": numpy.dtype(TRITON_TO_NUMPY_DTYPE[view.data_type]).str,
        "data": (view.data_ptr if view.size else 0, view.read_only),
        "strides": None,
        "stream": cuda.LEGACY_DEFAULT_STREAM,
        "version": 3,
    }
