"""Answers each batch of requests with one run of an `ArrayModel`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Generator, Hashable, Sequence
from typing import Any

from _tritonbind_model.place import Place
from _tritonbind_model.port import Served, platform
from _tritonbind_model.runner import Runner

from .batching import Batcher, Batching
from .cancelling import cancelled_with, tell_cancelled
from .model import ArrayModel, Outputs, Request


class ArrayRunner(Runner):
    """One instance of an `ArrayModel`."""

    def __init__(
        self,
        model: ArrayModel,
        config: dict[str, Any],
        place: Place,
        batching: Batcher | None = None,
    ) -> None:
        overlaps = not (config["max_batch_size"] or "sequence_batching" in config)
        super().__init__(model, config, place, overlaps=overlaps)
        self._batching = batching or Batching(config, keeps_rows=model.keeps_rows)

    def _run(self, batch: Sequence[Served]) -> None:
        model: ArrayModel = self._model
        if len(batch) == 1:
            requests = [Request(batch[0])]
            model.prepare(requests[0])
        elif not (requests := self._mergeable(batch)):
            return
        result = model.run(self._batching.stack(requests), requests)
        if model.is_streaming and isinstance(result, Generator):
            self._stream(requests, result)
        elif model.is_streaming and isinstance(result, AsyncGenerator):
            self._await(batch, self._stream_async(requests, result))
        elif model.is_streaming:
            raise TypeError(f"the function must return a generator, not {type(result).__name__}")
        elif model.may_be_async and type(result) is not dict and inspect.isawaitable(result):
            self._await(batch, self._respond_later(requests, result))
        else:
            self._respond(requests, result)

    def _mergeable(self, batch: Sequence[Served]) -> list[Request]:
        """The requests that are left to run together. The others are answered here."""
        groups: dict[Hashable, list[Request]] = {}
        for served in batch:
            try:
                request = Request(served)
                groups.setdefault(self._model.prepare(request), []).append(request)
            except Exception as error:
                self._fail([served], error)
        first, *others = groups.values() or [[]]
        for requests in others:
            self.execute([request.served for request in requests])
        return first

    def _describe(self, summary: str, error: BaseException) -> str:
        if self._model.has_own_frames:
            return super()._describe(summary, error)
        return f"{summary}: {error}"

    def _shares(self, requests: list[Request], result: object) -> Sequence[Outputs | Exception]:
        return self._batching.deal(self._model.to_outputs(result), requests)

    def _respond(self, requests: list[Request], result: object) -> None:
        for position, share in enumerate(self._shares(requests, result)):
            try:
                if isinstance(share, Exception):
                    self._fail([requests[position].served], share)
                else:
                    requests[position].served.answer((share.items(), None, None))
            except Exception as error:
                self._fail([requests[position].served], error)

    async def _respond_later(self, requests: list[Request], result: Awaitable[object]) -> None:
        with cancelled_with(requests):
            self._respond(requests, await result)

    def _stream(self, requests: list[Request], results: Generator[Any, None, Any]) -> None:
        listeners = set(requests)
        with contextlib.closing(results):
            for result in results:
                for share in zip(requests, self._shares(requests, result), strict=True):
                    self._send(listeners, *share)
                if not listeners:
                    break
        _finish(listeners)

    async def _stream_async(
        self, requests: list[Request], results: AsyncGenerator[Any, None]
    ) -> None:
        listeners = set(requests)
        with cancelled_with(requests):
            async with contextlib.aclosing(results):
                async for result in results:
                    for share in zip(requests, self._shares(requests, result), strict=True):
                        await platform().send_paced(
                            functools.partial(self._send, listeners, *share)
                        )
                    if not listeners:
                        break
            _finish(listeners)

    def _send(self, listeners: set[Request], request: Request, share: Outputs | Exception) -> None:
        """Send a request its share, or take it off the listeners."""
        if request.served.is_cancelled():
            tell_cancelled(request)
        elif not isinstance(share, Exception):
            with contextlib.suppress(Exception):  # The request has ended, and has been told why.
                return request.served.send((share.items(), None, None), False)
        elif request in listeners:
            self._fail([request.served], share)
        listeners.discard(request)


def _finish(requests: set[Request]) -> None:
    for request in requests:
        with contextlib.suppress(Exception):
            request.served.send(None, True)
