"""Filling a caller's queue with responses, with nobody reading the iterator."""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import _exit
from .._aio.loop_thread import LoopThread
from ..capi import InvalidArgumentError
from .streams import AsyncResponseIterator

if TYPE_CHECKING:
    from .._native import Stream
    from .model import Model
    from .request import ResponseQueue
    from .response import InferenceResponse

# A queue.Queue tells only a blocked thread that it has room. So the loop blocks for a moment, which
# serves a busy reader at once, and then looks at longer and longer intervals.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 0.05

# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()
# So that one task looks at a full queue, however many wait. Each holds its queue, and so its id.
_turns: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()
_loops_by_process: dict[int, LoopThread] = {}
_loops_lock = threading.Lock()


def feeder(target: ResponseQueue, model: Model) -> Callable[[Stream], object]:
    """Check `target` before anything is submitted, and return what starts filling it.

    A task does that: on the loop of an `asyncio.Queue`, or else on one that all queues share.
    """
    if not callable(getattr(target, "put_nowait", None)):
        raise TypeError(f"response_queue must be a queue, not {type(target).__name__}")

    async def fill(stream: Stream) -> None:
        async with AsyncResponseIterator(model, stream, raise_on_error=False) as responses:
            async for response in responses:
                await _put(target, response)

    def start(stream: Stream) -> None:
        task = asyncio.ensure_future(fill(stream))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

    if not isinstance(target, asyncio.Queue):
        loop = _shared_loop()
        return lambda stream: loop.start(fill(stream))
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise InvalidArgumentError("an asyncio.Queue needs a running event loop") from None
    return start


async def _put(target: ResponseQueue, response: InferenceResponse) -> None:
    if isinstance(target, asyncio.Queue):
        await target.put(response)
    elif isinstance(target, queue.Queue) and target.maxsize > 0:
        async with _turns.setdefault(id(target), asyncio.Lock()):
            await _put_when_room(target, response)
    else:
        target.put_nowait(response)


async def _put_when_room(
    target: queue.Queue[InferenceResponse], response: InferenceResponse
) -> None:
    if target.full():
        await asyncio.sleep(0)
    timeout = interval = _SHORTEST_WAIT
    while True:
        with contextlib.suppress(queue.Full):
            return target.put(response, timeout=timeout)
        await asyncio.sleep(interval)
        timeout, interval = 0, min(2 * interval, _LONGEST_WAIT)


def _shared_loop() -> LoopThread:
    """It runs until the servers have stopped at exit."""
    with _loops_lock:
        if os.getpid() not in _loops_by_process:
            loop = _loops_by_process[os.getpid()] = LoopThread("tritonbind-loop")
            _exit.after_servers_stop.append(loop.close)
        return _loops_by_process[os.getpid()]
