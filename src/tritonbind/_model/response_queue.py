"""Filling a caller's queue with responses, with nobody reading the iterator."""

from __future__ import annotations

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import _exit
from .._aio.loop_thread import LoopThread
from ..capi import InvalidArgumentError
from .streams import AsyncResponseIterator, ResponseIterator

if TYPE_CHECKING:
    from .._native import Stream
    from .model import Model
    from .request import ResponseQueue

# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()
_loops_by_process: dict[int, LoopThread] = {}
_loops_lock = threading.Lock()


def feeder(target: ResponseQueue, model: Model) -> Callable[[Stream], object]:
    """Check `target` before anything is submitted, and return what starts filling it."""
    if not callable(getattr(target, "put_nowait", None)):
        raise TypeError(f"response_queue must be a queue, not {type(target).__name__}")

    async def fill(stream: Stream) -> None:
        async with AsyncResponseIterator(model, stream, raise_on_error=False) as responses:
            async for response in responses:
                if isinstance(target, asyncio.Queue):
                    await target.put(response)
                else:
                    target.put_nowait(response)

    def start_task(stream: Stream) -> None:
        task = asyncio.ensure_future(fill(stream))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

    if isinstance(target, asyncio.Queue):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise InvalidArgumentError("an asyncio.Queue needs a running event loop") from None
        return start_task

    if isinstance(target, queue.Queue) and target.maxsize > 0:
        # Waiting for room would stall every other request on the shared loop.
        def fill_blocking(stream: Stream) -> None:
            for response in ResponseIterator(model, stream, raise_on_error=False):
                target.put(response)

        return lambda stream: threading.Thread(
            target=fill_blocking, args=(stream,), name="tritonbind-queue", daemon=True
        ).start()

    return lambda stream: _shared_loop().call_soon(start_task, stream)


def _shared_loop() -> LoopThread:
    """It runs until the servers have stopped at exit."""
    with _loops_lock:
        if os.getpid() not in _loops_by_process:
            loop = _loops_by_process[os.getpid()] = LoopThread("tritonbind-loop")
            _exit.after_servers_stop.append(loop.close)
        return _loops_by_process[os.getpid()]
