"""Submits the requests of one turn of an event loop as one burst."""

from __future__ import annotations

import asyncio
from typing import Any

from .. import _native
from .model import Model
from .streams import AsyncResponseIterator

# How long the loop stands back for each request. It could not run beside a Python model anyway.
_SECONDS_OF_A_QUICK_REQUEST = 200e-6
_MOST_BURSTS_BETWEEN_TRIALS = 1024


class Gatherer:
    """The requests to one model.

    Waking a quick model for each request, and passing the GIL to it and back, costs more than the
    model does. So the loop stands back until the whole burst is answered. For a model that takes
    longer, it tries that less and less often.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        # In one attribute, since an application may be served by several threads' loops.
        self._open: tuple[asyncio.AbstractEventLoop, _native.Burst] | None = None
        self._bursts_until_trial = self._bursts_between_trials = 0

    def submit(self, inputs: dict[str, Any], options: dict[str, Any]) -> AsyncResponseIterator:
        """As `Model.async_infer`, but the request leaves once the loop has run its other tasks."""
        model, loop, joinable = self.model, asyncio.get_running_loop(), self._open
        if joinable is None or joinable[0] is not loop:
            joinable = self._open = loop, _native.Burst()
            loop.call_soon(self._send, joinable[1])
        request = model.create_request(inputs=inputs, **options) if options else None
        return model._submit(AsyncResponseIterator, request, inputs, True, joinable[1])

    def _send(self, burst: _native.Burst) -> None:
        self._open = None
        self._bursts_until_trial -= 1
        if self._bursts_until_trial >= 0:
            burst.submit(0)
        elif burst.submit(len(burst) * _SECONDS_OF_A_QUICK_REQUEST):
            self._bursts_between_trials = 0
        else:
            self._bursts_until_trial = skipped = self._bursts_between_trials
            self._bursts_between_trials = min(2 * skipped + 1, _MOST_BURSTS_BETWEEN_TRIALS)
