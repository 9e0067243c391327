"""Named tensors, and the helpers for their types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy

from .._platform import (
    TRITON_TO_NUMPY_DTYPE,
    DataType,
    InvalidArgumentError,
    MemoryType,
    View,
    array_over,
    blank,
    bytes_of,
    decode_bytes,
    encode_bytes,
    import_tensor,
    lend_array,
    to_config_type,
    to_data_type,
)
from .errors import TritonModelException, as_model_exception
from .text import Text, to_str

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Buffer, CapsuleType

    from ..._native import TensorSource


TRITON_STRING_TO_NUMPY: dict[str, type[Any]] = {
    **{to_config_type(data_type): kind for data_type, kind in TRITON_TO_NUMPY_DTYPE.items()},
    "TYPE_BOOL": bool,
}


class Tensor:
    """A named input or output. It shares the memory of a contiguous numeric array."""

    __slots__ = ("__weakref__", "_array", "_name", "_view")

    def __init__(self, name: Text, array: NDArray[Any]) -> None:
        if not name or not isinstance(name, str):
            name = _checked_name(name)
        self._name = name
        self._array: NDArray[Any] | None = array
        if (view := lend_array(View, array)) is not None:
            self._view = view
            return
        if not isinstance(array, numpy.ndarray):
            raise TypeError(f"tensor {name!r} needs a NumPy array, not {type(array).__name__}")
        if not array.flags.c_contiguous:
            self._array = None
        with as_model_exception():
            self._view = _encoded(array) if array.dtype.kind == "O" else View.from_object(array)

    @staticmethod
    def from_dlpack(name: Text, tensor: TensorSource) -> Tensor:
        """Share the memory of a DLPack object or capsule. Strided host data is copied."""
        with as_model_exception():
            return named(_checked_name(name), View.from_dlpack(tensor))

    def name(self) -> str:
        """The name of the input or output."""
        return self._name

    def as_numpy(self) -> NDArray[Any]:
        """The data, valid for as long as it is referenced. BYTES gives an array of `bytes`."""
        array = self._array
        if array is None:
            array = self._array = array_over(self._view)
        if array is None:
            if not self.is_cpu():
                raise TritonModelException(
                    f"tensor {self._name!r} is in GPU memory: use DLPack, not as_numpy()"
                )
            with as_model_exception():
                array = self._array = self._view.as_numpy()
        return array

    def shape(self) -> list[int]:
        """The extent of each dimension."""
        return list(self._view.shape)

    def triton_dtype(self) -> DataType:
        """The type of the elements, which is also an integer."""
        return self._view.data_type

    def is_cpu(self) -> bool:
        """Whether the data is in host memory."""
        return self._view.memory_type != MemoryType.GPU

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
        if self._view.data_type == DataType.BYTES:
            raise TritonModelException(f"tensor {self._name!r} is BYTES, which DLPack lacks")
        return self._view.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._view.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self.triton_dtype().name}, shape={self.shape()})"


def named(name: str, view: View) -> Tensor:
    """Give a name to one of tritonbind's own tensors."""
    tensor = blank(Tensor)
    tensor._name = name
    tensor._view = view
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


def _encoded(array: NDArray[Any]) -> View:
    elements = [item if isinstance(item, bytes) else str(item) for item in array.ravel().tolist()]
    return encode_bytes(View, elements, array.shape)


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes | tuple[()] | None:
    """The elements, each after its length: `()` if there are none, None if they are numbers."""
    if input_tensor.size == 0:
        return ()
    if input_tensor.dtype.kind not in "OS":
        return None
    return bytes(bytes_of(_encoded(input_tensor)))


def deserialize_bytes_tensor(encoded_tensor: Buffer) -> NDArray[numpy.object_]:
    """The flat array of `bytes` that `serialize_byte_tensor` encoded."""
    with as_model_exception():
        elements = decode_bytes(import_tensor(View, encoded_tensor))
    return numpy.fromiter(elements, numpy.object_, len(elements))


def triton_to_numpy_type(data_type: int) -> type[Any] | None:
    """The NumPy type for Triton's number of a type, or None."""
    return next((kind for known, kind in TRITON_TO_NUMPY_DTYPE.items() if known == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    """Triton's number for a NumPy type, or None."""
    try:
        return int(to_data_type(data_type))
    except InvalidArgumentError:
        return None


def triton_string_to_numpy(triton_type_string: str) -> type[Any]:
    """The NumPy type for a name such as `"TYPE_FP32"`."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]
