"""Addresses, listening sockets and TLS files, with errors that name what is wrong."""

import ipaddress
import os
import resource
import socket
import ssl
from typing import NamedTuple, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
TlsFiles: TypeAlias = tuple[StrPath, StrPath] | tuple[StrPath, StrPath, StrPath | None]
"""PEM files: the certificate, its key, and perhaps the authority that must have signed clients."""


class Tls(NamedTuple):
    certificate: StrPath
    key: StrPath
    client_authority: StrPath | None = None

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(self.certificate, self.key, password="")
            if self.client_authority is not None:
                context.load_verify_locations(self.client_authority)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            files = ", ".join(os.fspath(path) for path in self if path is not None)
            raise OSError(f"cannot use {files} for TLS: {error.strerror}") from None
        return context


class ListenAddress(NamedTuple):
    """Where an endpoint listens."""

    protocol: str
    address: str
    port: int
    is_shared: bool

    @property
    def host(self) -> str:
        """The bare address. NVIDIA's program takes one with its family in front."""
        return self.address.removeprefix("ipv4:").removeprefix("ipv6:").strip("[]")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def listen(self) -> socket.socket:
        protocol, _, port, is_shared = self
        if not 0 <= port < 1 << 16:
            raise ValueError(f"the {protocol} port must be from 0 to 65535, not {port}")
        if not self.host:
            raise ValueError(f"the {protocol} address is empty: for every interface, write 0.0.0.0")
        is_v6 = ":" in self.host
        try:
            return socket.create_server(
                (self.host, port),
                family=socket.AF_INET6 if is_v6 else socket.AF_INET,
                reuse_port=is_shared,
                dualstack_ipv6=is_v6,
            )
        except OSError as error:
            cause = str(error.strerror or error).partition(" (while")[0]
            raise OSError(error.errno, f"cannot listen for {protocol} on {self}: {cause}") from None


def is_loopback(listening: socket.socket) -> bool:
    return ipaddress.ip_address(listening.getsockname()[0]).is_loopback


def allow_connections(wanted: int) -> int:
    """How many connections may be open, once the soft limit on open files is raised for `wanted`.

    A quarter of that limit is left to models, their files and gRPC.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (needed := min(2 * wanted, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return max(soft, needed) * 3 // 4
