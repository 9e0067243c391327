"""Hands batches to one worker, and its answers to their requests."""

from __future__ import annotations

import collections
import select
import time
from typing import TypeAlias

from ..._api.errors import code_of, describe
from ..._port import NamedData, Served
from ..._runner import fail
from .line import Gone, Line
from .services import Services
from .wire import Answers, Peer

Batch: TypeAlias = list[tuple[Served, NamedData]]

# So long may an answer wait for those of the batches behind it.
_MILLISECONDS_TO_HOLD = 2


class Dispatcher:
    """Several batches go in one message, and their answers wake this thread once.

    All but the last batch's come on the line `early`, which nobody waits on unless they are late.
    """

    def __init__(
        self, model_name: str, peer: Peer, services: Services, main: Line, early: Line
    ) -> None:
        self.executing_since: float | None = None
        self.batches_done = 0
        self._model_name = model_name
        self._peer, self._services, self._main, self._early = peer, services, main, early
        self._main_only, self._either = select.poll(), select.poll()
        self._main_only.register(main.socket, select.POLLIN)
        for line in (main, early):
            self._either.register(line.socket, select.POLLIN)

    def run(self, batches: collections.deque[Batch]) -> None:
        """Take batches off as the worker begins them. After `Gone`, the rest can run elsewhere."""
        requests, keys, pack = self._services.requests, self._services.keys, self._peer.pack
        sent = [
            [(next(keys), pack(inputs), served.details()) for served, inputs in batch]
            for batch in batches
        ]
        for batch, fields in zip(batches, sent, strict=True):
            for (served, _), (key, _, _) in zip(batch, fields, strict=True):
                requests[key] = served
        try:
            self._peer.begin_call(self._main, "execute", sent)
            self._note_begun(batches)
            self._collect(batches)
        finally:
            self.executing_since = None
            for fields in sent[len(sent) - len(batches) :]:
                for key, _, _ in fields:
                    requests.pop(key, None)

    def _collect(self, batches: collections.deque[Batch]) -> None:
        if batches and not self._main_only.poll(_MILLISECONDS_TO_HOLD):
            while batches and self._main.socket.fileno() not in dict(self._either.poll()):
                self._take_early(batches, at_once=True)
        try:
            last = self._peer.end_call(self._main)
        except Gone:
            self._take_early(batches, at_once=True)
            raise
        if batches:
            self._take_early(batches, at_once=False)
        self._deliver(last, at_once=False)

    def _note_begun(self, batches: collections.deque[Batch]) -> None:
        self.executing_since = time.monotonic()
        batches.popleft()

    def _take_early(self, batches: collections.deque[Batch], *, at_once: bool) -> None:
        for answers in self._peer.arrived(self._early):
            self._note_begun(batches)
            self._deliver(answers, at_once=at_once)

    def _deliver(self, answers: Answers, *, at_once: bool) -> None:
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
