"""The HTTP, gRPC and metrics ports of a server."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import socket
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal

from typing_extensions import Self

from .. import InvalidArgumentError, Server
from .._extras import missing
from ._http.app import HttpApp, metrics_app
from ._http.exchange import App
from ._http.listener import HttpListener
from ._protocol.errors import logger
from ._protocol.headers import Cors, HeaderRules, LocalHosts, Restrictions
from ._protocol.limits import IDLE_TIMEOUT, MAX_BODY_SIZE, MAX_REQUESTS, Limits
from ._run import Listener, Run
from ._service.control import Control
from ._service.inference import Inference
from ._service.monitoring import AccessLog
from ._sockets import ListenAddress, Tls, TlsFiles, allow_connections, is_loopback

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

LOOPBACK = "127.0.0.1"
PROTOCOLS = ("HTTP", "gRPC", "metrics")


@dataclasses.dataclass(eq=False, repr=False)
class Endpoints:
    """Serves a running `Server` on a thread of its own. Use it in `with`, or `start` and `stop`.

    A port of 0 asks for a free one, which the attribute then has. `None` turns an endpoint off.
    """

    server: Server
    _: dataclasses.KW_ONLY
    http_port: int | None = 8000
    grpc_port: int | None = 8001
    metrics_port: int | None = 8002
    http_address: str = LOOPBACK
    grpc_address: str = LOOPBACK
    metrics_address: str = LOOPBACK
    reuse_http_port: bool = False
    """Whether other processes may listen on the same port, and share its connections."""
    reuse_grpc_port: bool = False
    max_body_size: int = MAX_BODY_SIZE
    """The bytes in an HTTP body or a gRPC message, before and after decompression."""
    max_requests: int = MAX_REQUESTS
    """The inference requests in flight, over both protocols."""
    max_buffer_size: int | None = None
    """The bytes of all bodies and unread answers: by default 1 GiB, or 4 bodies if that is more."""
    idle_timeout: float = IDLE_TIMEOUT
    """The seconds after which a connection or a stream that makes no progress is closed."""
    allowed_hosts: Collection[str] = ()
    """Further names by which a port on loopback may be reached, such as a proxy's; `*` is any."""
    model_control: bool = True
    """Whether clients may load and unload models, if the server is in explicit mode."""
    allow_load_overrides: bool = False
    """Whether a load may bring a config or files, and so run the client's code."""
    http_tls: TlsFiles | None = None
    """PEM files: `(certificate, key)`, or `(certificate, key, authority)` for mutual TLS."""
    grpc_tls: TlsFiles | None = None
    http_restricted: Restrictions | None = None
    """For each restricted group of APIs, a header's name and its secret, or a list of secrets."""
    grpc_restricted: Restrictions | None = None
    """Likewise. Clients send the header with the prefix `triton-grpc-protocol-`."""
    http_header_forward_pattern: str | None = None
    """A regular expression for the names of the headers that models get as parameters."""
    grpc_header_forward_pattern: str | None = None
    grpc_compression: Literal["gzip", "deflate"] | None = None
    """How responses are compressed. Over HTTP, each client chooses."""
    grpc_options: Mapping[str, int | str] | None = None
    """Channel arguments of grpcio, such as `grpc.keepalive_time_ms`."""
    tracer: Tracer | None = None
    """Records a span for each inference request, under the caller's `traceparent`."""
    cors_origins: Collection[str] = ()
    """The web pages that may use the HTTP port, such as `https://example.com`; `*` is any."""
    access_log: AccessLog | None = None
    """Gets a line for each request, such as `print` or a logger's `info`."""

    def __post_init__(self) -> None:
        if isinstance(self.allowed_hosts, str):
            self.allowed_hosts = [self.allowed_hosts]
        self._limits()
        self._header_rules()
        Cors(self.cors_origins)
        self._run: Run | None = None

    def __enter__(self) -> Self:
        return self if self._run else self.start()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop(cancel=error_type is not None)

    def start(self) -> Self:
        """Listen, or raise `OSError` with no port left open."""
        if self._run is not None:
            raise InvalidArgumentError("the endpoints were already started")
        self.server.live()
        control = Control(
            self.server,
            model_control=self.model_control,
            allow_load_overrides=self.allow_load_overrides,
            traces=self.tracer is not None,
        )
        limits = self._limits()
        connections = allow_connections(4 * max(limits.max_requests, MAX_REQUESTS))
        # The rest is for probes, and for the requests that are refused.
        if self.http_port is not None and limits.max_requests > (most := connections * 3 // 4):
            logger.warning("the hard limit on open files allows only %d requests in flight", most)
            limits.max_requests = most
        run = self._run = Run(Inference(self.server, limits, self.tracer), control)
        atexit.register(self.stop, cancel=True)
        try:
            ports = run.start(lambda sockets: self._listeners(run, sockets, connections))
        except BaseException:
            self.stop(cancel=True)
            raise
        self.http_port, self.grpc_port, self.metrics_port = map(ports.get, PROTOCOLS)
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

    def _limits(self) -> Limits:
        return Limits(
            self.max_body_size, self.max_requests, self.max_buffer_size, self.idle_timeout
        )

    def _hosts(self, listening: socket.socket) -> LocalHosts | None:
        if not is_loopback(listening):
            return None
        return LocalHosts([self.http_address, self.metrics_address, *self.allowed_hosts])

    def _header_rules(self) -> tuple[HeaderRules, HeaderRules]:
        prefix = "triton-grpc-protocol-"
        return (
            HeaderRules(self.http_restricted, self.http_header_forward_pattern),
            HeaderRules(self.grpc_restricted, self.grpc_header_forward_pattern, prefix),
        )

    def _listeners(
        self, run: Run, sockets: contextlib.ExitStack, connections: int
    ) -> dict[str, Listener]:
        addresses, (http_rules, grpc_rules) = listen_addresses(self), self._header_rules()
        listeners: dict[str, Listener] = {}
        app: App
        if address := addresses.get("HTTP"):
            context = Tls(*self.http_tls).context() if self.http_tls else None
            port = sockets.enter_context(address.listen())
            cors, hosts = Cors(self.cors_origins), self._hosts(port)
            app = HttpApp(run.inference, run.control, http_rules, cors, self.access_log, hosts)
            listeners["HTTP"] = HttpListener(app, port, self.idle_timeout, connections, context)
        if address := addresses.get("metrics"):
            port = sockets.enter_context(address.listen())
            app = metrics_app(run.inference, run.control, self._hosts(port))
            listeners["metrics"] = HttpListener(app, port, self.idle_timeout, connections // 16)
        if address := addresses.get("gRPC"):
            # A program that serves only HTTP needs no grpcio.
            try:
                from ._grpc.listener import GrpcListener
                from ._grpc.service import GrpcService
            except ModuleNotFoundError as error:
                raise missing(error, "the gRPC endpoint needs grpcio", "serve") from error

            listeners["gRPC"] = GrpcListener(
                GrpcService(run.inference, run.control, grpc_rules, self.access_log),
                address,
                limits=run.inference.limits,
                tls=Tls(*self.grpc_tls) if self.grpc_tls else None,
                compression=self.grpc_compression,
                options=self.grpc_options or {},
            )
        return listeners


def listen_addresses(endpoints: Endpoints) -> dict[str, ListenAddress]:
    """Where each endpoint that is turned on listens."""
    settings = {
        "HTTP": (endpoints.http_address, endpoints.http_port, endpoints.reuse_http_port),
        "gRPC": (endpoints.grpc_address, endpoints.grpc_port, endpoints.reuse_grpc_port),
        "metrics": (endpoints.metrics_address, endpoints.metrics_port, False),
    }
    return {
        protocol: ListenAddress(protocol, address, port, is_shared)
        for protocol, (address, port, is_shared) in settings.items()
        if port is not None
    }
