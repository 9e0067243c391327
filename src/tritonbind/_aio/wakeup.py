"""Waiting for native streams under asyncio: one file descriptor for each event loop."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import weakref

from .. import _native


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


async def readable(stream: _native.ChannelEnd) -> bool:
    """Wait until a stream has something to take or is finished. False if it did not have to."""
    loop = asyncio.get_running_loop()
    bridge = _bridges.get(id(loop))
    if bridge is None:
        bridge = _bridges[id(loop)] = _Bridge(loop)
    token = next(_tokens)
    if not stream.watch(bridge.waker, token):
        return False
    future = bridge.waiting[token] = loop.create_future()
    try:
        await future
    except BaseException:
        bridge.waiting.pop(token, None)
        stream.unwatch(token)
        # A traceback would keep the stream, and so put off cancelling the request.
        del stream
        raise
    return True
