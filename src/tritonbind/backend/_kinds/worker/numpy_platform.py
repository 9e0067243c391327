"""What `_platform` is in a worker: tensors made of NumPy arrays, and the host's log and metrics."""

from __future__ import annotations

import ctypes
import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy

from .main_loop import open_loop as open_loop

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .remote import RemoteHost

host = cast("RemoteHost", None)
"""Set as the worker starts."""

blank = object.__new__


def _enum(name: str, members: str) -> Any:
    return enum.IntEnum(name, members, start=0)


DataType = _enum(
    "DataType",
    "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES BF16",
)
ErrorCode = _enum(
    "ErrorCode",
    "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS CANCELLED",
)
LogLevel = _enum("LogLevel", "INFO WARN ERROR VERBOSE")
MemoryType = _enum("MemoryType", "CPU CPU_PINNED GPU")
MetricKind = _enum("MetricKind", "COUNTER GAUGE HISTOGRAM")


class Failure(Exception):
    """An error of the server's."""


# fmt: off
class UnknownError(Failure): ...
class InternalError(Failure): ...
class NotFoundError(Failure): ...
class InvalidArgumentError(Failure): ...
class UnavailableError(Failure): ...
class UnsupportedError(Failure): ...
class AlreadyExistsError(Failure): ...
class CancelledError(Failure): ...
# fmt: on


_CODES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "O"]
TRITON_TO_NUMPY_DTYPE = {DataType(n): numpy.dtype(code).type for n, code in enumerate(_CODES, 1)}
_STORED_AS = {each: numpy.dtype(kind) for each, kind in TRITON_TO_NUMPY_DTYPE.items()}
_BY_DTYPE = {dtype: each for each, dtype in _STORED_AS.items() if dtype.kind != "O"}
_BYTES, _BF16 = DataType.BYTES, DataType.BF16
_STORED_AS |= {_BYTES: numpy.dtype("u1"), _BF16: numpy.dtype("u2")}


async def send_paced(send: Callable[[], object]) -> None:
    await host.send_paced(send)


def to_config_type(data_type: Any) -> str:
    return "TYPE_STRING" if data_type == _BYTES else f"TYPE_{data_type.name}"


def to_data_type(data_type: Any) -> Any:
    if isinstance(data_type, DataType):
        return data_type
    for each in _STORED_AS:
        if isinstance(data_type, str) and data_type in (each.name, to_config_type(each)):
            return each
    try:
        dtype = numpy.dtype("V" if data_type is None else data_type)
    except TypeError:
        raise InvalidArgumentError(f"{data_type!r} is not a data type") from None
    if dtype.kind in "OSUT":
        return _BYTES
    known = _BF16 if dtype.name == "bfloat16" else _BY_DTYPE.get(dtype.newbyteorder("="))
    if known is None:
        raise InvalidArgumentError(f"Triton has no data type for {dtype}")
    return known


class View:
    """A contiguous tensor in host memory. `array` has BF16 as UINT16, and BYTES encoded."""

    __slots__ = ("array", "data_type", "shape")
    memory_type = MemoryType.CPU

    def __init__(self, data_type: Any, shape: tuple[int, ...], memory: Any) -> None:
        self.data_type, self.shape = data_type, shape
        if type(memory) is bytes:
            memory = bytearray(memory)
        if data_type is _BYTES:
            self.array: NDArray[Any] = numpy.frombuffer(memory, numpy.uint8)
        else:
            self.array = numpy.ndarray(shape, _STORED_AS[data_type], memory)

    @staticmethod
    def from_object(array: NDArray[Any]) -> View:
        if numpy.any(getattr(array, "mask", False)):
            raise InvalidArgumentError("the array has masked elements: call filled() first")
        data_type = to_data_type(array.dtype)
        if data_type is _BYTES:
            return encode_bytes(View, array.ravel().tolist(), array.shape)
        if data_type is _BF16:
            array = array.view(f"{array.dtype.byteorder}u2")
        return _view_of(data_type, numpy.require(array, _STORED_AS[data_type], ["C", "A", "E"]))

    @staticmethod
    def from_dlpack(source: Any) -> View:
        if isinstance(source, numpy.ndarray):
            return View.from_object(source)
        if hasattr(source, "resolve_neg"):
            # PyTorch exports no tensor that needs a gradient, and forgets a pending negation.
            source = source.detach().resolve_neg()
        capsule = _Capsule(source.__dlpack__() if hasattr(source, "__dlpack__") else source)
        if capsule.tensor.device_type not in (_DL_CPU, _DL_CUDA_HOST):
            raise UnsupportedError("a worker takes only tensors in host memory: copy it there")
        is_bfloat = (capsule.tensor.code, capsule.tensor.bits) == (_DL_BFLOAT, 16)
        if is_bfloat:
            capsule.tensor.code = _DL_UINT
        view = View.from_object(_writable(numpy.from_dlpack(capsule)))
        return _view_of(_BF16, view.array) if is_bfloat else view

    def as_numpy(self) -> NDArray[Any]:
        if self.data_type is _BYTES:
            elements = decode_bytes(self)
            return numpy.fromiter(elements, numpy.object_, len(elements)).reshape(self.shape)
        if self.data_type is not _BF16:
            return self.array
        try:
            import ml_dtypes
        except ImportError:
            raise UnsupportedError("NumPy has no BF16: install ml_dtypes, or use DLPack") from None
        typed: NDArray[Any] = self.array.view(ml_dtypes.bfloat16)
        return typed

    def to_host(self) -> View:
        return self

    def __dlpack__(self, *, copy: bool | None = None, **_: object) -> Any:
        capsule = _Capsule((self.array.copy() if copy else _writable(self.array)).__dlpack__())
        if self.data_type is _BF16:
            capsule.tensor.code = _DL_BFLOAT
        return capsule.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DL_CPU, 0


def _view_of(data_type: Any, array: NDArray[Any]) -> View:
    view = object.__new__(View)
    view.data_type, view.shape, view.array = data_type, array.shape, array
    return view


def lend_array(_: type[View], array: Any) -> View | None:
    if type(array) is not numpy.ndarray or not array.flags.c_contiguous:
        return None
    data_type = _BY_DTYPE.get(array.dtype)
    return None if data_type is None else _view_of(data_type, array)


def array_over(view: Any) -> NDArray[Any] | None:
    is_plain = type(view) is View and view.data_type < _BYTES
    return view.array if is_plain else None


def bytes_of(view: Any) -> memoryview:
    if type(view) is not View:  # A function's result is converted by tritonbind itself.
        view = View.from_object(view.to_host().as_numpy())
    return view.array.data.cast("B") if view.array.size else memoryview(b"")


def import_tensor(_: type[View], source: Any) -> View:
    return _view_of(DataType.UINT8, numpy.frombuffer(source, numpy.uint8))


def encode_bytes(_: type[View], elements: list[Any], shape: Sequence[int]) -> View:
    encoded = bytearray()
    for index, element in enumerate(elements):
        try:
            data = element.encode() if isinstance(element, str) else element
        except UnicodeError:
            message = f"element {index} has a lone surrogate, which UTF-8 cannot encode"
            raise InvalidArgumentError(message) from None
        encoded += len(data).to_bytes(4, "little")
        encoded += data
    return View(_BYTES, tuple(shape), encoded)


def decode_bytes(view: View) -> list[bytes]:
    data, elements, end = view.array.tobytes(), [], 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        elements.append(data[start:end])
    if end > len(data):
        raise InvalidArgumentError(f"BYTES element {len(elements) - 1} runs past the buffer's end")
    if view.data_type is _BYTES and len(elements) != math.prod(view.shape):
        raise InvalidArgumentError(f"{len(elements)} BYTES elements do not fill {view.shape}")
    return elements


_DL_CPU, _DL_CUDA_HOST = 1, 3
_DL_UINT, _DL_BFLOAT = 1, 4
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """Its leading fields. NumPy has no BF16, so the type's code is changed on the way."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Capsule:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule
        try:
            self.tensor = _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))
        except ValueError:
            raise InvalidArgumentError("not a DLPack capsule, or one that was consumed") from None

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


class _Writable:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def _writable(array: NDArray[Any]) -> NDArray[Any]:
    """DLPack before 1.0 has no read-only flag: NumPy sets it on the way in, and refuses it out."""
    return array if array.flags.writeable else numpy.asarray(_Writable(array))


def log_message(level: int, file: str, line: int, message: str) -> None:
    host.request("log", level, file, line, message)


class MetricFamily:
    def __init__(self, kind: int, name: str, description: str) -> None:
        self.handle = host.create("metric_family", kind, name, description)


class Metric:
    def __init__(
        self,
        family: MetricFamily,
        labels: Mapping[str, str] | None,
        *,
        buckets: Iterable[float] | None,
    ) -> None:
        bounds = None if buckets is None else list(buckets)
        self._handle = host.create("metric", family.handle.key, labels, bounds)

    @property
    def value(self) -> float:
        return float(host.request("metric_value", self._handle.key))

    def increment(self, value: float) -> None:
        host.request("update_metric", self._handle.key, "increment", value)

    def set_value(self, value: float) -> None:
        host.request("update_metric", self._handle.key, "set_value", value)

    def observe(self, value: float) -> None:
        host.request("update_metric", self._handle.key, "observe", value)
