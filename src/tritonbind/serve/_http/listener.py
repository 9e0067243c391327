"""Runs an ASGI application on uvicorn, with a `Connection` around each of its protocols."""

import asyncio
import socket
import ssl
import time
from typing import Any, cast

import uvicorn

from .connection import Connection
from .exchange import HEAD, App, Message, Receive, Send
from .transport import Cork

_CONNECTION = "tritonbind.connection"
# uvicorn's timer starts when an answer is written, not when it has been read.
_NEVER_SECONDS = 10**6


class HttpListener:
    def __init__(
        self,
        app: App,
        listening: socket.socket,
        idle_timeout: float,
        max_connections: int,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.port: int = listening.getsockname()[1]
        self._app = app
        self._socket = listening
        self._idle_timeout = idle_timeout
        self._max_connections = max_connections
        self._connections: dict[Connection, None] = {}  # The oldest first.
        self._cork = Cork()
        self._stock_protocol: Any = self._config("httptools").http_protocol_class
        config = self._config(self._connect)
        config.ssl = tls
        self._server = uvicorn.Server(config)

    def _config(self, protocol: Any) -> uvicorn.Config:
        # With `log_config`, `log_level` or `access_log`, uvicorn changes the program's loggers.
        config = uvicorn.Config(
            self._answer,
            http=protocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            workers=1,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_NEVER_SECONDS,
        )
        config.load()
        return config

    def _connect(self, **arguments: Any) -> Connection:
        def make_protocol(connection: Connection) -> asyncio.Protocol:
            protocol = self._stock_protocol(**arguments | {"app_state": {_CONNECTION: connection}})
            protocol.access_log = False
            return cast(asyncio.Protocol, protocol)

        return Connection(make_protocol, self._add, self._remove, self._cork)

    def _add(self, connection: Connection) -> None:
        """At the limit, an unused or else a slow connection makes room, so that a probe gets in."""
        if len(self._connections) >= self._max_connections:
            unused = filter(Connection.is_unused, self._connections)
            slow = filter(Connection.is_waiting_for_client, self._connections)
            if (oldest := next(unused, None) or next(slow, None)) is not None:
                self._remove(oldest)
                oldest.abort()
        self._connections[connection] = None

    def _remove(self, connection: Connection) -> None:
        self._connections.pop(connection, None)

    async def _answer(self, scope: Message, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"][_CONNECTION]
        scope[HEAD] = connection.head
        self._cork.requests_in_flight += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._cork.requests_in_flight -= 1
            connection.answered()

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([self._socket]))
        self._sweeping = asyncio.create_task(self._close_idle_connections())

    async def stop(self) -> None:
        self._server.should_exit = True
        await asyncio.shield(self._serving)
        self._sweeping.cancel()

    async def abort(self) -> None:
        self._server.force_exit = True
        for connection in list(self._connections):
            connection.abort()

    async def _close_idle_connections(self) -> None:
        while True:
            await asyncio.sleep(self._idle_timeout / 8)
            now = time.monotonic()
            for connection in list(self._connections):
                connection.close_if_idle(now, self._idle_timeout)
