"""Ends a function's work when its clients have left."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from _tritonbind_model.enums import ErrorCode

from .model import Request

# Triton tells a backend of a cancellation only when it asks.
_SECONDS_BETWEEN_CHECKS = 0.05


def tell_cancelled(request: Request) -> None:
    """End a request, unless it has ended."""
    with contextlib.suppress(Exception):
        request.served.send(
            ((), (int(ErrorCode.CANCELLED), "the request was cancelled"), None), True
        )


@contextlib.contextmanager
def cancelled_with(requests: list[Request]) -> Iterator[None]:
    """Cancel what the block awaits once all the requests are cancelled, and go on after it."""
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
    def __init__(self, requests: list[Request], task: asyncio.Task[object]) -> None:
        self._requests, self._task = requests, task
        self.has_fired = False
        self._check_later()

    def _check_later(self) -> None:
        self.timer = self._task.get_loop().call_later(_SECONDS_BETWEEN_CHECKS, self._check)

    def _check(self) -> None:
        if all(request.served.is_cancelled() for request in self._requests):
            self.has_fired = self._task.cancel()
        else:
            self._check_later()
