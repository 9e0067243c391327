"""Keeps threads from idling for good on free-threaded CPython.

There an object that one thread made and another dropped is freed only when its maker next runs
Python. A dropped request fails, and a dropped call is cancelled, only once it is freed.
"""

import asyncio
import contextvars
import queue
import sys
import threading
from collections.abc import Callable

IS_FREE_THREADED = "t" in sys.abiflags
SECONDS_BETWEEN_WAKES = 0.1


def keep_waking(loop: asyncio.AbstractEventLoop) -> None:
    if IS_FREE_THREADED:
        loop.call_later(SECONDS_BETWEEN_WAKES, keep_waking, loop)


class WakefulThread:
    """Stands in for a thread of Triton's, which nothing but a request can wake."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=contextvars.Context().run, args=[self._serve], name=name, daemon=True
        )
        self._thread.start()

    def run(self, job: Callable[[], None]) -> None:
        """Wait until it has run there. For one caller at a time."""
        self._jobs.put(job)
        if error := self._errors.get():
            raise error

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=SECONDS_BETWEEN_WAKES)
            except queue.Empty:
                continue
            if job is None:
                return
            failure = None
            try:
                job()
            except BaseException as error:
                failure = error
            del job
            self._errors.put(failure)
