"""Tells when a worker is stuck."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from _tritonbind_model.spec import ModelSpec

from .... import capi
from .process import Process

_SHORTEST_HANG = 0.5


class ServerState(Protocol):
    """Whether somebody waits for a model to end."""

    def is_stopping(self) -> bool: ...
    def exit_timeout(self) -> int | None:
        """In seconds; None before the server has started, unless it is to stop."""

    def count_serving(self, name: str, version: int, /) -> int | None:
        """How many such models are loaded or loading; None if that cannot be told."""


class TimeLimits:
    """What the workers of one model are held to."""

    def __init__(
        self, spec: ModelSpec, server: ServerState, is_retired: Callable[[], bool]
    ) -> None:
        self.server = server
        self.is_retired = is_retired
        self.execute_seconds = spec.positive("execute_timeout_seconds", float)
        self.has_given_up = False
        """Set when a worker had to be ended for an unload or a stop. None is started again."""


class Watchdog:
    """Ends a worker that is over its time limit, or that is silent for the exit timeout after its
    model was unloaded or replaced. A stop keeps its own time, and then calls `abandon`.
    """

    def __init__(self, limits: TimeLimits) -> None:
        self._limits = limits
        self._progress = -1
        self._silent_since = self._awaited_since = time.monotonic()

    def __call__(self, process: Process) -> None:
        limits, now = self._limits, time.monotonic()
        if (limit := limits.execute_seconds) and now - (process.executing_since or now) > limit:
            reason = f"was ended, as execute ran for more than {limit:g} s"
            return process.end(capi.UnavailableError, reason)
        if process.progress != self._progress or not process.is_busy:
            self._progress = process.progress
            self._silent_since = self._awaited_since = now
        elif now - self._silent_since > _SHORTEST_HANG:
            self._judge(process, now)

    def _judge(self, process: Process, now: float) -> None:
        limits, is_stopping = self._limits, self._limits.server.is_stopping()
        if is_stopping and _has_nothing_to_lose(process):
            limits.has_given_up = True
            return process.end(capi.CancelledError, "was ended for a stop, as nobody waits for it")
        if is_stopping:
            is_awaited = process.abilities is None
        else:
            is_awaited = process.is_finalizing or limits.is_retired()
        if not is_awaited or (timeout := limits.server.exit_timeout()) is None:
            self._awaited_since = now
        elif now - self._awaited_since > max(timeout, limits.execute_seconds or 0):
            if not process.is_finalizing:
                limits.has_given_up = True
            reason = f"was ended, as it held up an unload for the exit timeout of {timeout} s"
            process.end(capi.UnavailableError, reason)


def _has_nothing_to_lose(process: Process) -> bool:
    """Whether it works only on cancelled requests, and has no `finalize` to run after them."""
    if process.abilities is None or "finalize" in process.abilities or not process.executing_since:
        return False
    return all(each.is_cancelled() for each in process.requests())
