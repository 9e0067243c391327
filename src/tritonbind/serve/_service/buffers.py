"""The bytes of all bodies and unread answers, under one limit."""

from __future__ import annotations

import threading

from typing_extensions import Self

from ... import CancelledError, UnavailableError

# This much of each request is not counted, so small ones pass while large ones fill the limit.
UNCOUNTED = 1 << 14


class Buffers:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.stream_share = limit // 8
        self.used = 0
        # An application may be served by several threads' loops.
        self.lock = threading.Lock()


class Lease:
    """The bytes of one request or stream. Leaving `with` gives them back."""

    __slots__ = ("_buffers", "_is_released", "size")

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._is_released = False
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.release()

    def hold(self, count: int, is_refusable: bool = True) -> None:
        """Hold `count` more bytes, or fewer. A lease that is alone may pass the limit."""
        if self.size <= UNCOUNTED >= self.size + count:
            self.size += count
            return
        buffers = self._buffers
        with buffers.lock:
            if self._is_released:
                raise CancelledError("the client has left")  # To a thread that still works for it.
            others = buffers.used - max(self.size - UNCOUNTED, 0)
            used = others + max(self.size + count - UNCOUNTED, 0)
            if used > buffers.limit and others and count > 0 and is_refusable:
                raise UnavailableError(
                    f"the limit of {buffers.limit} bytes of bodies and unread answers is reached"
                )
            buffers.used = used
            self.size += count

    def release(self) -> None:
        with self._buffers.lock:
            if self.size > UNCOUNTED:
                self._buffers.used -= self.size - UNCOUNTED
            self.size, self._is_released = 0, True
