"""Runs the gRPC service on grpcio's asyncio server."""

from collections.abc import Mapping
from pathlib import Path

import grpc

from .._protocol.limits import Limits
from .._sockets import ListenAddress, Tls
from .service import GrpcService

# With a level, grpcio picks from what the client accepts: at the lowest gzip, else deflate.
_COMPRESSION_LEVELS = {None: 0, "gzip": 1, "deflate": 3}
# For probes, idle streams and messages that are still arriving, which hold no ticket.
_SPARE_CALLS = 1 << 14
_FOREVER_SECONDS = 10**8


class GrpcListener:
    def __init__(
        self,
        service: GrpcService,
        address: ListenAddress,
        *,
        limits: Limits,
        tls: Tls | None,
        compression: str | None,
        options: Mapping[str, int | str],
    ) -> None:
        if compression not in _COMPRESSION_LEVELS:
            raise ValueError(f"grpc_compression is gzip or deflate, not {compression!r}")
        credentials = None if tls is None else _credentials(tls)
        # grpcio would log a paragraph about a busy port, and raise an error without the cause.
        address.listen().close()
        idle_ms = min(int(limits.idle_timeout * 1000), 2**31 - 1)
        max_calls = min(limits.max_requests + _SPARE_CALLS, 2**31 - 1)
        settings = {
            "grpc.so_reuseport": int(address.is_shared),
            "grpc.max_receive_message_length": min(limits.max_body_size, 2**31 - 1),
            "grpc.max_connection_idle_ms": idle_ms,
            "grpc.server_handshake_timeout_ms": idle_ms,
            "grpc.enable_channelz": 0,
            "grpc.default_compression_level": _COMPRESSION_LEVELS[compression],
            # Past these, grpcio's own queue answers a bare CANCELLED.
            "grpc.server.max_pending_requests": max_calls,
            "grpc.server.max_pending_requests_hard_limit": max_calls,
            **options,
        }
        self._service = service
        self._server = grpc.aio.server(
            options=list(settings.items()),
            maximum_concurrent_rpcs=max_calls,
        )
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*each) for each in service.handlers().items()]
        )
        try:
            if credentials is None:
                self.port = self._server.add_insecure_port(str(address))
            else:
                self.port = self._server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise OSError(f"cannot listen for gRPC on {address}") from None

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        self._service.finish_streams()
        await self._server.stop(_FOREVER_SECONDS)

    async def abort(self) -> None:
        await self._server.stop(None)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    tls.context()  # Says what is wrong with the files, which grpcio does not.
    authority = None if tls.client_authority is None else Path(tls.client_authority).read_bytes()
    pair = Path(tls.key).read_bytes(), Path(tls.certificate).read_bytes()
    return grpc.ssl_server_credentials([pair], authority, authority is not None)
