"""Stands between a socket and uvicorn's protocol, to add the limits that uvicorn lacks."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from typing import cast

import httptools

from .._service import monitoring
from .transport import Cork, CorkedTransport

MAX_HEAD_SIZE = 1 << 20
_MAX_HELD = 1 << 16
# A body that trickles in more slowly than this in each idle timeout counts as idle.
_MIN_PROGRESS = 1 << 12
_FRAMING = re.compile(rb"\n(content-length|transfer-encoding|upgrade):[ \t]*(\d{0,30})")
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
# A chunked body ends with an empty line, which two reads may share.
_MAY_END_CHUNKS = re.compile(rb"\n\r\n")
_REFUSAL = b"HTTP/1.1 %b\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Connection(asyncio.Protocol):
    """Hands uvicorn one request at a time, and only once its head is whole.

    uvicorn would buffer a head of any size and any number of pipelined requests, tell only the
    last of those that their client has left, and drop the body after an offer to upgrade.
    """

    def __init__(
        self,
        make_protocol: Callable[[Connection], asyncio.Protocol],
        on_made: Callable[[Connection], None],
        on_lost: Callable[[Connection], None],
        cork: Cork,
    ) -> None:
        self.head = b""
        """That of the latest request, as it came."""
        self._protocol = make_protocol(self)
        self._on_made, self._on_lost = on_made, on_lost
        self._cork = cork
        self._held = bytearray()
        self._searched = 0
        self._body_left = 0
        self._chunks: _Chunks | None = None
        self._is_answering = False
        self._requests = self._body_size = 0
        self._last_progress: tuple[object, float] = None, 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = CorkedTransport(cast(asyncio.Transport, transport), self._cork)
        self._protocol.connection_made(cast(asyncio.Transport, self._transport))
        self._on_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(self)
        self._protocol.connection_lost(exc)
        del self._protocol, self._held[:]  # The protocol refers back to this object.

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def data_received(self, data: bytes) -> None:
        if len(data) <= self._body_left:
            self._body_left -= len(data)
            self._body_size += len(data)
            self._protocol.data_received(data)
        else:
            self._held += data
            self._pass_on()

    def answered(self) -> None:
        self._is_answering = False
        if self._held:
            self._pass_on()

    def _pass_on(self) -> None:
        held, transport = self._held, self._transport
        while held and not transport.is_closing():
            if self._body_left:
                size = min(self._body_left, len(held))
                self._body_left -= size
            elif self._chunks is not None:
                size = self._chunks.length_in(held)
                self._chunks = None if self._chunks.is_complete else self._chunks
            elif not self._is_answering and self._begin_request():
                continue
            else:
                break
            self._body_size += size
            self._protocol.data_received(bytes(held[:size]))
            del held[:size]
        if held or transport.is_full:
            transport.set_full(self._is_answering and len(held) > _MAX_HELD)

    def _begin_request(self) -> bool:
        held = self._held
        if held[0] in b"\r\n":  # Empty lines may come before a request.
            held[:] = held.lstrip(b"\r\n")
        size = held.find(b"\r\n\r\n", self._searched) + 4
        if max(size, len(held) * (size < 4)) > MAX_HEAD_SIZE:
            self._refuse(b"431 Request Header Fields Too Large")
            return False
        if size < 4:
            # Such as TLS on a plain port, or lines that end in a bare LF.
            if held and (not held[:1].isupper() or held.find(b"\n\n", self._searched) >= 0):
                self._refuse(b"400 Bad Request")
            self._searched = max(len(held) - 3, 0)
            return False
        head = self.head = bytes(held[:size])
        self._searched = 0
        # uvicorn's parser closes the connection if these are malformed, or contradict each other.
        framing = dict(_FRAMING.findall(head.lower()))
        if b"upgrade" in framing:  # Java's HTTP client and `curl --http2` offer HTTP/2 unasked.
            head = _UPGRADE.sub(b"", head)
        if head.startswith(b"CONNECT "):
            self._refuse(b"400 Bad Request")
            return False
        length = int(framing.get(b"content-length") or 0)
        body = held[size : size + length]
        del held[: size + length]
        self._body_left = length - len(body)
        self._chunks = _Chunks(head) if b"transfer-encoding" in framing else None
        self._is_answering = True
        self._requests += 1
        self._protocol.data_received(head + body)
        return True

    def _refuse(self, status: bytes) -> None:
        monitoring.recorder(monitoring.NO_ROUTE, int(status[:3]))(0)
        self._transport.write(_REFUSAL % status)
        self._transport.close()

    def is_waiting_for_client(self) -> bool:
        has_request = self._is_answering and not self._body_left and self._chunks is None
        return not has_request or self._transport.get_write_buffer_size() > 0

    def is_unused(self) -> bool:
        return not self._is_answering and not self._transport.has_unsent()

    def close_if_idle(self, now: float, timeout: float) -> None:
        transport = self._transport
        sent = transport.written - transport.get_write_buffer_size()
        progress = self._requests, self._body_size // _MIN_PROGRESS, sent
        if not self.is_waiting_for_client():
            self._last_progress = None, now
        elif progress != self._last_progress[0]:
            self._last_progress = progress, now
        elif now - self._last_progress[1] > timeout:
            self.abort()

    def abort(self) -> None:
        self._transport.abort()


class _Chunks:
    """Finds the end of a chunked body. The parser tells that it has passed it, but not where."""

    def __init__(self, head: bytes) -> None:
        self.is_complete = False
        self._parser = httptools.HttpRequestParser(self)
        self._feed(head)

    def on_message_complete(self) -> None:
        self.is_complete = True
        del self._parser

    def length_in(self, data: bytearray) -> int:
        """How much of the start of `data` is certainly part of the body."""
        if data.startswith((b"\n", b"\r\n")):
            size = data.index(b"\n") + 1
        else:
            size = end.end() if (end := _MAY_END_CHUNKS.search(data)) else len(data)
        self._feed(bytes(data[:size]))
        return size

    def _feed(self, data: bytes) -> None:
        try:
            if not self.is_complete:
                self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.is_complete = True  # uvicorn finds the same mistake, and closes the connection.
