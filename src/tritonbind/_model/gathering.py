"""Submits the requests that come together as one burst."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from .. import _native
from .model import Model
from .streams import AsyncResponseIterator

# With no more than this many in flight, a request goes at once, unless a burst was lately larger.
_FEW = 4
_SMALL_BURSTS_IN_A_ROW = 8
# A burst is complete when none has joined it for this many turns of the loop, or at this age.
_QUIET_TURNS = 20
_OLDEST_SECONDS = 5e-3
# How long the loop stands back for a burst. It could not run beside a Python model anyway.
_SECONDS_TO_WAKE = 500e-6
_SECONDS_FOR_EACH = 8e-6
_SECONDS_FOR_EACH_IN_PYTHON = 30e-6
_MOST_BURSTS_BETWEEN_TRIALS = 1024


class Gatherer:
    """The requests to one model.

    Waking a quick model for each request, and passing the GIL to it and back, costs more than the
    model does. So its requests are gathered, and the loop stands back until all are answered. A
    model that takes longer than that gets each request at once, and nobody waits for it.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        # In one attribute, since an application may be served by several threads' loops.
        self._open: tuple[asyncio.AbstractEventLoop, _native.Burst] | None = None
        self._small_bursts_left = 0
        self._requests_until_trial = 0
        self._bursts_between_trials = 0

    def submit(
        self, inputs: dict[str, Any], options: dict[str, Any], in_flight: int
    ) -> AsyncResponseIterator:
        """As `Model.async_infer`. `in_flight` tells whether others are likely to follow."""
        model, burst = self.model, self._burst(in_flight)
        request = model.create_request(inputs=inputs, **options) if options else None
        return model._submit(AsyncResponseIterator, request, inputs, True, burst)

    def _burst(self, in_flight: int) -> _native.Burst | None:
        """The burst for a request to join, or None if it should go at once."""
        joinable = self._open
        if in_flight <= _FEW and joinable is None and self._small_bursts_left <= 0:
            return None
        loop = asyncio.get_running_loop()
        if joinable is not None and joinable[0] is loop:
            return joinable[1]
        signature = self.model._signature()
        self._requests_until_trial -= 1
        if not signature.has_plain_queue or self._requests_until_trial >= 0:
            self._small_bursts_left = 0
            return None
        self._open = loop, (burst := _native.Burst())
        each = _SECONDS_FOR_EACH_IN_PYTHON if signature.is_python else _SECONDS_FOR_EACH
        loop.call_soon(self._gather, burst, each, time.monotonic(), 0, 0)
        return burst

    def _gather(
        self, burst: _native.Burst, seconds_each: float, began: float, last_size: int, quiet: int
    ) -> None:
        size = len(burst)
        quiet = quiet + 1 if size == last_size else 0
        if quiet < _QUIET_TURNS and time.monotonic() - began < _OLDEST_SECONDS:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._gather, burst, seconds_each, began, size, quiet)
            return
        self._open = None
        self._small_bursts_left -= 1
        if size > _FEW:
            self._small_bursts_left = _SMALL_BURSTS_IN_A_ROW
        if not burst.submit(_SECONDS_TO_WAKE + size * seconds_each):
            skipped = self._bursts_between_trials
            self._requests_until_trial = skipped * size
            self._bursts_between_trials = min(2 * skipped + 1, _MOST_BURSTS_BETWEEN_TRIALS)
        elif size > _FEW:
            self._bursts_between_trials = 0
