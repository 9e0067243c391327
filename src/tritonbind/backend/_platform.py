"""All that `_api` and `Runner` take from the rest of tritonbind.

A worker may have nothing but NumPy, so there `_kinds/worker/remote_platform.py` takes this module's
place. A name that is added here has to be added there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._native import blank
from .._telemetry.metrics import Metric
from .._tensor.tensor import Tensor
from ..capi import (
    DataType,
    ErrorCode,
    InternalError,
    InvalidArgumentError,
    LogLevel,
    MemoryType,
    MetricFamily,
    MetricKind,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
    log_message,
)
from ..capi import TritonError as Failure

if TYPE_CHECKING:
    from .._aio.loop_thread import LoopThread

__all__ = [
    "DataType",
    "ErrorCode",
    "Failure",
    "InternalError",
    "InvalidArgumentError",
    "LogLevel",
    "MemoryType",
    "Metric",
    "MetricFamily",
    "MetricKind",
    "NotFoundError",
    "UnavailableError",
    "UnsupportedError",
    "blank",
    "from_gpu",
    "log_message",
    "open_loop",
    "send_paced",
]


def from_gpu(source: Any) -> tuple[int, tuple[int, ...], object]:
    """The type and shape of a DLPack object or capsule, and what holds its memory."""
    tensor = Tensor.from_dlpack(source)
    return tensor.data_type, tensor.shape, tensor


def open_loop(name: str) -> LoopThread:
    """The event loop for the async methods of one instance."""
    # Models block inside `async def` all the time, so on a shared loop one would stall the others,
    # and deadlock when it called one of them.
    from .._aio.loop_thread import LoopThread

    return LoopThread(name)


async def send_paced(send: Callable[[], object]) -> None:
    """Call what sends one response. If its stream is at `max_buffered`, only this task waits."""
    from .._aio import wakeup

    await wakeup.send_paced(send)
