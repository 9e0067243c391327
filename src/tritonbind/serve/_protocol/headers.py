"""What the operator made of a protocol's headers: secrets to demand, and values to pass on."""

import functools
import hmac
import ipaddress
import re
import socket
from collections.abc import Collection, Mapping
from typing import TypeAlias

from .calls import InferCall, require_few
from .errors import FORBIDDEN, RESTRICTED, Refusal

Headers: TypeAlias = Mapping[bytes, bytes]
"""By their names in lower case."""
Restrictions: TypeAlias = Mapping[str, tuple[str, str | Collection[str]]]
"""For each restricted group of APIs, the name of a header and its secret, or several."""

API_GROUPS = (
    "health",
    "metadata",
    "inference",
    "shared-memory",
    "model-config",
    "model-repository",
    "statistics",
    "trace",
    "logging",
)
PREFLIGHT = b"access-control-request-method"
_ORIGIN = re.compile(r"\*|[\w+.-]+://[^/*\s]+/?", re.ASCII)
_FIELD_NAME = re.compile(rb"\n([^:\n]+):")
_AUTHORITY = re.compile(r"(?:[a-z]+://)?(\[[^]]*\]|[^:]*)(?::\d*)?")


class HeaderRules:
    def __init__(
        self, restricted: Restrictions | None, forward_pattern: str | None, prefix: str = ""
    ) -> None:
        self.secrets: dict[str, tuple[bytes, list[bytes]]] = {}
        for group, (name, value) in (restricted or {}).items():
            if group not in API_GROUPS:
                raise ValueError(f"cannot restrict {group!r}: the APIs are {', '.join(API_GROUPS)}")
            keys = [value] if isinstance(value, str) else value
            if not (name and keys and all(keys)):
                raise ValueError(f"restricting {group!r} needs a header's name and its value")
            self.secrets[group] = (prefix + name).lower().encode(), [key.encode() for key in keys]
        try:
            self.forwarded = re.compile(forward_pattern, re.I) if forward_pattern else None
        except re.error as error:
            raise ValueError(f"{forward_pattern!r} is no regular expression: {error}") from None

    def authorize(self, group: str, headers: Headers) -> None:
        if group in self.secrets:
            name, keys = self.secrets[group]
            if not any(hmac.compare_digest(headers.get(name, b""), key) for key in keys):
                problem = f"This API is restricted, expecting header {name.decode()!r}"
                raise Refusal(RESTRICTED, problem)

    def forward(self, headers: Headers, call: InferCall, head: bytes = b"") -> None:
        """Give the model the headers that match the pattern, but no secret, as parameters.

        `head` is the request as it came, with the client's spelling of their names.
        """
        if self.forwarded is None:
            return
        require_few(headers)
        secret_names = {name for name, _ in self.secrets.values()}
        spellings = {name.lower(): name for name in _FIELD_NAME.findall(head)}
        for name, value in headers.items():
            key = spellings.get(name, name).decode("latin-1")
            if name not in secret_names and self.forwarded.search(key):
                call.set_model_parameter(key, value.decode(errors="replace"))


class Cors:
    """Lets the pages of the listed origins read our answers."""

    def __init__(self, origins: Collection[str]) -> None:
        listed = [origins] if isinstance(origins, str) else origins
        for origin in listed:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is no origin, such as 'https://example.com' or '*'")
        self.origins = {origin.lower().removesuffix("/").encode() for origin in listed}

    def allows(self, headers: Headers) -> bool:
        return b"origin" in headers and not self.origins.isdisjoint((headers[b"origin"], b"*"))

    def answer_headers(self, headers: Headers) -> list[tuple[bytes, bytes]]:
        answer = [(b"vary", b"origin")]
        if self.allows(headers):
            answer.append((b"access-control-allow-origin", headers[b"origin"]))
            answer.append((b"access-control-expose-headers", b"*"))
            if PREFLIGHT in headers:
                wanted = headers.get(b"access-control-request-headers", b"")
                answer.append((b"access-control-allow-headers", wanted))
                answer.append((b"access-control-allow-methods", b"GET, POST"))
        return answer


class LocalHosts:
    """Keeps web pages from a server that listens only on loopback.

    Any page can make a browser POST there, and can read the answers once the page's own name
    resolves to loopback. The browser then tells that name, as the `Origin` or the `Host`.
    """

    def __init__(self, allowed: Collection[str]) -> None:
        self._names = {name.lower() for name in ("localhost", socket.gethostname(), *allowed)}
        self._is_local = functools.lru_cache(16)(self._examine)

    def require(self, headers: Headers, is_origin_listed: bool = False) -> None:
        for header in (b"host",) if is_origin_listed else (b"host", b"origin"):
            if (value := headers.get(header)) and not self._is_local(value):
                raise Refusal(
                    FORBIDDEN,
                    f"this server listens on loopback, and answers no web page: to allow the "
                    f"{header.decode()} {value[:255].decode('latin-1')!r}, use --allowed-host",
                )

    def _examine(self, value: bytes) -> bool:
        if (match := _AUTHORITY.fullmatch(value.decode("latin-1").lower())) is None:
            return "*" in self._names
        name = match[1].strip("[]").removesuffix(".")
        if not self._names.isdisjoint((name, "*")) or name.endswith(".localhost"):
            return True
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return False
        # Nobody can make an address resolve to another, but a page may be served from one.
        return address.is_loopback or b"://" not in value
