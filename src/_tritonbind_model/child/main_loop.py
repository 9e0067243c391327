"""A worker's event loop. It runs on the main thread, whenever that is not inside a plain method."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import warnings
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from ..waking import keep_waking

_Result = TypeVar("_Result")
_SECONDS_TO_WIND_UP = 0.5


class MainLoop:
    """A `Loop`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        # A loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine that raises nothing, in the caller's context."""
        task = self._open().create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def run(self, awaitable: Awaitable[_Result]) -> _Result:
        """Wait for a result."""

        async def result() -> _Result:
            return await awaitable

        if threading.current_thread() is threading.main_thread():
            return self._open().run_until_complete(result())
        if self._loop is not None and self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(result(), self._loop).result()
        return asyncio.run(result())

    def run_until_readable(self, line: int) -> None:
        """Let the tasks go on until the host calls. With no loop, return at once."""
        if (loop := self._loop) is None or loop.is_closed():
            return
        readable = loop.create_future()
        loop.add_reader(line, lambda: None if readable.done() else readable.set_result(None))
        while not readable.done():
            # A task that calls sys.exit(), or stops the loop, would end the worker.
            with contextlib.suppress(SystemExit, KeyboardInterrupt, RuntimeError):
                loop.run_until_complete(readable)
        loop.remove_reader(line)

    def close(self) -> None:
        """Cancel what still runs."""
        loop, self._loop = self._loop, None
        if loop is not None and (unfinished := asyncio.all_tasks(loop)):
            for task in unfinished:
                task.cancel()
            loop.run_until_complete(asyncio.wait(unfinished, timeout=_SECONDS_TO_WIND_UP))

    def _open(self) -> asyncio.AbstractEventLoop:
        if self._loop is not None and not self._loop.is_closed():
            return self._loop
        if self._loop is None:
            # The model may have asked for this thread's loop already, and made objects on it.
            with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
                warnings.simplefilter("ignore", DeprecationWarning)
                self._loop = asyncio.get_event_loop()
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        keep_waking(self._loop)
        return self._loop
