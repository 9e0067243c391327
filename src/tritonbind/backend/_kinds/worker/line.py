"""Messages over a socket, between one thread at each end."""

from __future__ import annotations

import contextlib
import io
import os
import socket
import struct
import weakref
from collections.abc import Iterator
from typing import TypeVar

from ..waking import IS_FREE_THREADED, SECONDS_BETWEEN_WAKES

_HEADER = 8
_READ_SIZE = 2**16

_End = TypeVar("_End", socket.socket, io.FileIO)
_ends: weakref.WeakSet[socket.socket | io.FileIO] = weakref.WeakSet()


def keep_from_children(end: _End) -> _End:
    """A child must neither speak for its parent, nor hide its parent's death."""
    os.set_inheritable(end.fileno(), False)
    _ends.add(end)
    return end


def _close_ends() -> None:
    for end in _ends:
        end.close()


os.register_at_fork(after_in_child=_close_ends)


class Gone(Exception):
    """The other process has ended."""


class Line:
    """Its methods raise `Gone`."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        if IS_FREE_THREADED:
            interval = struct.pack("ll", *divmod(int(SECONDS_BETWEEN_WAKES * 10**6), 10**6))
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
        self.socket = keep_from_children(end)
        self._unread = bytearray()

    def send(self, body: bytes) -> None:
        try:
            self.socket.sendall(len(body).to_bytes(_HEADER, "little") + body, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise Gone from None

    def receive(self) -> bytes | bytearray:
        """Wait for the next message."""
        while not self._unread or (body := self._take()) is None:
            try:
                data = self.socket.recv(_READ_SIZE)
            except BlockingIOError:  # It has woken only to run Python.
                continue
            except ConnectionError:
                raise Gone from None
            if not data:
                raise Gone
            # Most come whole and alone.
            if not self._unread and len(data) - _HEADER == int.from_bytes(data[:_HEADER], "little"):
                return data[_HEADER:]
            self._unread += data
        return body

    def arrived(self) -> Iterator[bytearray]:
        """The messages that have come in full. It neither waits nor raises."""
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := self.socket.recv(_READ_SIZE, socket.MSG_DONTWAIT):
                self._unread += data
        return iter(self._take, None)

    def interrupt(self) -> None:
        """Have the thread that uses it get `Gone`."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _take(self) -> bytearray | None:
        if not (unread := self._unread):
            return None
        if len(unread) < (end := _HEADER + int.from_bytes(unread[:_HEADER], "little")):
            return None
        body = unread[_HEADER:end]
        del unread[:end]
        return body


class Doze:
    """Lets a thread that looks after things sleep for good while there are none."""

    def __init__(self) -> None:
        self.bell, self._rope = map(keep_from_children, socket.socketpair())
        self.bell.setblocking(False)
        self._rope.setblocking(False)
        self._was_stirred = True
        self._is_dozing = False

    def stir(self) -> None:
        """From any thread, or a finaliser. It costs a system call only to end a doze."""
        self._was_stirred = True
        if self._is_dozing:
            self._is_dozing = False
            with contextlib.suppress(OSError):
                self._rope.send(b"!", socket.MSG_NOSIGNAL)

    def begin(self) -> bool:
        """Whether nothing has stirred since the last call. If so, `bell` rings when it does."""
        self._is_dozing = True
        if self._was_stirred or IS_FREE_THREADED:
            self._is_dozing = self._was_stirred = False
            return False
        return True

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.bell.recv(_READ_SIZE)

    def close(self) -> None:
        self.bell.close()
        self._rope.close()
