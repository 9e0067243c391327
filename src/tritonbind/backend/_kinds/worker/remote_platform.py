"""What `_platform` is in a worker: Triton's names and numbers, and the host's log and metrics."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, cast

from .main_loop import open_loop as open_loop

if TYPE_CHECKING:
    from .remote import RemoteHost

host = cast("RemoteHost", None)
"""Set as the worker starts."""

blank = object.__new__


class _Enum(enum.IntEnum):
    """It prints as the extension's enums do."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    __str__ = __repr__


def _enum(name: str, members: str) -> Any:
    return cast(Any, _Enum)(name, members, start=0)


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


async def send_paced(send: Callable[[], object]) -> None:
    await host.send_paced(send)


def from_gpu(source: object) -> NoReturn:
    raise UnsupportedError(
        "a worker takes only tensors in host memory: copy it there, or use "
        "python_backend='in_process'"
    )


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
