"""A tensor as it crosses the port: a NumPy array wherever NumPy has its type."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy

from .enums import DataType, ErrorCode
from .failure import Failure

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Buffer


class Raw(NamedTuple):
    """BYTES, with a 32-bit length before each element; BF16; or any type on a GPU."""

    data_type: int
    shape: tuple[int, ...]
    memory: Any
    """A buffer, or on a GPU a DLPack object."""
    is_on_gpu: bool = False


Data: TypeAlias = "NDArray[Any] | Raw"
"""An array is a plain `ndarray`: row-major, aligned and in native byte order."""

BYTES, BF16 = int(DataType.BYTES), int(DataType.BF16)
_CODES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
DTYPES = {number: numpy.dtype(code) for number, code in enumerate(_CODES, 1)}
DATA_TYPES = {dtype: number for number, dtype in DTYPES.items()}
_LENGTH = struct.Struct("<I")


def data_type_of(dtype: numpy.dtype[Any]) -> int:
    if dtype.kind in "OSUT":
        return BYTES
    known = BF16 if dtype.name == "bfloat16" else DATA_TYPES.get(dtype.newbyteorder("="))
    if known is None:
        raise Failure(f"Triton has no data type for {dtype}")
    return known


def to_data(array: NDArray[Any]) -> Data:
    """It shares the array's memory where it can."""
    if numpy.any(getattr(array, "mask", False)):
        raise Failure("the array has masked elements: call filled() first")
    data_type = data_type_of(array.dtype)
    if data_type == BYTES:
        return Raw(BYTES, array.shape, encode(numpy.asarray(array).ravel().tolist()))
    if data_type == BF16:
        return Raw(BF16, array.shape, to_data(array.view(f"{array.dtype.byteorder}u2")))
    return numpy.require(array, DTYPES[data_type], ["C", "A", "E"])


def to_array(raw: Raw) -> NDArray[Any]:
    """BYTES gives a new array of `bytes`, and BF16 a view."""
    if raw.data_type == BYTES:
        elements = decode(raw.memory)
        if len(elements) != math.prod(raw.shape):
            raise Failure(f"{len(elements)} BYTES elements do not fill {raw.shape}")
        return elements.reshape(raw.shape)
    try:
        import ml_dtypes
    except ImportError:
        message = "NumPy has no BF16: install ml_dtypes, or use DLPack"
        raise Failure(message, ErrorCode.UNSUPPORTED) from None
    return numpy.ndarray(raw.shape, ml_dtypes.bfloat16, raw.memory)


def encode(elements: list[object]) -> bytearray:
    """As with NVIDIA's backend, anything but `bytes` is sent as its text."""
    encoded, pack = bytearray(), _LENGTH.pack
    for index, element in enumerate(elements):
        try:
            data = element if isinstance(element, bytes) else str(element).encode()
        except UnicodeError:
            message = f"element {index} has a lone surrogate, which UTF-8 cannot encode"
            raise Failure(message) from None
        encoded += pack(len(data))
        encoded += data
    return encoded


def decode(encoded: Buffer) -> NDArray[numpy.object_]:
    data, unpack, end = bytes(encoded), _LENGTH.unpack_from, 0
    elements, last_start = [], len(data) - _LENGTH.size
    while end <= last_start:
        start = end + _LENGTH.size
        end = start + unpack(data, end)[0]
        elements.append(data[start:end])
    if end != len(data):
        index = len(elements) - (end > len(data))
        raise Failure(f"BYTES element {index} runs past the buffer's end")
    return numpy.fromiter(elements, numpy.object_, len(elements))
