"""Messages over a socket or pipes, between one thread at each end."""

from __future__ import annotations

import abc
import contextlib
import io
import os
import select
import socket
import struct
import weakref
from collections.abc import Iterator
from typing import TypeVar

from ..waking import IS_FREE_THREADED, SECONDS_BETWEEN_WAKES

_HEADER = 8
_READ_SIZE = 2**16
_MILLISECONDS_BETWEEN_WAKES = SECONDS_BETWEEN_WAKES * 1000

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


class Line(abc.ABC):
    """Its methods raise `Gone`."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def send(self, body: bytes) -> None:
        try:
            self._write(len(body).to_bytes(_HEADER, "little") + body)
        except ConnectionError:
            raise Gone from None

    def receive(self) -> bytes | bytearray:
        """Wait for the next message."""
        while not self._unread or (body := self._take()) is None:
            try:
                data = self._read()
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

    @abc.abstractmethod
    def _write(self, data: bytes) -> None: ...
    @abc.abstractmethod
    def _read(self) -> bytes: ...

    def _take(self) -> bytearray | None:
        unread = self._unread
        if len(unread) < (end := _HEADER + int.from_bytes(unread[:_HEADER], "little")):
            return None
        body = unread[_HEADER:end]
        del unread[:end]
        return body


class SocketLine(Line):
    """One that either side may open at any time."""

    def __init__(self, end: socket.socket) -> None:
        super().__init__()
        end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        if IS_FREE_THREADED:
            interval = struct.pack("ll", *divmod(int(SECONDS_BETWEEN_WAKES * 10**6), 10**6))
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
        self.socket = keep_from_children(end)

    def interrupt(self) -> None:
        """Have the thread that uses it get `Gone`."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _write(self, data: bytes) -> None:
        self.socket.sendall(data, socket.MSG_NOSIGNAL)

    def _read(self) -> bytes:
        return self.socket.recv(_READ_SIZE)


class PipeLine(Line):
    """One for requests, since a pipe's round trip takes little more than half of a socket's."""

    def __init__(
        self,
        reader: io.FileIO | None,
        writer: io.FileIO | None,
        *,
        is_host: bool,
        bell: PipeLine | None = None,
    ) -> None:
        """`bell` gets an empty message whenever a write has to wait for the reader."""
        super().__init__()
        self._reader, self._writer, self._bell = reader, writer, bell
        # A process that the model has started may hold the worker's ends open after its death.
        self._wakes = is_host or IS_FREE_THREADED
        self._is_interrupted = False
        self._readable, self._writable = select.poll(), select.poll()
        if reader:
            self._readable.register(keep_from_children(reader), select.POLLIN)
        if writer:
            os.set_blocking(writer.fileno(), False)
            self._writable.register(keep_from_children(writer), select.POLLOUT)

    def fileno(self) -> int:
        assert self._reader
        return self._reader.fileno()

    def wait(self, *others: PipeLine, milliseconds: float | None = None) -> bool:
        """Until it or one of the others may be read. Tells whether this one may."""
        either = select.poll()
        for line in (self, *others):
            either.register(line, select.POLLIN)
        ready = dict(either.poll(milliseconds or _MILLISECONDS_BETWEEN_WAKES))
        return self.fileno() in ready or self._is_interrupted

    def read_ahead(self) -> None:
        """Empty the pipe, and keep what it held. It neither waits nor raises."""
        while self._readable.poll(0) and (data := os.read(self.fileno(), _READ_SIZE)):
            self._unread += data

    def arrived(self) -> Iterator[bytearray]:
        """The messages that have come in full."""
        self.read_ahead()
        return iter(self._take, None)

    def interrupt(self) -> None:
        """Have the thread that uses it get `Gone`, once it has read all that came."""
        self._is_interrupted = True

    def _write(self, data: bytes) -> None:
        assert self._writer
        rest: bytes | memoryview = data
        while not self._is_interrupted:
            if (count := self._writer.write(rest) or 0) == len(rest):
                return
            rest = memoryview(rest)[count:]
            if self._bell is not None:
                self._bell.send(b"")
            self._writable.poll(_MILLISECONDS_BETWEEN_WAKES)
        raise Gone

    def _read(self) -> bytes:
        assert self._reader
        while self._wakes and not self._readable.poll(_MILLISECONDS_BETWEEN_WAKES):
            if self._is_interrupted:
                raise Gone
        return self._reader.read(_READ_SIZE)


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
