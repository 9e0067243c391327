"""The HTTP, gRPC and metrics ports of a server, on a thread of their own."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import uvloop
from typing_extensions import Self

from .. import InvalidArgumentError, Server
from ._http.app import MAX_BODY_SIZE, MAX_REQUESTS, HttpApp, metrics_app, require_positive
from ._http.listener import HttpListener
from ._protocol.errors import logger
from ._protocol.headers import HeaderRules, Restrictions
from ._service.control import Control
from ._service.inference import Inference
from ._sockets import Tls, TlsFiles, listen

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

LOOPBACK = "127.0.0.1"
# How long the clients of cancelled requests get to take their errors.
_FAREWELL_SECONDS = 1.0


class _Listener(Protocol):
    port: int

    async def start(self) -> None: ...
    async def stop(self) -> None: ...
    async def abort(self) -> None: ...


class Endpoints:
    """Serves a running `Server`. Use it in `with`, or call `start` and `stop`.

    A port of 0 asks for a free one, which the attribute then has. `None` turns an endpoint off.
    """

    def __init__(
        self,
        server: Server,
        *,
        http_port: int | None = 8000,
        grpc_port: int | None = 8001,
        metrics_port: int | None = 8002,
        http_address: str = LOOPBACK,
        grpc_address: str = LOOPBACK,
        metrics_address: str = LOOPBACK,
        reuse_http_port: bool = False,
        reuse_grpc_port: bool = False,
        max_body_size: int = MAX_BODY_SIZE,
        max_requests: int = MAX_REQUESTS,
        idle_timeout: float = 75.0,
        model_control: bool = True,
        allow_load_overrides: bool = False,
        http_tls: TlsFiles | None = None,
        grpc_tls: TlsFiles | None = None,
        http_restricted: Restrictions | None = None,
        grpc_restricted: Restrictions | None = None,
        http_header_forward_pattern: str | None = None,
        grpc_header_forward_pattern: str | None = None,
        grpc_compression: Literal["gzip", "deflate"] | None = None,
        grpc_options: Mapping[str, int | str] | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        require_positive(
            max_body_size=max_body_size, max_requests=max_requests, idle_timeout=idle_timeout
        )
        self.server: Server = server
        self.http_port: int | None = http_port
        self.grpc_port: int | None = grpc_port
        self.metrics_port: int | None = metrics_port
        http_rules = HeaderRules(http_restricted, http_header_forward_pattern)
        grpc_rules = HeaderRules(
            grpc_restricted, grpc_header_forward_pattern, prefix="triton-grpc-protocol-"
        )

        def open_listeners(run: _Run, sockets: contextlib.ExitStack) -> None:
            if http_port is not None:
                app = HttpApp(run.inference, run.control, http_rules, max_body_size)
                context = Tls(*http_tls).context() if http_tls else None
                socket = listen("HTTP", http_address, http_port, reuse=reuse_http_port)
                run.http = HttpListener(app, sockets.enter_context(socket), idle_timeout, context)
            if metrics_port is not None:
                socket = sockets.enter_context(listen("metrics", metrics_address, metrics_port))
                run.metrics = HttpListener(metrics_app(run.control), socket, idle_timeout, None)
            if grpc_port is not None:
                from ._grpc.listener import GrpcListener
                from ._grpc.service import GrpcService

                run.grpc = GrpcListener(
                    GrpcService(run.inference, run.control, grpc_rules),
                    grpc_address,
                    grpc_port,
                    reuse_port=reuse_grpc_port,
                    max_message_size=max_body_size,
                    idle_timeout=idle_timeout,
                    tls=Tls(*grpc_tls) if grpc_tls else None,
                    compression=grpc_compression,
                    options=grpc_options or {},
                )

        def new_run() -> _Run:
            control = Control(
                server,
                model_control=model_control,
                allow_load_overrides=allow_load_overrides,
                traces=tracer is not None,
            )
            return _Run(Inference(server, max_requests, tracer), control, open_listeners)

        self._new_run = new_run
        self._run: _Run | None = None

    def __enter__(self) -> Self:
        return self if self._run else self.start()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop(cancel=error_type is not None)

    def start(self) -> Self:
        """Listen, or raise `OSError` with no port left open."""
        if self._run is not None:
            raise InvalidArgumentError("the endpoints were already started")
        self.server.live()
        run = self._run = self._new_run()
        atexit.register(self.stop, cancel=True)
        try:
            run.thread.start()
            run.started.result()
        except BaseException:
            self.stop(cancel=True)
            raise
        self.http_port = run.http.port if run.http else None
        self.grpc_port = run.grpc.port if run.grpc else None
        self.metrics_port = run.metrics.port if run.metrics else None
        return self

    def drain(self) -> None:
        """Fail readiness from now on, so that a load balancer turns away. All else goes on."""
        if (run := self._run) is not None:
            run.control.is_draining = True

    def stop(self, *, cancel: bool = False) -> None:
        """Stop accepting, and wait for the requests in flight or `cancel` them.

        Those that outlast the server's `exit_timeout` are cancelled. The server goes on running.
        Any thread may call this, also to cancel while another waits.
        """
        if (run := self._run) is not None:
            self.drain()
            run.stop(cancel)
            self._run = None
            atexit.unregister(self.stop)


class _Opener(Protocol):
    def __call__(self, run: _Run, sockets: contextlib.ExitStack) -> None: ...


class _Run:
    """One life of the endpoints: a thread, its event loop and the listeners on it."""

    def __init__(self, inference: Inference, control: Control, open_listeners: _Opener) -> None:
        self.inference = inference
        self.control = control
        self.http: _Listener | None = None
        self.grpc: _Listener | None = None
        self.metrics: _Listener | None = None
        self.started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.thread = threading.Thread(
            target=lambda: uvloop.run(self._serve(open_listeners)),
            name="tritonbind-endpoints",
            daemon=True,
        )
        self._stopping: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._cancelling: concurrent.futures.Future[None] = concurrent.futures.Future()

    def stop(self, cancel: bool) -> None:
        for signal in (self._cancelling, self._stopping) if cancel else (self._stopping,):
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                signal.set_result(None)
        if self.thread.ident is not None:
            self.thread.join()
        self.control.close()

    async def _serve(self, open_listeners: _Opener) -> None:
        with contextlib.ExitStack() as sockets:
            try:
                open_listeners(self, sockets)
                listeners = [each for each in (self.grpc, self.http, self.metrics) if each]
                for listener in listeners:
                    await listener.start()
            except Exception as error:
                self.started.set_exception(error)
                return
            self.started.set_result(None)
            await asyncio.wrap_future(self._stopping)
            await self._finish(listeners)

    async def _finish(self, listeners: list[_Listener]) -> None:
        stopped = asyncio.gather(*(listener.stop() for listener in listeners))
        cancelling = asyncio.wrap_future(self._cancelling)
        timeout = self.inference.server.options.exit_timeout
        either: list[asyncio.Future[Any]] = [stopped, cancelling]
        done, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        cancelling.cancel()
        if not done:
            logger.warning("cancelling the requests that are still in flight after %s s", timeout)
        self.inference.cancel_all()
        await asyncio.wait([stopped], timeout=_FAREWELL_SECONDS)
        for listener in listeners:
            await listener.abort()
        await stopped
