"""An event loop on a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from _tritonbind_model.waking import keep_waking

_Result = TypeVar("_Result")

_SECONDS_TO_WIND_UP = 0.5


class LoopThread:
    """Runs until it is closed."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        # A loop holds its tasks only weakly.
        self._pending: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine that raises nothing, in the caller's context."""
        self._loop.call_soon_threadsafe(self._begin, coroutine)

    def run(self, awaitable: Awaitable[_Result]) -> _Result:
        """Wait for a result, on another thread than the loop's."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("an async method cannot wait for another of the same instance")
        outcome: Future[_Result] = Future()

        async def settle() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:
                outcome.set_exception(error)

        self.start(settle())
        return outcome.result()

    def close(self) -> None:
        """Cancel what still runs."""
        # In a forked child the thread is gone, and waking the loop would wake the parent's.
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(2 * _SECONDS_TO_WIND_UP)

    def _begin(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(coroutine)
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    def _serve(self) -> None:
        loop = self._loop
        keep_waking(loop)
        while True:
            # A task that calls sys.exit() would end the loop.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
                break
        unfinished = asyncio.all_tasks(loop)
        for task in unfinished:
            task.cancel()
        if unfinished:
            loop.run_until_complete(asyncio.wait(unfinished, timeout=_SECONDS_TO_WIND_UP))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
