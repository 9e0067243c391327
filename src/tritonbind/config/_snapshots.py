"""The facts of Triton's .proto files, as the generator stored them beside this module."""

import functools
import json
from pathlib import Path
from typing import Literal, TypedDict

from typing_extensions import NotRequired

Stem = Literal["model_config", "grpc_service"]


class Field(TypedDict):
    """A field. With a `key` type it is a map, and `type` is that of its values."""

    name: str
    number: int
    type: str
    repeated: NotRequired[bool]
    key: NotRequired[str]
    oneof: NotRequired[str]
    optional: NotRequired[bool]
    since: NotRequired[str]


class Message(TypedDict):
    name: str
    fields: list[Field]


class Enumerator(TypedDict):
    name: str
    value: int


class Enum(TypedDict):
    name: str
    enumerators: list[Enumerator]


class Method(TypedDict):
    name: str
    request: str
    response: str
    streams_requests: NotRequired[bool]
    streams_responses: NotRequired[bool]


class Service(TypedDict):
    name: str
    methods: list[Method]


class Snapshot(TypedDict):
    """One file. Nested types are listed flat, under dotted names, after what holds them."""

    header: str
    package: str
    imports: list[str]
    enums: list[Enum]
    messages: list[Message]
    services: list[Service]


@functools.cache
def load(stem: Stem) -> Snapshot:
    snapshot: Snapshot = json.loads(Path(__file__).with_name(f"{stem}.json").read_bytes())
    return snapshot
