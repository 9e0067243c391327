"""NVIDIA's native endpoints, the `tritonfrontend` package, behind the interface of ours."""

import importlib
from collections.abc import Mapping
from typing import Any

from .. import Server
from ._sockets import Tls, listen

# The flags of `tritonbind serve` that the package has no option for.
UNSUPPORTED_FLAGS = (
    "drain-delay-secs",
    "grpc-restricted-protocol",
    "http-max-input-size",
    "http-restricted-api",
    "http-use-ssl",
    "http-use-ssl-mutual",
    "idle-timeout-secs",
    "max-requests",
    "trace-config",
)
_GRPC_OPTIONS = {
    "http2_min_ping_interval_without_data_ms": "http2_min_recv_ping_interval_without_data_ms"
}
_HIGH_COMPRESSION = 3


class FrontendServer(Server):
    _is_for_frontend = True


class NvidiaEndpoints:
    """`keywords` are those of `Endpoints`. The package needs `tritonbind.compat` installed."""

    def __init__(self, server: FrontendServer, keywords: Mapping[str, Any]) -> None:
        try:
            self._package = importlib.import_module("tritonfrontend")
            # The package hides why its parts fail to import.
            importlib.import_module("tritonfrontend._api._kservehttp")
        except ImportError as error:
            remedy = "pip install --no-deps tritonfrontend && pip install pydantic"
            raise ModuleNotFoundError(f"cannot use NVIDIA's frontend ({error}): {remedy}") from None
        self.server: Server = server
        self.http_port: int | None = None
        self.grpc_port: int | None = None
        self.metrics_port: int | None = None
        self._keywords = keywords
        self._services: list[Any] = []

    def start(self) -> None:
        get = self._keywords.get
        try:
            self.http_port = self._start(
                "HTTP",
                self._package.KServeHttp,
                reuse_port=get("reuse_http_port", False),
                header_forward_pattern=get("http_header_forward_pattern", ""),
            )
            self.grpc_port = self._start("gRPC", self._package.KServeGrpc, **self._grpc_options())
            self.metrics_port = self._start("metrics", self._package.Metrics)
        except BaseException:
            self.stop(cancel=True)
            raise

    def drain(self) -> None:
        """The package has no way to fail readiness but to stop."""

    def stop(self, *, cancel: bool = False) -> None:
        """Stop the server too, and first: the package would not wait for its requests."""
        try:
            self.server.stop(cancel=cancel)
        finally:
            services, self._services = self._services, []
            for service in services:
                service.stop()

    def _start(self, title: str, kind: Any, **options: Any) -> int | None:
        address, port = (self._keywords[f"{title.lower()}_{each}"] for each in ("address", "port"))
        if port is None:
            return None
        # The package can neither tell which free port it got nor why it got none.
        with listen(title, address, port, reuse=options.get("reuse_port", False)) as socket:
            port = int(socket.getsockname()[1])
        service = kind(self.server, kind.Options(address=address, port=port, **options))
        service.start()
        self._services.append(service)
        return port

    def _grpc_options(self) -> dict[str, Any]:
        get = self._keywords.get
        options = {
            "reuse_port": get("reuse_grpc_port", False),
            "forward_header_pattern": get("grpc_header_forward_pattern", ""),
            "infer_compression_level": _HIGH_COMPRESSION if get("grpc_compression") else 0,
        }
        for name, value in self._keywords["grpc_options"].items():
            name = name.removeprefix("grpc.").replace(".", "_")
            options[_GRPC_OPTIONS.get(name, name)] = value
        if files := get("grpc_tls"):
            tls = Tls(*files)
            tls.context()
            options.update(use_ssl=True, server_cert=tls.certificate, server_key=tls.key)
            if tls.client_authority:
                options.update(use_mutual_auth=True, root_cert=tls.client_authority)
        return options
