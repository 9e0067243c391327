"""The generator's inputs and outputs in a source checkout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .facts import store
from .facts.source import Facts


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

    def render(self, snapshots: Iterable[Facts]) -> dict[str, str]:
        """Produce the whole content of `generated/` in memory, by relative path."""
        from .emit.render import render  # drift must work without jinja2 and the rules

        ordered = sorted(snapshots, key=lambda each: (each.header != "tritonserver.h", each.header))
        files = render(ordered, self.rules)
        for each in ordered:
            files[f"snapshots/{Path(each.header).stem}.json"] = store.dumps(each)
        return files
