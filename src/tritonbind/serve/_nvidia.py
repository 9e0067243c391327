"""NVIDIA's native endpoints, the `tritonfrontend` package, behind the interface of ours."""

import importlib
from typing import Any

from typing_extensions import Self

from ._endpoints import Endpoints, listen_addresses
from ._sockets import Tls

# The flags of `tritonbind serve` that the package has no option for.
UNSUPPORTED_FLAGS = (
    "access-log",
    "allowed-host",
    "cors-origin",
    "drain-delay-secs",
    "grpc-restricted-protocol",
    "http-max-input-size",
    "http-restricted-api",
    "http-use-ssl",
    "http-use-ssl-mutual",
    "idle-timeout-secs",
    "max-buffer-size",
    "max-requests",
    "trace-config",
)
_GRPC_OPTIONS = {
    "http2_min_ping_interval_without_data_ms": "http2_min_recv_ping_interval_without_data_ms"
}
_HIGH_COMPRESSION = 3


class NvidiaEndpoints(Endpoints):
    """The package needs `tritonbind.compat` installed. It cannot drain, and stops the server."""

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            self._package = importlib.import_module("tritonfrontend")
            # The package hides why its parts fail to import.
            importlib.import_module("tritonfrontend._api._kservehttp")
        except ImportError as error:
            remedy = "pip install --no-deps tritonfrontend && pip install pydantic"
            raise ModuleNotFoundError(f"cannot use NVIDIA's frontend ({error}): {remedy}") from None
        self._services: list[Any] = []

    def start(self) -> Self:
        try:
            self.http_port = self._start(
                "HTTP",
                self._package.KServeHttp,
                reuse_port=self.reuse_http_port,
                header_forward_pattern=self.http_header_forward_pattern or "",
            )
            self.grpc_port = self._start("gRPC", self._package.KServeGrpc, **self._grpc_options())
            self.metrics_port = self._start("metrics", self._package.Metrics)
        except BaseException:
            self.stop(cancel=True)
            raise
        return self

    def stop(self, *, cancel: bool = False) -> None:
        """Stop the server first: the package would not wait for its requests."""
        try:
            self.server.stop(cancel=cancel)
        finally:
            services, self._services = self._services, []
            for service in services:
                service.stop()

    def _start(self, protocol: str, kind: Any, **options: Any) -> int | None:
        if (address := listen_addresses(self).get(protocol)) is None:
            return None
        # The package can neither tell which free port it got nor why it got none.
        with address.listen() as socket:
            port = int(socket.getsockname()[1])
        service = kind(self.server, kind.Options(address=address.address, port=port, **options))
        service.start()
        self._services.append(service)
        return port

    def _grpc_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "reuse_port": self.reuse_grpc_port,
            "forward_header_pattern": self.grpc_header_forward_pattern or "",
            "infer_compression_level": _HIGH_COMPRESSION if self.grpc_compression else 0,
        }
        for name, value in (self.grpc_options or {}).items():
            name = name.removeprefix("grpc.").replace(".", "_")
            options[_GRPC_OPTIONS.get(name, name)] = value
        if self.grpc_tls:
            tls = Tls(*self.grpc_tls)
            options.update(use_ssl=True, server_cert=tls.certificate, server_key=tls.key)
            if tls.client_authority:
                options.update(use_mutual_auth=True, root_cert=tls.client_authority)
        return options
