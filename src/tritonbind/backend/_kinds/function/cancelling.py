"""Ends a function's work when its clients have left."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..._api.errors import TritonError, TritonModelException
from ..._api.request import InferenceRequest
from ..._api.response import TRITONSERVER_RESPONSE_COMPLETE_FINAL as FINAL
from ..._api.response import InferenceResponse

if TYPE_CHECKING:
    import asyncio

# Triton tells a backend of a cancellation only when it asks.
_SECONDS_BETWEEN_CHECKS = 0.05


def tell_cancelled(request: InferenceRequest) -> None:
    """End a request, unless it has ended."""
    error = TritonError("the request was cancelled", TritonError.CANCELLED)
    with contextlib.suppress(TritonModelException):
        request.get_response_sender().send(InferenceResponse(error=error), FINAL)


@contextlib.contextmanager
def cancelled_with(requests: list[InferenceRequest]) -> Iterator[None]:
    """Cancel what the block awaits once all the requests are cancelled, and go on after it."""
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    watch = _Watch(requests, task)
    try:
        yield
    except asyncio.CancelledError:
        if not watch.has_fired:
            raise
        for request in requests:
            tell_cancelled(request)
    finally:
        watch.timer.cancel()


class _Watch:
    def __init__(self, requests: list[InferenceRequest], task: asyncio.Task[object]) -> None:
        self._requests, self._task = requests, task
        self.has_fired = False
        self._check_later()

    def _check_later(self) -> None:
        self.timer = self._task.get_loop().call_later(_SECONDS_BETWEEN_CHECKS, self._check)

    def _check(self) -> None:
        if all(request.is_cancelled() for request in self._requests):
            self.has_fired = self._task.cancel()
        else:
            self._check_later()
