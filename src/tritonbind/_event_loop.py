"""Waiting for native streams under asyncio: one file descriptor for each event loop."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import os
import threading
import weakref

from tritonbind import _native


class _Bridge:
    """Resolves the futures of one loop. The loop's reader keeps it alive until the loop closes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waker = _native.Waker()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        # An empty context, so that the reader does not keep the first caller's variables alive.
        contextvars.Context().run(loop.add_reader, self.waker.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.waker.take_tokens():
            future = self.waiting.pop(token, None)
            if future is not None and not future.done():
                future.set_result(None)


_bridges: weakref.WeakValueDictionary[int, _Bridge] = weakref.WeakValueDictionary()
_tokens = itertools.count()


async def readable(stream: _native.Stream) -> None:
    """Wait until a stream has something to take or is finished. Takes nothing itself."""
    loop = asyncio.get_running_loop()
    bridge = _bridges.get(id(loop))
    if bridge is None:
        bridge = _bridges[id(loop)] = _Bridge(loop)
    token = next(_tokens)
    if not stream.watch(bridge.waker, token):
        return
    future = bridge.waiting[token] = loop.create_future()
    try:
        await future
    except BaseException:
        bridge.waiting.pop(token, None)
        stream.unwatch(token)
        # A traceback would keep the stream, and so put off cancelling the request.
        del stream
        raise


_background: dict[int, asyncio.AbstractEventLoop] = {}
_background_lock = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """A loop on a thread of its own, which runs until the servers have stopped at exit."""
    with _background_lock:
        if os.getpid() not in _background:
            _background[os.getpid()] = _start_loop()
        return _background[os.getpid()]


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()

    def run() -> None:
        loop.run_forever()
        unfinished = asyncio.all_tasks(loop)
        for task in unfinished:
            task.cancel()
        if unfinished:
            loop.run_until_complete(asyncio.wait(unfinished, timeout=0.5))
        loop.close()

    def stop() -> None:
        if thread.is_alive():
            loop.call_soon_threadsafe(loop.stop)
            thread.join(1)

    thread = threading.Thread(target=run, name="tritonbind-loop", daemon=True)
    thread.start()
    _native.after_servers_stop.append(stop)
    return loop
