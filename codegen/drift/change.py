"""What a comparison finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..facts.source import Place

Severity = Literal["additive", "breaking"]
Party = Literal["callers", "backends", "the wire"]


@dataclass(frozen=True)
class Use:
    """A line of the user's that spells a Python name. Only imports can make it `certain`."""

    place: Place
    python: str
    certain: bool


@dataclass(frozen=True)
class Change:
    """One difference. `kind` is a stable key; `old` and `new` are the values that differ.

    `python` has the names that it affects, without `tritonbind.`.
    """

    severity: Severity
    kind: str
    name: str
    description: str
    old: str | float | None = None
    new: str | float | None = None
    python: tuple[str, ...] = ()
    breaks: tuple[Party, ...] = ()
    place: Place | None = None
    uses: tuple[Use, ...] = ()


@dataclass(frozen=True)
class Drift:
    """Every difference between two versions of one file, breaking ones first.

    A .proto file has no version. `releases` are the older ones that the file matches, and
    `unavailable` is what came after them. With `names_only`, no type or value could be read.
    With `is_searched`, each change has its uses.
    """

    header: str
    old_version: tuple[int, int] | None
    new_version: tuple[int, int] | None
    changes: tuple[Change, ...]
    releases: tuple[str, ...] = ()
    unavailable: tuple[Change, ...] = ()
    waived: tuple[Change, ...] = ()
    names_only: bool = False
    is_searched: bool = False

    def count(self, severity: Severity) -> int:
        """Count the changes of one class."""
        return sum(change.severity == severity for change in self.changes)

    @property
    def version_not_bumped(self) -> bool:
        """Whether the API changed and its version did not. Parameter names are not API."""
        changed = any(change.kind != "parameter_renamed" for change in self.changes)
        is_same = self.old_version is not None and self.old_version == self.new_version
        return changed and is_same and not self.names_only

    def fails(self, on: str) -> bool:
        """Whether it has "any" difference, or one that is "breaking" for all or for this user."""
        if on == "any":
            return bool(self.changes or self.unavailable)
        return bool(self.count("breaking")) or any(each.uses for each in self.unavailable)


def dotted(version: tuple[int, int]) -> str:
    """Write an API version as 1.34."""
    return f"{version[0]}.{version[1]}"


def span(releases: tuple[str, ...]) -> str:
    """Write releases as `r24.10`, or `r24.10 to r25.02`."""
    return " to ".join(dict.fromkeys((min(releases), max(releases))))
