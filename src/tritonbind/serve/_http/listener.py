"""Runs an ASGI application on uvicorn, with limits for connections that uvicorn lacks."""

import asyncio
import socket
import ssl
import time
from typing import cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .exchange import App

MAX_HEADER_SIZE = 1 << 20
# A body that trickles in more slowly than this in each idle timeout counts as idle.
_MIN_PROGRESS = 1 << 12


class _WholeAnswers:
    """A transport that sends the head of a success with its body, which our apps send at once.

    uvicorn writes the two apart, and the second packet is a tenth of a small request's cost.
    """

    __slots__ = ("_head", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if head := self._head:
            self._head = b""
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200"):
            self._head = data
        else:
            self._transport.write(data)


class _Connection(HttpToolsProtocol):
    """uvicorn buffers headers of any size, and times out only between a response and a request."""

    _header_size = 0
    _requests = 0
    _body_size = 0
    _last_progress: tuple[object, float] = (None, 0.0)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _WholeAnswers(transport)))

    def data_received(self, data: bytes) -> None:
        self._header_size += len(data)
        cycle = self.cycle
        super().data_received(data)
        if self.cycle is not cycle:
            self._header_size = 0
            self._requests += 1
        elif self._header_size > MAX_HEADER_SIZE:
            self.send_400_response(f"The headers are larger than {MAX_HEADER_SIZE} bytes.")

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
