"""Runs an ASGI application on uvicorn, with limits for connections that uvicorn lacks."""

import asyncio
import socket
import ssl
import time
from collections.abc import Sized
from typing import Any, cast

import httptools
import uvicorn
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from .exchange import App

MAX_HEADER_SIZE = 1 << 20
# A body that trickles in more slowly than this in each idle timeout counts as idle.
_MIN_PROGRESS = 1 << 12
_MAX_CORKED = 1 << 16
_MAX_PIPELINED = 16


class _Corked:
    """A transport that sends small writes at the next turn of the event loop.

    uvicorn writes a head and a body apart, and a packet is a tenth of a small request's cost.
    The answers of one turn also leave in a row, which wakes their reader once and not for each.
    """

    __slots__ = ("_loop", "_parts", "_size", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._parts: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._parts:
            self._loop.call_soon(self._flush)
        self._parts.append(data)
        self._size += len(data)
        if self._size > _MAX_CORKED:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        parts, self._parts, self._size = self._parts, [], 0
        if parts and not self.is_closing():
            self._transport.writelines(parts)


class _Flow(FlowControl):
    """uvicorn reads on after each answer, however many pipelined requests it has queued."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and len(self._pipeline) < _MAX_PIPELINED:
            super().resume_reading()


class _Connection(HttpToolsProtocol):
    """uvicorn buffers headers of any size, and times out only between a response and a request."""

    _header_size = 0
    _requests = 0
    _body_size = 0
    _last_progress: tuple[object, float] = (None, 0.0)
    _running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport, self.loop)))
        self.flow = _Flow(transport, self.pipeline)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the last of several pipelined requests.
        if (running := self._running) is not None and not running.response_complete:
            running.disconnected = True
            running.message_event.set()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        self._header_size += len(data)
        cycle = self.cycle
        try:
            self._parse(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.send_400_response("Invalid HTTP request received.")
            return
        if self.cycle is not cycle:
            self._header_size = 0
            self._requests += 1
        elif self._header_size > MAX_HEADER_SIZE:
            self.send_400_response(f"The headers are larger than {MAX_HEADER_SIZE} bytes.")

    def _parse(self, data: bytes | memoryview) -> None:
        """The parser skips the body after an `Upgrade` header, so it gets that head again without.

        Java's HTTP client and `curl --http2` offer an upgrade to HTTP/2 unasked.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                data = memoryview(data)[offer.args[0] :]
            start = "{method} %b HTTP/{http_version}".format_map(self.scope).encode() % self.url
            fields = [b": ".join(each) for each in self.headers if each[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.feed_data(b"\r\n".join([start, *fields, b"\r\n"]))

    def _should_upgrade(self) -> bool:
        return True  # So that uvicorn starts no request from a head that is parsed again.

    def on_body(self, body: bytes) -> None:
        self._header_size = 0
        self._body_size += len(body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()  # Without uvicorn's timer, since `close_if_idle` is enough.

    def close_if_idle(self, now: float, timeout: float) -> None:
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        is_answering = cycle and not cycle.response_complete and not cycle.more_body
        is_our_turn = (is_answering or self.pipeline) and not unsent
        progress = self._requests, self._body_size // _MIN_PROGRESS, unsent
        if is_our_turn or progress != self._last_progress[0]:
            self._last_progress = None if is_our_turn else progress, now
        elif now - self._last_progress[1] > timeout:
            self.transport.abort()


class HttpListener:
    def __init__(
        self, app: App, listening: socket.socket, idle_timeout: float, tls: ssl.SSLContext | None
    ) -> None:
        self.port: int = listening.getsockname()[1]
        self._socket = listening
        self._idle_timeout = idle_timeout
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            access_log=False,
        )
        config.load()
        config.ssl = tls
        self._server = uvicorn.Server(config)

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([self._socket]))
        self._sweeping = asyncio.create_task(self._close_idle_connections())

    async def stop(self) -> None:
        self._server.should_exit = True
        await asyncio.shield(self._serving)
        self._sweeping.cancel()

    async def abort(self) -> None:
        self._server.force_exit = True
        for connection in self._connections():
            connection.transport.abort()

    def _connections(self) -> list[_Connection]:
        return cast(list[_Connection], list(self._server.server_state.connections))

    async def _close_idle_connections(self) -> None:
        while True:
            await asyncio.sleep(self._idle_timeout / 8)
            now = time.monotonic()
            for connection in self._connections():
                connection.close_if_idle(now, self._idle_timeout)
