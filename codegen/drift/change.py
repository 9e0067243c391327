"""What a comparison finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Severity = Literal["additive", "breaking"]


@dataclass(frozen=True)
class Change:
    """One difference. `kind` is a stable key; `old` and `new` are the values that differ."""

    severity: Severity
    kind: str
    name: str
    description: str
    old: str | float | None = None
    new: str | float | None = None


@dataclass(frozen=True)
class Drift:
    """Every difference between two versions of one file, breaking ones first.

    A .proto file has no version.
    """

    header: str
    old_version: tuple[int, int] | None
    new_version: tuple[int, int] | None
    changes: tuple[Change, ...]

    def count(self, severity: Severity) -> int:
        """Count the changes of one class."""
        return sum(change.severity == severity for change in self.changes)

    @property
    def version_not_bumped(self) -> bool:
        """Whether the API changed and its version did not. Parameter names are not API."""
        changed = any(change.kind != "parameter_renamed" for change in self.changes)
        return changed and self.old_version is not None and self.old_version == self.new_version


def dotted(version: tuple[int, int]) -> str:
    """Write an API version as 1.34."""
    return f"{version[0]}.{version[1]}"
