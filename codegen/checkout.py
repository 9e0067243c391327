"""The generator's inputs and outputs in a source checkout."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from .bind.project import decide
from .facts import store
from .facts.source import Facts
from .rules.rule_file import Table, read_table, rules_name


@dataclass(frozen=True)
class Checkout:
    """A source tree that holds `codegen/rules/` and `generated/`."""

    root: Path

    @property
    def generated(self) -> Path:
        """The directory that the generator owns."""
        return self.root / "generated"

    @property
    def rules(self) -> Path:
        """The directory of the rules, with one file for each snapshot."""
        return self.root / "codegen" / "rules"

    def snapshots(self) -> dict[str, Facts]:
        """Load the stored snapshots, by header name."""
        return store.load_all(self.generated / "snapshots")

    def tables(self, snapshots: Iterable[Facts]) -> dict[str, Table]:
        """Read the rules of these snapshots, by the name of their file."""
        names = [rules_name(each.header) for each in snapshots]
        return {name: read_table(self.rules / name) for name in names}

    def render(self, snapshots: Collection[Facts]) -> dict[str, str]:
        """Produce the whole content of `generated/` in memory, by relative path."""
        from .emit.render import render  # drift must work without jinja2

        files = render(decide(snapshots, self.tables(snapshots)))
        for each in snapshots:
            files[f"snapshots/{Path(each.header).stem}.json"] = store.dumps(each)
        return files
