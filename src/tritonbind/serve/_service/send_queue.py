"""The messages of a stream that its client has yet to take."""

import asyncio
import collections
from collections.abc import Callable

from .._protocol.errors import TOO_SLOW, Refusal
from .buffers import UNCOUNTED, Buffers, Lease

_OVERHEAD = 64  # Of a bytes object and its place in the queue.
# A message gets a further idle timeout for each such part of it, since its progress is not told.
_BYTES_FOR_EACH_TIMEOUT = 1 << 20


class SendQueue(Lease):
    """Lets a model run ahead of a slow client, since a model that waits may hold up others.

    At the stream's share of the buffers, or when half of them are in use, the model does wait.
    If the client takes nothing for the idle timeout, what is queued is dropped, and `give_up` gets
    the error to end the stream with.
    """

    def __init__(
        self, buffers: Buffers, idle_timeout: float, give_up: Callable[[Exception], None]
    ) -> None:
        super().__init__(buffers)
        self._idle_timeout = idle_timeout
        self._messages: collections.deque[bytes] = collections.deque()
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0
        self._being_sent = 0
        self._is_ended = False
        self._error: Exception | None = None
        self._added = asyncio.Event()
        self._taken = asyncio.Event()

    async def put(self, message: bytes) -> None:
        buffers = self._buffers
        while (
            not self._is_ended
            and self.size > UNCOUNTED
            and (self.size >= buffers.stream_share or buffers.used >= buffers.limit // 2)
        ):
            self._taken.clear()
            await self._taken.wait()
        if self._is_ended:
            return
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
        patience = self._idle_timeout * (1 + len(message) // _BYTES_FOR_EACH_TIMEOUT)
        self._deadline = self._loop.time() + patience
        self._timer = self._timer or self._loop.call_later(self._idle_timeout, self._check_progress)
        return message

    def release(self) -> None:
        super().release()
        if self._timer is not None:
            self._timer.cancel()
        del self._give_up  # Its owner holds this queue.

    def _check_progress(self) -> None:
        self._timer = None
        if not self._being_sent:
            return
        if (left := self._deadline - self._loop.time()) > 0:
            self._timer = self._loop.call_later(min(left, self._idle_timeout), self._check_progress)
            return
        self._messages.clear()
        self.hold(self._being_sent - self.size)
        error = Refusal(TOO_SLOW, f"the client did not read for {self._idle_timeout:g} s")
        self._is_ended, self._error = True, error
        self._taken.set()
        self._give_up(error)
