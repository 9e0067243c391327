"""The generator's inputs and outputs in a source checkout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .errors import CodegenError
from .facts import snapshot
from .facts.snapshot import Snapshot


@dataclass(frozen=True)
class Checkout:
    """A source tree that holds `codegen/rules/` and `generated/`."""

    root: Path

    @property
    def generated(self) -> Path:
        """The directory that the generator owns."""
        return self.root / "generated"

    def snapshots(self) -> dict[str, Snapshot]:
        """Load the stored snapshots, by header name."""
        return load_snapshots(self.generated / "snapshots")

    def render(self, snapshots: Iterable[Snapshot]) -> dict[str, str]:
        """Produce the whole content of `generated/` in memory, by relative path."""
        from .emit.render import render  # drift must work without jinja2 and the rules

        ordered = sorted(snapshots, key=lambda each: (each.header != "tritonserver.h", each.header))
        files = render(ordered, self.root / "codegen" / "rules")
        for each in ordered:
            files[f"snapshots/{Path(each.header).stem}.json"] = snapshot.dumps(each)
        return files


def load_snapshots(directory: Path) -> dict[str, Snapshot]:
    """Load every snapshot in a directory, by header name."""
    snapshots = [snapshot.load(path) for path in sorted(directory.glob("triton*.json"))]
    if not snapshots:
        raise CodegenError(f"{directory}: no snapshots found")
    return {each.header: each for each in snapshots}
