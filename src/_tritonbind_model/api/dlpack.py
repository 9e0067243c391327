"""DLPack through NumPy, which lacks only BF16: that passes through it as UINT16."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy

from ..data import BF16, Data, Raw, to_data
from ..failure import Failure
from ..port import platform

if TYPE_CHECKING:
    from numpy.typing import NDArray

CPU, _CUDA_HOST = 1, 3
_UINT, _BFLOAT = 1, 4
_READ_ONLY = 1
_HAS_VERSIONS = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The leading fields of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _Capsule:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule
        self.is_read_only = False
        try:
            self.tensor = _Tensor.from_address(_pointer_in(capsule, b"dltensor"))
        except ValueError:
            try:
                versioned = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
            except ValueError:
                message = "not a DLPack object or capsule, or one that was already consumed"
                raise Failure(message) from None
            self.tensor, self.is_read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY)

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


class _Writable:
    """Before version 1 a capsule has no flag for it, and NumPy assumes that it is read-only."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def from_dlpack(source: Any) -> Data:
    """It shares the memory of an object or a capsule, unless that is strided."""
    if isinstance(source, numpy.ndarray):
        return to_data(source)
    if _is_on_gpu(source):
        return platform().from_gpu(source)
    if hasattr(source, "resolve_neg"):
        # PyTorch exports no tensor that needs a gradient, and forgets a pending negation.
        source = source.detach().resolve_neg()
    capsule = _Capsule(source := _capsule_of(source))
    if capsule.tensor.device_type not in (CPU, _CUDA_HOST):
        return platform().from_gpu(source)
    if is_bfloat := (capsule.tensor.code, capsule.tensor.bits) == (_BFLOAT, 16):
        capsule.tensor.code = _UINT
    try:
        array = numpy.from_dlpack(capsule)
    except (BufferError, RuntimeError, ValueError) as error:
        message = f"NumPy {numpy.__version__} cannot read this DLPack tensor: {error}"
        raise Failure(message) from None
    if not (array.flags.writeable or capsule.is_read_only):
        array = numpy.asarray(_Writable(array))
    return Raw(BF16, array.shape, to_data(array)) if is_bfloat else to_data(array)


def to_dlpack(data: Data, max_version: tuple[int, int] | None, copy: bool | None) -> Any:
    """A capsule of numbers in host memory."""
    array = numpy.ndarray(data.shape, numpy.uint16, data.memory) if isinstance(data, Raw) else data
    is_versioned = _HAS_VERSIONS and max_version is not None and max_version[0] >= 1
    # An old capsule cannot say read-only, so its consumer gets a copy that it may write to.
    if copy or (copy is None and not (is_versioned or array.flags.writeable)):
        array = array.copy()
    capsule = array.__dlpack__(max_version=max_version) if is_versioned else array.__dlpack__()
    if isinstance(data, Raw):
        _Capsule(capsule).tensor.code = _BFLOAT
    return capsule


def _is_on_gpu(source: Any) -> bool:
    if hasattr(source, "__dlpack_device__"):
        return source.__dlpack_device__()[0] not in (CPU, _CUDA_HOST)
    return hasattr(source, "__cuda_array_interface__")


def _capsule_of(source: Any) -> object:
    if not hasattr(source, "__dlpack__"):
        return source
    try:
        return source.__dlpack__(max_version=(1, 0)) if _HAS_VERSIONS else source.__dlpack__()
    except TypeError:  # It knows only the old capsule.
        return source.__dlpack__()
