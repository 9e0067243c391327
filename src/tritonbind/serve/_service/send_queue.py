"""The messages of a stream that its client has yet to take."""

import asyncio
import collections

from .._protocol.errors import TOO_SLOW, Refusal
from .buffers import UNCOUNTED, Buffers, Lease

_OVERHEAD = 64  # Of a bytes object and its place in the queue.


class ClientTooSlow(Refusal):
    def __init__(self, seconds: float) -> None:
        super().__init__(TOO_SLOW, f"the client fell behind and did not read for {seconds:g} s")


class SendQueue(Lease):
    """Lets a model run ahead of a slow client, since a model that waits may hold up others.

    At the stream's share of the buffers, or when half of them are in use, the model does wait.
    """

    def __init__(self, buffers: Buffers, idle_timeout: float) -> None:
        super().__init__(buffers)
        self._idle_timeout = idle_timeout
        self._messages: collections.deque[bytes] = collections.deque()
        self._being_sent = 0
        self._is_ended = False
        self._error: Exception | None = None
        self._added = asyncio.Event()
        self._taken = asyncio.Event()

    async def put(self, message: bytes) -> None:
        buffers = self._buffers
        while self.size > UNCOUNTED and (
            self.size >= buffers.stream_share or buffers.used >= buffers.limit // 2
        ):
            self._taken.clear()
            try:
                await asyncio.wait_for(self._taken.wait(), self._idle_timeout)
            except asyncio.TimeoutError:
                raise ClientTooSlow(self._idle_timeout) from None
        self.hold(len(message) + _OVERHEAD, is_refusable=False)
        self._messages.append(message)
        self._added.set()

    def end(self, error: Exception | None = None) -> None:
        """No more will come. The reader gets `error` after the messages. The first end counts."""
        if not self._is_ended:
            self._is_ended, self._error = True, error
            self._added.set()

    def __aiter__(self) -> "SendQueue":
        return self

    async def __anext__(self) -> bytes:
        self.hold(-self._being_sent)
        self._being_sent = 0
        self._taken.set()
        while not self._messages:
            if self._is_ended:
                error, self._error = self._error, None
                raise error or StopAsyncIteration
            self._added.clear()
            await self._added.wait()
        message = self._messages.popleft()
        self._being_sent = len(message) + _OVERHEAD
        return message
