"""The messages of a stream that its client has yet to take."""

import asyncio
import collections

from .._protocol.errors import TOO_SLOW, Refusal

MAX_BYTES = 16 << 20
PATIENCE_SECONDS = 5.0
_OVERHEAD = 64  # Of a bytes object and its place in the queue.


class ClientTooSlow(Refusal):
    def __init__(self) -> None:
        super().__init__(TOO_SLOW, f"the client fell {MAX_BYTES >> 20} MiB behind and did not read")


class Backlog:
    """Lets a model run ahead of a slow client, since a model that waits may hold up others.

    When it is full, the model does wait, but only for a client that keeps reading.
    """

    def __init__(self) -> None:
        self._messages: collections.deque[bytes] = collections.deque()
        self._size = 0
        self._is_ended = False
        self._error: Exception | None = None
        self._added = asyncio.Event()
        self._taken = asyncio.Event()

    async def put(self, message: bytes) -> None:
        while self._size >= MAX_BYTES:
            self._taken.clear()
            try:
                await asyncio.wait_for(self._taken.wait(), PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                raise ClientTooSlow from None
        self._messages.append(message)
        self._size += len(message) + _OVERHEAD
        self._added.set()

    def end(self, error: Exception | None = None) -> None:
        """No more will come. The reader gets `error` after the messages. The first end counts."""
        if not self._is_ended:
            self._is_ended, self._error = True, error
            self._added.set()

    def __aiter__(self) -> "Backlog":
        return self

    async def __anext__(self) -> bytes:
        while not self._messages:
            if self._is_ended:
                error, self._error = self._error, None
                raise error or StopAsyncIteration
            self._added.clear()
            await self._added.wait()
        message = self._messages.popleft()
        self._size -= len(message) + _OVERHEAD
        self._taken.set()
        return message
