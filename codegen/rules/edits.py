"""Changes to a rules file: as TOML to paste, on a table in memory, and in the file's own text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Edit:
    """Sets `values` in the table at `path`, whose keys may be dotted. With none, removes `path`."""

    path: tuple[str, ...]
    values: Mapping[str, object] = field(default_factory=dict)

    def as_toml(self) -> str:
        """The table's heading and the values."""
        lines = [f"[{self.dotted_path}]"] if self.path else []
        # JSON spells strings, numbers, bools and lists as TOML does.
        lines += [f"{key} = {json.dumps(value)}" for key, value in self.values.items()]
        return "\n".join(lines)

    @property
    def dotted_path(self) -> str:
        """The path as a TOML key."""
        return ".".join(key if re.fullmatch(r"\w+", key) else json.dumps(key) for key in self.path)

    def is_in(self, table: Mapping[str, Any]) -> bool:
        """Whether `table` has something at the path already."""
        for key in self.path:
            if key not in table:
                return False
            table = table[key]
        return True

    def apply(self, table: MutableMapping[str, Any]) -> None:
        """Change a table, or a tomlkit document."""
        if not self.values:
            del _descend(table, self.path[:-1])[self.path[-1]]
        for dotted, value in self.values.items():
            *parents, key = dotted.split(".")
            _descend(table, (*self.path, *parents))[key] = value


def rewrite(text: str, edits: Iterable[Edit]) -> str:
    """A rules file with these edits. Its comments and its layout stay."""
    import tomlkit

    document, new_tables = tomlkit.parse(text), []
    for edit in edits:
        if edit.is_in(document):
            edit.apply(document)
        else:
            new_tables.append(f"\n{edit.as_toml()}\n")
    return tomlkit.dumps(document).rstrip() + "\n" + "".join(new_tables)


def _descend(table: MutableMapping[str, Any], path: Iterable[str]) -> MutableMapping[str, Any]:
    for key in path:
        if key not in table:
            table[key] = {}
        table = table[key]
    return table
