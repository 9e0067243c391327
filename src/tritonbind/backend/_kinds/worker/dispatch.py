"""Hands batches to one worker, and its answers to their requests."""

from __future__ import annotations

import collections
import io
import select
import time
from typing import TypeAlias

from _tritonbind_model.api.errors import describe
from _tritonbind_model.failure import code_of
from _tritonbind_model.port import Served
from _tritonbind_model.runner import fail
from _tritonbind_model.wire.line import Gone, PipeLine
from _tritonbind_model.wire.peer import Answers, Packed, Peer

from .services import Services

Batch: TypeAlias = list[tuple[Served, Packed]]

# So long may an answer wait for those of the batches behind it.
_SECONDS_TO_HOLD = 0.002


class Dispatcher:
    """Several batches go in one message, and their answers wake this thread once.

    All but the last batch's come on the line `early`, which nobody waits on unless they are late.
    When that line is full, the worker rings `bell`.
    """

    def __init__(
        self,
        model_name: str,
        peer: Peer,
        services: Services,
        main: PipeLine,
        early: PipeLine,
        bell: PipeLine,
        far_end: io.FileIO,
    ) -> None:
        self.executing_since: float | None = None
        self.batches_done = 0
        self._model_name = model_name
        self._far_end = far_end
        self._peer, self._services = peer, services
        self._main, self._early, self._bell = main, early, bell

    def run(self, batches: collections.deque[Batch]) -> None:
        """Take batches off as the worker begins them. After `Gone`, the rest can run elsewhere."""
        # Plain loops, here and below: before CPython 3.12 a comprehension costs a call.
        peer, requests, keys = self._peer, self._services.requests, self._services.keys
        sent = []
        for batch in batches:
            fields = []
            for served, inputs in batch:
                key = next(keys)
                requests[key] = served
                fields.append((key, peer.place(inputs), served.details()))
            sent.append(fields)
        first = batches[0]
        try:
            peer.write(self._main, ("execute", (sent,)))
            self.executing_since = time.monotonic()
            batches.popleft()
            self._deliver(self._collect(batches) if batches else peer.end_call(self._main), False)
        except Gone:
            if self.executing_since and self._is_unread():
                batches.appendleft(first)
            raise
        finally:
            self.executing_since = None
            if batches:
                for fields in sent[-len(batches) :]:
                    for key, _, _ in fields:
                        requests.pop(key, None)

    def _is_unread(self) -> bool:
        unread = select.poll()
        unread.register(self._far_end, select.POLLIN)
        return bool(unread.poll(0))

    def _collect(self, batches: collections.deque[Batch]) -> Answers:
        """Deliver the answers of all batches but the last, and return those."""
        held_until = time.monotonic() + _SECONDS_TO_HOLD
        while True:
            if (left := held_until - time.monotonic()) > 0:
                if self._main.wait(self._bell, milliseconds=left * 1000):
                    break
                self._early.read_ahead()
            else:
                self._take_early(batches, at_once=True)
                if not batches or self._main.wait(self._early):
                    break
            list(self._bell.arrived())
        try:
            last: Answers = self._peer.end_call(self._main)
        except Gone:
            self._take_early(batches, at_once=True)
            raise
        self._take_early(batches, at_once=False)
        return last

    def _take_early(self, batches: collections.deque[Batch], *, at_once: bool) -> None:
        for answers in self._peer.arrived(self._early):
            self.executing_since = time.monotonic()
            batches.popleft()
            self._deliver(answers, at_once)

    def _deliver(self, answers: Answers, at_once: bool) -> None:
        self.batches_done += 1
        for key, packed in answers:
            reply = self._peer.borrow(packed)
            if (served := self._services.requests.pop(key, None)) is None:
                continue
            try:
                if at_once:
                    served.send(reply, True)
                else:
                    served.answer(reply)
            except Exception as error:
                message = describe(f"model {self._model_name!r} failed", error)
                fail([served], code_of(error), message)
