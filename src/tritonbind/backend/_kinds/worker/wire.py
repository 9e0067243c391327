"""Calls between the host and a worker, over socket pairs that only they hold.

A call has a line to itself until it is answered, and the other side serves each line on a thread.
So a call that blocks holds up no other, and messages need no ids. New lines, and notes that want no
answer, go over the control socket. Messages are plain values in a fixed version of `marshal`, which
every supported CPython reads; they never name a class.
"""

from __future__ import annotations

import builtins
import contextlib
import marshal
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..._platform import DataType, InternalError, View, bytes_of
from ..._port import NamedViews, Reply
from .arena import Block, Inbox, Outbox

# Name, data type, shape, and the bytes or where they lie.
Packed: TypeAlias = list[tuple[str, int, tuple[int, ...], "Block | bytes | memoryview"]]
PackedReply: TypeAlias = tuple[Packed, "tuple[int, str] | None", "dict[str, Any] | None"]

# Up to here, bytes are cheaper inside the message than in a block of their own.
_LARGEST_INLINE = 4096
_FORMAT = 4
_HEADER = 8
_IDLE_LINES = 8
_SECONDS_BETWEEN_TRIMS = 1.0
_DATA_TYPES = {int(each): each for each in DataType}

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_sockets() -> None:
    for each in _sockets:
        each.close()


# A forked child must neither speak for its parent, nor hide its end.
os.register_at_fork(after_in_child=_close_sockets)


class Gone(Exception):
    """The other process has ended."""


class Peer:
    """One end. The public methods of `handler` answer the other's calls and notes."""

    def __init__(self, control: socket.socket, outbox: int, inbox: int, errors: object) -> None:
        """`errors` has the classes, besides the built-in ones, that a call may raise."""
        self.handler: object = None
        self._control = control
        self._errors = errors
        self._outbox: Outbox | None = Outbox(outbox)
        self._inbox: Inbox | None = Inbox(inbox)
        self._lines: set[socket.socket] = set()
        self._idle: list[socket.socket] = []
        self._trimmed_at = time.monotonic()
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        _sockets.add(control)

    def ask(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Call a method of the other's handler, from any thread."""
        try:
            line = self._idle.pop()
        except IndexError:
            line = self._open_line()
        try:
            if line.gettimeout() != timeout:
                line.settimeout(timeout)
            self._send(line, (method, arguments))
            outcome = self._receive(line)
        except BaseException:
            self.hang_up(line)
            raise
        if len(self._idle) < _IDLE_LINES:
            self._idle.append(line)
        else:
            self.hang_up(line)
        return self._result(*outcome)

    def ask_on(self, line: socket.socket, method: str, *arguments: object) -> Any:
        """Call a method on whichever thread serves `line`."""
        self._send(line, (method, arguments))
        return self._result(*self._receive(line))

    def tell(self, method: str, *arguments: int) -> None:
        """Have a method that does not block called soon. A finaliser may do this."""
        with contextlib.suppress(OSError):
            self._control.send(marshal.dumps((method, arguments), _FORMAT), socket.MSG_NOSIGNAL)

    def answer(self, line: socket.socket) -> None:
        """Wait for one call, and answer it."""
        method, arguments = self._receive(line)
        try:
            outcome = None, getattr(self.handler, method)(*arguments)
        except Exception as error:
            outcome = type(error).__name__, str(error)  # type: ignore[assignment]
        self._send(line, outcome)

    def listen(self, timeout: float) -> bool:
        """Take the next note or new line, if one comes in time. False once the other has gone."""
        if time.monotonic() - self._trimmed_at > _SECONDS_BETWEEN_TRIMS:
            self._trimmed_at = time.monotonic()
            _required(self._outbox).trim()
            _required(self._inbox).trim()
        if not self._poll.poll(timeout * 1000):
            return True
        try:
            note, descriptors, _, _ = socket.recv_fds(self._control, 1024, 1)
        except OSError:
            return False
        for descriptor in descriptors:
            self._serve_on_thread(self.adopt(socket.socket(fileno=descriptor)))
        if len(note) > 1:
            method, arguments = marshal.loads(note)
            getattr(self.handler, method)(*arguments)
        return bool(note)

    def adopt(self, line: socket.socket) -> socket.socket:
        """Make a socket one of the lines."""
        line.set_inheritable(False)
        line.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        _sockets.add(line)
        self._lines.add(line)
        return line

    def hang_up(self, line: socket.socket) -> None:
        """Close a line that no other thread uses."""
        self._lines.discard(line)
        line.close()

    def close(self) -> None:
        """Once the other has gone: end every call with `Gone`, and let go of the memory."""
        for line in (self._control, *self._lines.copy()):
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
        self._control.close()
        with contextlib.suppress(IndexError):
            while True:
                self.hang_up(self._idle.pop())
        if self._inbox:
            self._inbox.close()
        self._inbox = self._outbox = None

    def pack(self, views: NamedViews) -> Packed:
        """Make tensors fit for a message. The other side must `unpack` them."""
        packed: Packed = []
        for name, view in views:
            data: Block | memoryview = bytes_of(view)
            if len(data) > _LARGEST_INLINE:
                data = _required(self._outbox).put(data)
            packed.append((plain(name), int(view.data_type), view.shape, data))
        return packed

    def unpack(self, packed: Packed) -> list[tuple[str, View]]:
        views = []
        for name, data_type, shape, data in packed:
            memory = _required(self._inbox).borrow(data) if type(data) is tuple else data
            views.append((name, View(_DATA_TYPES[data_type], shape, memory)))  # type: ignore[arg-type]
        return views

    def pack_reply(self, reply: Reply) -> PackedReply:
        outputs, error, parameters = reply
        if error or parameters:
            error, parameters = plain((error, parameters))
        return self.pack(outputs), error, parameters

    def unpack_reply(self, packed: PackedReply) -> Reply:
        return self.unpack(packed[0]), packed[1], packed[2]

    def _open_line(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()], socket.MSG_NOSIGNAL)
            except OSError:
                ours.close()
                raise Gone from None
        return self.adopt(ours)

    def _serve_on_thread(self, line: socket.socket) -> None:
        def serve() -> None:
            try:
                with contextlib.suppress(Gone):
                    while True:
                        self.answer(line)
            finally:
                self.hang_up(line)

        try:
            threading.Thread(target=serve, name="tritonbind-line", daemon=True).start()
        except RuntimeError:  # CPython 3.12 starts no threads at exit.
            self.hang_up(line)

    def _send(self, line: socket.socket, message: object) -> None:
        body = marshal.dumps((message, _required(self._inbox).take_released()), _FORMAT)  # type: ignore[arg-type]
        try:
            line.sendall(len(body).to_bytes(_HEADER, "little") + body, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise Gone from None

    def _receive(self, line: socket.socket) -> Any:
        # The two take turns, so whatever can be read belongs to one message.
        try:
            data = line.recv(2**16)
            if (missing := _HEADER + int.from_bytes(data[:_HEADER], "little") - len(data)) > 0:
                data = _completed(line, data, missing)
        except ConnectionError:
            raise Gone from None
        message, released = marshal.loads(data[_HEADER:])
        if released:
            _required(self._outbox).reuse(released)
        return message

    def _result(self, error_name: str | None, value: Any) -> Any:
        if error_name is None:
            return value
        error_type = getattr(self._errors, error_name, None) or getattr(builtins, error_name, None)
        if error_type is None or issubclass(error_type, UnicodeError):
            raise InternalError(f"{error_name}: {value}")
        raise error_type(value)


def _completed(line: socket.socket, start: bytes, missing: int) -> bytes:
    parts = [start]
    while missing:
        parts.append(line.recv(missing, socket.MSG_WAITALL))
        if not parts[-1]:
            raise Gone
        missing -= len(parts[-1])
    return b"".join(parts)


def _required(arena: Any) -> Any:
    if arena is None:
        raise Gone
    return arena


def plain(value: Any) -> Any:
    """A value of a model's, with built-in types in place of subclasses such as NumPy's."""
    if value is None or type(value) in (str, bool, bytes):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | set):
        return [plain(item) for item in value]
    return int(value) if hasattr(value, "__index__") else float(value)
