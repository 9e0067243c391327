"""Submits the requests that reach an event loop together as one burst."""

from __future__ import annotations

import asyncio
from typing import Any

from .. import _native
from .model import Model
from .streams import AsyncResponseIterator

# How long the loop stands back for each request. It could not run beside a Python model anyway.
_SECONDS_OF_A_QUICK_REQUEST = 200e-6
# A burst that waits for others is complete when none has joined it for this many turns of the loop.
_QUIET_TURNS = 20
_LARGEST_BURST = 64
_MOST_BETWEEN_TRIALS = 255


class Gatherer:
    """The requests to one model.

    Waking a quick model for each request, and passing the GIL to it and back, costs more than the
    model does. So the loop stands back until a whole burst is answered.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        # In one attribute, since an application may be served by several threads' loops.
        self._open: tuple[asyncio.AbstractEventLoop, _native.Burst] | None = None
        self._standing_back, self._waiting = _Trials(), _Trials()

    def submit(
        self, inputs: dict[str, Any], options: dict[str, Any], trickles: bool = False
    ) -> AsyncResponseIterator:
        """As `Model.async_infer`, but the request leaves once the loop has run its other tasks.

        If requests `trickle` in, one in several turns of the loop, it may wait for others.
        """
        model, loop, joinable = self.model, asyncio.get_running_loop(), self._open
        if joinable is None or joinable[0] is not loop:
            joinable = self._open = loop, _native.Burst()
            is_quick = self._standing_back.is_due()
            if is_quick and trickles and self._waiting.is_due():
                loop.call_soon(self._gather, joinable[1], 0, 0)
            else:
                loop.call_soon(self._send, joinable[1], is_quick)
        request = model.create_request(inputs=inputs, **options) if options else None
        return model._submit(AsyncResponseIterator, request, inputs, True, joinable[1])

    def _gather(self, burst: _native.Burst, last_size: int, quiet_turns: int) -> None:
        quiet_turns = quiet_turns + 1 if (size := len(burst)) == last_size else 0
        if quiet_turns < _QUIET_TURNS and size < _LARGEST_BURST:
            asyncio.get_running_loop().call_soon(self._gather, burst, size, quiet_turns)
        else:
            self._waiting.note(size > 1)
            self._send(burst, True)

    def _send(self, burst: _native.Burst, stands_back: bool) -> None:
        self._open = None
        if stands_back:
            self._standing_back.note(burst.submit(len(burst) * _SECONDS_OF_A_QUICK_REQUEST))
        else:
            burst.submit(0)


class _Trials:
    """What does not pay is tried less and less often."""

    def __init__(self) -> None:
        self._until_next = self._between = 0

    def is_due(self) -> bool:
        self._until_next -= 1
        return self._until_next < 0

    def note(self, has_paid: bool) -> None:
        self._until_next = 0 if has_paid else self._between
        self._between = 0 if has_paid else min(2 * self._between + 1, _MOST_BETWEEN_TRIALS)
