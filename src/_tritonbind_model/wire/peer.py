"""Calls between the host and a worker, over pipes and sockets that only they hold.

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
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy

from ..data import DATA_TYPES, DTYPES, Data, Raw
from ..enums import ErrorCode
from ..failure import code_of, is_failure
from ..port import Reply
from .arena import Inbox, Outbox
from .line import Doze, Gone, Line, PipeLine, SocketLine, keep_from_children

# Each name, with the data type, the shape, and the bytes or where they lie.
Packed: TypeAlias = list[tuple[str, tuple[int, tuple[int, ...], Any]]]
PackedReply: TypeAlias = tuple[Packed, "tuple[int, str] | None", "dict[str, Any] | None"]
# The last responses of a batch, each under the key of its request.
Answers: TypeAlias = list[tuple[int, PackedReply]]

CLOSED = "the response sender is closed: its request has ended or was rescheduled"
SECONDS_OF_A_QUICK_REQUEST = 0.001
SECONDS_BETWEEN_TRIMS = 1.0

# Up to here, bytes are cheaper inside the message than in a block of their own.
LARGEST_INLINE = 1 << 14
_FORMAT = 2  # Later ones look for repeated objects, which costs more than it saves here.
_IDLE_LINES = 8


class Peer:
    """One end. The public methods of `handler` answer the other's calls and notes."""

    def __init__(
        self,
        control: socket.socket,
        outbox: int,
        inbox: int,
        failure: Callable[[str, int], Exception],
    ) -> None:
        """`failure` makes this side's exception from a message and a code."""
        self.handler: object = None
        self._control = keep_from_children(control)
        self._failure = failure
        self._doze = Doze()
        self.stir = self._doze.stir
        """Keeps `listen` to its timeout for a while. Without it, that waits for the other alone."""
        self._outbox: Outbox | None = Outbox(outbox)
        self._inbox: Inbox | None = Inbox(inbox, self.stir)
        self._lines: set[SocketLine] = set()
        self._idle: list[SocketLine] = []
        self._trimmed_at = time.monotonic()
        self._poll = select.poll()
        for end in control, self._doze.bell:
            self._poll.register(end, select.POLLIN)

    def ask(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Call a method of the other's handler, from any thread."""
        try:
            line = self._idle.pop()
        except IndexError:
            line = self._open_line()
        try:
            if line.socket.gettimeout() != timeout:
                line.socket.settimeout(timeout)
            self.begin_call(line, method, *arguments)
            outcome = self._decode(line.receive())
        except BaseException:
            self._hang_up(line)
            raise
        if len(self._idle) < _IDLE_LINES:
            self._idle.append(line)
        else:
            self._hang_up(line)
        return self._result(*outcome)

    def begin_call(self, line: Line, method: str, *arguments: object) -> None:
        """Call a method on whichever thread serves `line`."""
        self.write(line, (method, arguments))

    def end_call(self, line: Line) -> Any:
        kind, value = self._decode(line.receive())
        return value if kind is None else self._result(kind, value)

    def write(self, line: Line, message: Any) -> None:
        """Each message also tells which of the other's blocks are free again."""
        released = None if (inbox := self._inbox) is None else inbox.take_released()
        line.send(marshal.dumps((message, released), _FORMAT))

    def arrived(self, line: PipeLine) -> Iterator[Any]:
        """What the other has written to a line that carries no calls."""
        return map(self._decode, line.arrived())

    def tell(self, method: str, *arguments: int) -> None:
        """Have a method that does not block called soon. A finaliser may do this."""
        with contextlib.suppress(OSError):
            self._control.send(marshal.dumps((method, arguments), _FORMAT), socket.MSG_NOSIGNAL)

    def answer(self, line: Line) -> None:
        """Wait for one call, and answer it."""
        method, arguments = self._decode(line.receive())
        try:
            outcome = None, getattr(self.handler, method)(*arguments)
        except Exception as error:
            kind = int(code_of(error)) if is_failure(error) else type(error).__name__
            outcome = kind, str(error)  # type: ignore[assignment]
        self.write(line, outcome)

    def listen(self, timeout: float) -> bool:
        """Take the next note or new line, if one comes in time. False once the other has gone."""
        is_idle = False
        if time.monotonic() - self._trimmed_at > SECONDS_BETWEEN_TRIMS:
            self._trimmed_at = time.monotonic()
            is_idle = self._doze.begin()
            _required(self._outbox).trim()
            _required(self._inbox).trim()
        ready = dict(self._poll.poll(None if is_idle else timeout * 1000))
        if self._doze.bell.fileno() in ready:
            self._doze.silence()
        if is_idle:
            self.stir()
            self._trimmed_at = time.monotonic()
        if self._control.fileno() not in ready:
            return True
        try:
            note, descriptors, _, _ = socket.recv_fds(self._control, 1024, 1)
        except OSError:
            return False
        for descriptor in descriptors:
            self._serve_on_thread(self._adopt(socket.socket(fileno=descriptor)))
        if len(note) > 1:
            method, arguments = marshal.loads(note)
            getattr(self.handler, method)(*arguments)
        return bool(note)

    def close(self) -> None:
        """Once the other has gone: end every call with `Gone`, and let go of the memory."""
        for line in self._lines.copy():
            line.interrupt()
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        self._doze.close()
        with contextlib.suppress(IndexError):
            while True:
                self._hang_up(self._idle.pop())
        if self._inbox and self._outbox:
            self._inbox.close()
            self._outbox.close()
        self._inbox = self._outbox = None

    def pack(self, tensors: Iterable[tuple[str, Any]]) -> Packed:
        """Make tensors fit for a message. The other side must `unpack` or `borrow` them."""
        packed: Packed = []
        for name, data in tensors:
            if type(data) is numpy.ndarray:
                data_type, shape, memory = DATA_TYPES[data.dtype], data.shape, data
                size = data.nbytes
            else:
                data_type, shape, memory = data[:3] if isinstance(data, tuple) else _raw(data)
                data_type, size = int(data_type), memoryview(memory).nbytes
            if size > LARGEST_INLINE:
                memory = _required(self._outbox).put(memory, size)
            # `marshal` writes any buffer as `bytes`.
            packed.append((name if type(name) is str else plain(name), (data_type, shape, memory)))
        return packed

    def place(self, tensors: Packed) -> Packed:
        """`pack`, for what the native backend has packed but for its large tensors."""
        for _, (_, _, memory) in tensors:
            if type(memory) is not bytes:
                return self.pack(tensors)
        return tensors

    def unpack(self, packed: Packed) -> list[tuple[str, Data]]:
        tensors: list[tuple[str, Data]] = []
        for name, (data_type, shape, memory) in packed:
            is_inline = type(memory) is bytes
            memory = bytearray(memory) if is_inline else _required(self._inbox).borrow(memory)
            if data_type in DTYPES:
                tensors.append((name, numpy.ndarray(shape, DTYPES[data_type], memory)))
            else:
                tensors.append((name, Raw(data_type, shape, memory)))
        return tensors

    def borrow(self, reply: PackedReply) -> Reply:
        """`unpack_reply`, for the native backend, which reads small tensors as they are."""
        for _, (_, _, memory) in reply[0]:
            if type(memory) is not bytes:
                return self.unpack_reply(reply)
        return reply

    def pack_reply(self, reply: Reply) -> PackedReply:
        outputs, error, parameters = reply
        if error or parameters:
            error, parameters = plain((error, parameters))
        return self.pack(outputs), error, parameters

    def unpack_reply(self, packed: PackedReply) -> Reply:
        return self.unpack(packed[0]), packed[1], packed[2]

    def _adopt(self, end: socket.socket) -> SocketLine:
        self._lines.add(line := SocketLine(end))
        return line

    def _hang_up(self, line: SocketLine) -> None:
        self._lines.discard(line)
        line.socket.close()

    def _open_line(self) -> SocketLine:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()], socket.MSG_NOSIGNAL)
            except OSError:
                ours.close()
                raise Gone from None
        return self._adopt(ours)

    def _serve_on_thread(self, line: SocketLine) -> None:
        def serve() -> None:
            try:
                with contextlib.suppress(Gone):
                    while True:
                        self.answer(line)
            finally:
                self._hang_up(line)

        try:
            threading.Thread(target=serve, name="tritonbind-line", daemon=True).start()
        except RuntimeError:  # CPython 3.12 starts no threads at exit.
            self._hang_up(line)

    def _decode(self, body: bytes | bytearray) -> Any:
        message, released = marshal.loads(body)
        if released:
            _required(self._outbox).reuse(released)
            self.stir()
        return message

    def _result(self, kind: int | str | None, value: Any) -> Any:
        """`kind` is a failure's code, or the name of another exception's class."""
        if kind is None:
            return value
        if isinstance(kind, int):
            raise self._failure(value, kind)
        error_type = getattr(builtins, kind, None)
        if error_type is None or issubclass(error_type, UnicodeError):
            raise self._failure(f"{kind}: {value}", ErrorCode.INTERNAL)
        raise error_type(value)


def _raw(tensor: Any) -> tuple[int, tuple[int, ...], Any]:
    """Of a `tritonbind.Tensor`, which a function's result has become."""
    host = tensor.to_host()
    return host.data_type, host.shape, type(host)("UINT8", (host.size,), host)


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
