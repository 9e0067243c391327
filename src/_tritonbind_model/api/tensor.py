"""Named tensors, and the helpers for their types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy

from ..data import (
    BYTES,
    DATA_TYPES,
    DTYPES,
    Data,
    Raw,
    data_type_of,
    decode,
    encode,
    to_array,
    to_data,
)
from ..enums import DataType
from ..failure import Failure
from . import dlpack
from .errors import TritonModelException, as_model_exception
from .text import Text, to_str

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Buffer, CapsuleType


TRITON_STRING_TO_NUMPY: dict[str, type[Any]] = {
    **{f"TYPE_{DataType(number).name}": dtype.type for number, dtype in DTYPES.items()},
    "TYPE_STRING": numpy.object_,
    "TYPE_BOOL": bool,
}


class Tensor:
    """A named input or output. It shares the memory of a contiguous numeric array."""

    __slots__ = ("__weakref__", "_array", "_data", "_name")

    def __init__(self, name: Text, array: NDArray[Any]) -> None:
        if not name or not isinstance(name, str):
            name = _checked_name(name)
        self._name = name
        self._array: NDArray[Any] | None = array
        if type(array) is numpy.ndarray and array.dtype in DATA_TYPES and array.flags.carray:
            # A view of its own, since the model may go on to assign another shape to the array.
            self._data: Data = array[...]
            return
        if not isinstance(array, numpy.ndarray):
            raise TypeError(f"tensor {name!r} needs a NumPy array, not {type(array).__name__}")
        if not array.flags.c_contiguous:
            self._array = None
        with as_model_exception():
            self._data = to_data(array)

    @staticmethod
    def from_dlpack(name: Text, tensor: object) -> Tensor:
        """Share the memory of a DLPack object or capsule. Strided host data is copied."""
        with as_model_exception():
            return named(_checked_name(name), dlpack.from_dlpack(tensor))

    def name(self) -> str:
        """The name of the input or output."""
        return self._name

    def as_numpy(self) -> NDArray[Any]:
        """The data, valid for as long as it is referenced. BYTES gives an array of `bytes`."""
        if self._array is None:
            if not isinstance(data := self._data, Raw):
                self._array = data[...]
            elif data.is_on_gpu:
                raise TritonModelException(
                    f"tensor {self._name!r} is in GPU memory: use DLPack, not as_numpy()"
                )
            else:
                with as_model_exception():
                    self._array = to_array(data)
        return self._array

    def shape(self) -> list[int]:
        """The extent of each dimension."""
        return list(self._data.shape)

    def triton_dtype(self) -> DataType:
        """The type of the elements, which is also an integer."""
        data = self._data
        return DataType(data.data_type if isinstance(data, Raw) else DATA_TYPES[data.dtype])

    def is_cpu(self) -> bool:
        """Whether the data is in host memory."""
        return not (isinstance(self._data, Raw) and self._data.is_on_gpu)

    def to_dlpack(self) -> CapsuleType:
        """A DLPack capsule that shares the data."""
        return self.__dlpack__()

    def __dlpack__(
        self,
        stream: object = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType:
        data, capsule = self._data, None
        if self.triton_dtype() == BYTES:
            raise TritonModelException(f"tensor {self._name!r} is BYTES, which DLPack lacks")
        if isinstance(data, Raw) and data.is_on_gpu:
            capsule = data.memory.__dlpack__(
                stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
            )
        elif dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"tensor {self._name!r} is in host memory")
        return cast("CapsuleType", capsule or dlpack.to_dlpack(data, max_version, copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        if isinstance(data := self._data, Raw) and data.is_on_gpu:
            return cast("tuple[int, int]", data.memory.__dlpack_device__())
        return dlpack.CPU, 0

    def __reduce__(self) -> tuple[object, ...]:
        return Tensor, (self._name, self.as_numpy())

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Stored pickles hold a `tritonbind.Tensor`."""
        Tensor.__init__(self, state[1]["_name"], state[1]["_view"].as_numpy())

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self.triton_dtype().name}, shape={self.shape()})"


def named(name: str, data: Data) -> Tensor:
    """Give a name to what came through the port."""
    tensor = object.__new__(Tensor)
    tensor._name = name
    tensor._data = data
    tensor._array = None
    return tensor


def require_tensors(tensors: list[Tensor], what: str) -> None:
    """Refuse a list that holds anything but tensors."""
    for tensor in tensors:
        if tensor is None:
            raise TritonModelException(f"{what} must not contain None")
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{what} must hold pb_utils.Tensor, not {type(tensor).__name__}")


def _checked_name(name: Text) -> str:
    text = to_str(name, "a tensor's name")
    if not text:
        raise TritonModelException("a tensor's name must not be empty")
    return text


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes | tuple[()] | None:
    """The elements, each after its length: `()` if there are none, None if they are numbers."""
    if input_tensor.size == 0:
        return ()
    if input_tensor.dtype.kind not in "OS":
        return None
    with as_model_exception():
        return bytes(encode(input_tensor.ravel().tolist()))


def deserialize_bytes_tensor(encoded_tensor: Buffer) -> NDArray[numpy.object_]:
    """The flat array of `bytes` that `serialize_byte_tensor` encoded."""
    with as_model_exception():
        return decode(encoded_tensor)


def triton_to_numpy_type(data_type: int) -> type[Any] | None:
    """The NumPy type for Triton's number of a type, or None."""
    if data_type in DTYPES:
        return DTYPES[data_type].type
    return numpy.object_ if data_type == BYTES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    """Triton's number for a NumPy type, or None."""
    try:
        return None if data_type is None else data_type_of(numpy.dtype(data_type))
    except (Failure, TypeError):
        return None


def triton_string_to_numpy(triton_type_string: str) -> type[Any]:
    """The NumPy type for a name such as `"TYPE_FP32"`."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]
