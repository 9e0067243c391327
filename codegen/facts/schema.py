"""The facts of one .proto file.

Messages and enums are listed flat, under dotted names without the package, as in
`ModelInstanceGroup.Kind`. A field's type is such a name, or a scalar's, as in `uint64`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from .snapshot import Enum, Unread
from .variant import Variant


def default_json_name(name: str) -> str:
    """`max_batch_size` is `maxBatchSize`."""
    return re.sub(r"_+(.?)", lambda match: match[1].upper(), name)


@dataclass(frozen=True)
class Field:
    """A field. With a `key` type it is a map, and `type` is that of its values.

    `json_name` is set only where it is not protobuf's default.
    """

    name: str
    number: int
    type: str
    repeated: bool = False
    key: str | None = None
    oneof: str | None = None
    optional: bool = False
    since: str | None = None
    json_name: str | None = None
    deprecated: bool = False

    @property
    def declared_type(self) -> str:
        """The type as a .proto file spells it."""
        if self.key:
            return f"map<{self.key}, {self.type}>"
        return ("repeated " if self.repeated else "optional " if self.optional else "") + self.type


@dataclass(frozen=True)
class Message:
    """A message, without those nested in it."""

    name: str
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Method:
    """One call of a service."""

    name: str
    request: str
    response: str
    streams_requests: bool = False
    streams_responses: bool = False
    since: str | None = None
    deprecated: bool = False

    @property
    def signature(self) -> str:
        """What it takes and gives, as a .proto file spells it."""
        request = "stream " * self.streams_requests + self.request
        response = "stream " * self.streams_responses + self.response
        return f"({request}) returns ({response})"


@dataclass(frozen=True)
class Service:
    """A gRPC service."""

    name: str
    methods: tuple[Method, ...]


@dataclass(frozen=True)
class Schema:
    """Every declaration of a .proto file. `header` is the file's name upstream.

    `releases` says how they were in each supported release.
    """

    header: str
    package: str
    imports: tuple[str, ...]
    enums: tuple[Enum, ...]
    messages: tuple[Message, ...]
    services: tuple[Service, ...]
    unread: tuple[Unread, ...] = ()
    releases: tuple[Variant[Schema], ...] = ()
    api_version: None = None
