"""The `Platform` of the process that has Triton."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from _tritonbind_model.data import Raw

from .. import _native, capi
from .._aio.loop_thread import LoopThread
from .._aio.wakeup import readable
from .._telemetry.metrics import Metric
from .._tensor.tensor import Tensor


class LocalPlatform:
    def log(self, level: int, file: str, line: int, message: str) -> None:
        capi.log_message(capi.LogLevel(int(level)), file, line, message)

    def metric_family(self, kind: int, name: str, description: str) -> capi.MetricFamily:
        return capi.MetricFamily(capi.MetricKind(int(kind)), name, description)

    def metric(
        self, family: Any, labels: Mapping[str, str] | None, buckets: Iterable[float] | None
    ) -> Metric:
        return Metric(family, labels, buckets=buckets)

    def from_gpu(self, source: Any) -> Raw:
        tensor = Tensor.from_dlpack(source)
        return Raw(tensor.data_type, tensor.shape, tensor, is_on_gpu=True)

    def open_loop(self, name: str) -> LoopThread:
        # Models block inside `async def` all the time, so on a shared loop one would stall the
        # others, and deadlock when it called one of them.
        return LoopThread(name)

    async def send_paced(self, send: Callable[[], object]) -> None:
        if (stream := _native.call_paced(send)) is not None:
            await readable(stream)
