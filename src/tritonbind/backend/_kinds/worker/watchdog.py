"""Tells when a worker is stuck."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Protocol

from .... import capi
from .. import ModelSpec
from .process import Process

TIME_LIMIT_PARAMETER = "execute_timeout_seconds"

_LEAST_PATIENCE = 5.0
_SHORTEST_HANG = 0.5


class ServerState(Protocol):
    """Whether somebody waits for a model to end."""

    def stop_timeout(self) -> int | None:
        """The seconds that its stop may take; None unless the server is stopping."""

    def is_unloading(self, name: str, version: int, /) -> bool: ...


class Limits:
    """What the workers of one model are held to."""

    def __init__(self, spec: ModelSpec, server: ServerState) -> None:
        self.spec = spec
        self.server = server
        self.execute_seconds = _time_limit(spec)
        self.longest_silence = 0.0
        self.has_given_up = False
        """Set when a worker had to be ended for an unload or a stop. None is started again."""

    @property
    def patience(self) -> float:
        """Slow is not stuck: a model may take twice as long as it ever has."""
        return max(_LEAST_PATIENCE, self.execute_seconds or 2 * self.longest_silence)


class Watchdog:
    """Ends a worker that is over its time limit, or that holds up an unload or a stop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._progress = 0
        self._silent_since = time.monotonic()
        self._stop_deadline = math.inf

    def __call__(self, process: Process) -> None:
        limits, now = self._limits, time.monotonic()
        if (limit := limits.execute_seconds) and now - (process.executing_since or now) > limit:
            reason = f"was ended, as execute ran for more than {limit:g} s"
            return process.end(capi.UnavailableError, reason)
        if (timeout := limits.server.stop_timeout()) is not None:
            self._stop_deadline = min(self._stop_deadline, now + timeout)
        silence = now - self._silent_since
        if process.progress != self._progress or not process.is_busy:
            limits.longest_silence = max(limits.longest_silence, silence)
            self._progress, self._silent_since = process.progress, now
        elif silence > _SHORTEST_HANG and (verdict := self._verdict(process, silence)):
            if not process.is_finalizing:
                limits.has_given_up = True
            process.end(verdict, f"was ended for an unload or a stop, after {silence:.1f} s")

    def _verdict(self, process: Process, silence: float) -> type[capi.TritonError] | None:
        limits, is_stopping = self._limits, self._stop_deadline < math.inf
        is_unwanted = all(each.is_cancelled() for each in process.requests())
        if is_stopping and process.executing_since and is_unwanted:
            return capi.CancelledError
        if time.monotonic() >= self._stop_deadline:
            return capi.UnavailableError
        if silence > limits.patience and (
            is_stopping
            or process.is_finalizing
            or limits.server.is_unloading(limits.spec.name, limits.spec.version)
        ):
            return capi.UnavailableError
        return None


def _time_limit(spec: ModelSpec) -> float | None:
    if (text := spec.parameter(TIME_LIMIT_PARAMETER)) is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise capi.InvalidArgumentError(
        f"{TIME_LIMIT_PARAMETER} of model {spec.name!r} must be a positive number, not {text!r}"
    )
