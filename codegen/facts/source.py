"""What a parser makes of one file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from .schema import Schema
from .snapshot import Snapshot

Facts: TypeAlias = Snapshot | Schema


@dataclass(frozen=True)
class Unsupported:
    """A declaration that a snapshot cannot hold. `place` is its file name and line."""

    name: str
    reason: str
    place: str


@dataclass(frozen=True)
class Source:
    """A parsed header or .proto file: its facts, and whatever did not fit in them."""

    snapshot: Facts
    unsupported: tuple[Unsupported, ...] = ()
