"""Typed memory, shared with NumPy, PyTorch and Triton without copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy

from .. import _native
from ..capi import DataType, InvalidArgumentError, MemoryType, UnsupportedError
from . import casting, cuda, exchange
from .dtypes import DataTypeLike, to_data_type, to_numpy_dtype
from .memory import Device, MemoryBuffer, allocate, buffer_of, bytes_of, to_placement

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from .._native import TensorSource


class SupportsArray(Protocol):
    """Anything that NumPy can ask for an array."""

    @property
    def __array__(self) -> Callable[..., object]: ...


if TYPE_CHECKING:
    TensorLike: TypeAlias = "TensorSource | SupportsArray | Sequence[TensorLike] | str | float"
else:
    # Annotations that name it may be evaluated, and its parts exist only in stubs.
    TensorLike = object

_PLAIN_VALUES = (list, tuple, range, str, int, float, numpy.generic)


class Tensor(_native.TensorView):
    """A row-major tensor in host or GPU memory.

    It exports the buffer protocol, DLPack and `numpy.asarray`. Every view keeps the memory alive,
    also after the server has stopped.
    """

    __slots__ = ("__weakref__",)

    def __init__(
        self,
        data_type: DataTypeLike,
        shape: Sequence[int],
        memory_buffer: MemoryBuffer | TensorSource,
    ) -> None:
        """View the bytes of `memory_buffer`, whose size must be what the type and shape need."""
        data_type, buffer = to_data_type(data_type), memory_buffer
        if not isinstance(buffer, MemoryBuffer):
            if isinstance(buffer, int):
                raise TypeError("a raw address must be wrapped in a MemoryBuffer")
            super().__init__(data_type, tuple(shape), buffer)
            return
        owner = buffer.owner
        super().__init__(
            data_type,
            tuple(shape),
            int(buffer.data_ptr),
            buffer.size,
            buffer.memory_type,
            buffer.memory_type_id,
            owner,
            isinstance(owner, _native.TensorView) and owner.read_only,
        )

    @property
    def memory_buffer(self) -> MemoryBuffer:
        """The tensor's memory. BYTES elements lie there with a 32-bit length before each."""
        return buffer_of(self)

    @staticmethod
    def from_object(value: TensorLike, data_type: DataTypeLike | None = None) -> Tensor:
        """Make a tensor of an array, a buffer, a DLPack object, nested lists or one value.

        Data is copied only if its layout or `data_type` requires it. A value that `data_type`
        cannot hold is refused; floats are rounded.
        """
        wanted = None if data_type is None else to_data_type(data_type)
        if isinstance(value, bytes) and wanted in (None, DataType.BYTES):
            return _from_values(value, wanted)
        if isinstance(value, bytearray) and wanted is DataType.BYTES:
            return _from_values(value, wanted)
        if isinstance(value, _PLAIN_VALUES):
            return _from_values(value, wanted)
        if isinstance(value, numpy.ndarray) and value.dtype.kind == "O":
            return _from_values(casting.unmasked(value), wanted or DataType.BYTES)
        tensor = from_typed(value)
        if wanted in (None, tensor.data_type):
            return tensor
        return _from_values(tensor.as_numpy(), wanted)

    @staticmethod
    def from_dlpack(obj: TensorSource) -> Tensor:
        """Share the memory of a DLPack object or capsule. Strided host data is copied."""
        return from_typed(obj)

    @staticmethod
    def from_bytes_array(bytes_array: TensorLike) -> Tensor:
        """Make a BYTES tensor of `bytes` or `str` elements. Text is encoded as UTF-8."""
        return Tensor.from_object(bytes_array, DataType.BYTES)

    @staticmethod
    def from_string_array(string_array: TensorLike) -> Tensor:
        """The same as `from_bytes_array`."""
        return Tensor.from_bytes_array(string_array)

    def as_numpy(self) -> NDArray[Any]:
        """A view of the data. BYTES gives a new object array of `bytes`."""
        array = _native.array_over(self)
        if array is not None:
            return array
        if self.memory_type is MemoryType.GPU:
            raise UnsupportedError("the tensor is in GPU memory: call to_host() first")
        if self.data_type is DataType.BYTES:
            return self._decoded(as_text=False)
        dtype = to_numpy_dtype(self.data_type)
        return Tensor(DataType.UINT16, self.shape, self).as_numpy().view(dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.as_numpy()
        converts = dtype is not None and numpy.dtype(dtype) != array.dtype
        if copy is False and (converts or self.data_type is DataType.BYTES):
            raise ValueError("this tensor cannot become such an array without a copy")
        return numpy.array(array, dtype) if copy or converts else array

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exchange.cuda_array_interface(self)

    def to_bytes_array(self) -> NDArray[numpy.object_]:
        """The elements of a BYTES tensor, as an object array of `bytes`."""
        return self._decoded(as_text=False)

    def to_string_array(self) -> NDArray[numpy.str_ | numpy.object_]:
        """The elements of a BYTES tensor, decoded as UTF-8.

        The array has NumPy's string type, unless that would drop a trailing NUL or pad the text
        to many times its size. It then holds `str` objects.
        """
        texts = self._decoded(as_text=True)
        elements = texts.ravel().tolist()
        padded_size = 4 * len(elements) * max(map(len, elements), default=0)
        if padded_size > 64 * self.size + 2**20 or any(text.endswith("\0") for text in elements):
            return texts
        return texts.astype(numpy.str_)

    def _decoded(self, *, as_text: bool) -> NDArray[numpy.object_]:
        if self.data_type is not DataType.BYTES:
            raise InvalidArgumentError(f"the tensor's type is {self.data_type.name}, not BYTES")
        elements = _native.decode_bytes(self.to_host(), as_text)
        return numpy.fromiter(elements, numpy.object_, len(elements)).reshape(self.shape)

    def to_host(self) -> Tensor:
        """This tensor if it is in host memory, otherwise a copy there."""
        return self if self.memory_type is not MemoryType.GPU else self.to_device(MemoryType.CPU)

    def to_device(self, device: Device) -> Tensor:
        """This tensor if it is on `device`, such as `"cpu"` or `"gpu:0"`, otherwise a copy."""
        memory_type, number = to_placement(device)
        on_gpu = self.memory_type is MemoryType.GPU
        if (memory_type, number) == (self.memory_type, self.memory_type_id) or (
            memory_type is MemoryType.CPU and not on_gpu
        ):
            return self
        copy = allocate(self.size, memory_type, number)
        gpu = self.memory_type_id if on_gpu else number
        cuda.copy(copy.data_ptr, self.data_ptr, self.size, gpu)
        return Tensor(self.data_type, self.shape, copy)

    def __reduce__(self) -> tuple[object, ...]:
        return Tensor, (self.data_type.name, self.shape, bytearray(bytes_of(self.to_host())))

    def __repr__(self) -> str:
        place = f"{self.memory_type.name}:{self.memory_type_id}"
        return f"Tensor({self.data_type.name}, shape={self.shape}, memory={place})"


def from_typed(value: Any) -> Tensor:
    """A tensor of something that has a type of its own, keeping that type."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, numpy.ndarray):
        return _from_array(casting.unmasked(value))
    if hasattr(value, "resolve_neg"):
        # PyTorch exports no tensor that needs a gradient, and forgets a pending negation.
        value = value.detach().resolve_neg().contiguous()
    if not _native.is_tensor_source(value):
        if not hasattr(value, "__array__"):
            raise InvalidArgumentError(f"a {type(value).__name__} cannot be made into a tensor")
        return _from_array(casting.unmasked(value))
    tensor = _native.import_tensor(Tensor, value)
    if tensor.data_type is DataType.INVALID:
        raise InvalidArgumentError(f"Triton has no data type for this {type(value).__name__}")
    return tensor


def _from_array(array: NDArray[Any]) -> Tensor:
    data_type = to_data_type(array.dtype)
    if data_type is DataType.BYTES:
        return _native.encode_bytes(Tensor, *casting.flatten(array))
    if data_type is DataType.BF16:
        return Tensor(data_type, array.shape, array.view(f"{array.dtype.byteorder}u2"))
    return _native.import_tensor(Tensor, array)


def _from_values(value: Any, data_type: DataType | None) -> Tensor:
    if data_type is None and isinstance(value, numpy.generic) and not isinstance(value, bytes):
        return _from_array(numpy.asarray(value))
    if data_type is DataType.BYTES or (
        data_type is None and isinstance(casting.first_element(value), str | bytes | bytearray)
    ):
        return _native.encode_bytes(Tensor, *casting.flatten(value))
    return _from_array(casting.cast(value, data_type))


def has_own_type(value: object) -> bool:
    """Whether an input keeps its type, as an array does, or takes the model's, as a list does."""
    if isinstance(value, numpy.ndarray):
        return value.ndim > 0 and value.dtype.kind != "O"
    return not isinstance(value, (*_PLAIN_VALUES, bytes, bytearray))
