"""What the operator made of a protocol's headers: secrets to demand, and values to pass on."""

import hmac
import re
from collections.abc import Mapping
from typing import TypeAlias

from .calls import Call
from .errors import RESTRICTED, Refusal

Headers: TypeAlias = Mapping[bytes, bytes]
"""By their names in lower case."""
Restrictions: TypeAlias = Mapping[str, tuple[str, str]]
"""The name and the value of the header that each restricted group of APIs needs."""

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


class HeaderRules:
    def __init__(
        self, restricted: Restrictions | None, forward_pattern: str | None, prefix: str = ""
    ) -> None:
        self.secrets: dict[str, tuple[bytes, bytes]] = {}
        for group, (name, value) in (restricted or {}).items():
            if group not in API_GROUPS:
                raise ValueError(f"cannot restrict {group!r}: the APIs are {', '.join(API_GROUPS)}")
            if not name or not value:
                raise ValueError(f"restricting {group!r} needs a header's name and its value")
            self.secrets[group] = (prefix + name).lower().encode(), value.encode()
        try:
            self.forwarded = re.compile(forward_pattern, re.I) if forward_pattern else None
        except re.error as error:
            raise ValueError(f"{forward_pattern!r} is no regular expression: {error}") from None

    def authorize(self, group: str, headers: Headers) -> None:
        if group in self.secrets:
            name, secret = self.secrets[group]
            if not hmac.compare_digest(headers.get(name, b""), secret):
                problem = f"This API is restricted, expecting header {name.decode()!r}"
                raise Refusal(RESTRICTED, problem)

    def forward(self, headers: Headers, call: Call) -> None:
        """Give the model the headers that match the pattern, but no secret, as parameters."""
        if self.forwarded is None:
            return
        secret_names = {name for name, _ in self.secrets.values()}
        for name, value in headers.items():
            if name not in secret_names and self.forwarded.search(key := name.decode("latin-1")):
                call.set_model_parameter(key, value.decode(errors="replace"))
