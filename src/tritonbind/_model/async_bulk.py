"""A data set through a model, under asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, NoReturn

from .. import _native
from .._aio.wakeup import readable
from .bulk import Bulk, Row
from .response import InferenceResponse

# Rows that never have to wait would otherwise starve the rest of the event loop.
_SECONDS_BETWEEN_YIELDS = 0.001


class AsyncResponses(Bulk, AsyncGenerator[InferenceResponse, None]):
    """What `Model.async_map` gives."""

    _feeder: _Feeder | None = None
    _turn_ends = 0.0

    def __del__(self) -> None:
        if self._feeder is not None:
            with contextlib.suppress(RuntimeError):  # Its loop is closed.
                self._feeder.task.get_loop().call_soon_threadsafe(self._feeder.stop)

    async def __anext__(self) -> InferenceResponse:
        if not self._in_use.acquire(False):
            raise RuntimeError("asynchronous generator is already running")
        try:
            if time.monotonic() > self._turn_ends:
                await asyncio.sleep(0)
                self._turn_ends = time.monotonic() + _SECONDS_BETWEEN_YIELDS
                if isinstance(self._rows, AsyncIterable):
                    self._feeder = _Feeder(self._window, self._rows, self._concurrency)
                    self._rows = None
            while not self._is_closed:
                if response := self._window.take(self._factory, self._rows, False):
                    if self._feeder is not None:
                        self._feeder.has_room.set()
                    return response if response.error is None else self._checked(response)
                if not len(self._window) and (self._feeder is None or self._feeder.task.done()):
                    self._end()
                    if self._feeder is not None:
                        self._feeder.task.result()
                elif await readable(self._window):
                    self._turn_ends = time.monotonic() + _SECONDS_BETWEEN_YIELDS
            raise StopAsyncIteration
        finally:
            self._in_use.release()
            if self._is_closed:
                await self.aclose()
            # A traceback would keep this object, and so put off cancelling its requests.
            del self

    async def asend(self, value: None) -> InferenceResponse:
        return await anext(self)

    async def athrow(self, error: Any, *_: Any) -> NoReturn:
        await self.aclose()
        raise error

    async def aclose(self) -> None:
        if self._in_use.locked():
            raise RuntimeError("asynchronous generator is already running")
        self._end()
        feeder, self._feeder = self._feeder, None
        if feeder is not None:
            feeder.stop()
            # The source may not be used again until its task has left it.
            await asyncio.gather(feeder.task, return_exceptions=True)


class _Feeder:
    """A task reads async rows, since the next one may come only after a response."""

    def __init__(self, window: _native.Window, rows: AsyncIterable[Row], concurrency: int) -> None:
        self._window = window
        self._turn_ends: float | None = None
        self.has_room = asyncio.Event()
        self.task = asyncio.create_task(self._feed(rows, concurrency))
        self.task.add_done_callback(lambda _: window.end())

    def stop(self) -> None:
        self._window.close()
        if not self.task.cancel() and not self.task.cancelled():
            self.task.exception()  # Nobody is left to be told of it.

    async def _feed(self, rows: AsyncIterable[Row], concurrency: int) -> None:
        window, loop = self._window, asyncio.get_running_loop()
        async for row in rows:
            window.add(row)
            if self._turn_ends is None:
                self._turn_ends = time.monotonic() + _SECONDS_BETWEEN_YIELDS
                # It runs when this task waits, whether for room or for a row.
                loop.call_soon(self._flush)
            if len(window) >= concurrency:
                self.has_room.clear()
                await self.has_room.wait()
            elif time.monotonic() > self._turn_ends:
                await asyncio.sleep(0)

    def _flush(self) -> None:
        self._turn_ends = None
        self._window.flush()
