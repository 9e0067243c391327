"""What a parser makes of one file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from .schema import Schema
from .snapshot import Snapshot

Facts: TypeAlias = Snapshot | Schema


@dataclass(frozen=True)
class Place:
    """A line of a file."""

    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Source:
    """A file's facts, and where each name is declared, as in `Message.field` or `Struct.field`."""

    snapshot: Facts
    places: Mapping[str, Place] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Library:
    """What a core shows without being loaded: its functions' names, and its messages."""

    exports: frozenset[str]
    schemas: tuple[Schema, ...]
