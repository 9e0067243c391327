"""The generator's inputs and outputs in a source checkout."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import tree
from .bind.project import decide
from .bind.proposals import Proposal, propose
from .errors import CodegenError
from .facts import store
from .facts.source import Facts
from .parse import cpp
from .rules.edits import rewrite
from .rules.rule_file import Table, parse_table, read_table, rules_name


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

    def render(self, snapshots: Collection[Facts], tables: Mapping[str, Table]) -> dict[str, str]:
        """Produce the whole content of `generated/` in memory, by relative path."""
        from .emit.render import render  # drift must work without jinja2

        project = decide(snapshots, tables)
        if project.problems:
            raise CodegenError(_describe(propose(snapshots, tables), tables))
        files = render(project)
        for each in snapshots:
            files[f"snapshots/{Path(each.header).stem}.json"] = store.dumps(each)
        return files

    def write(self, snapshots: Collection[Facts], *, accept: bool = False) -> list[str]:
        """Bring `generated/` up to date, or change nothing; return a line for each change.

        With `accept`, missing and stale rules are put right too, if all of that is safe.
        """
        tables = self.tables(snapshots)
        proposals = propose(snapshots, tables) if accept else []
        if not all(each.is_safe for each in proposals):
            raise CodegenError(_describe(proposals, tables))
        proposals = [each.marked_for_review() for each in proposals]
        texts = {}
        for name in {each.file for each in proposals}:
            edits = [each.edit for each in proposals if each.edit and each.file == name]
            texts[name] = rewrite((self.rules / name).read_text(encoding="utf-8-sig"), edits)
            tables[name] = parse_table(texts[name], name)
        written = tree.synchronise(self.generated, self.render(snapshots, tables))
        for name, text in texts.items():
            (self.rules / name).write_text(text, encoding="utf-8")
        lines = [f"accepted, to review: {reason}" for each in proposals for reason in each.reasons]
        lines += [f"wrote codegen/rules/{name}" for name in sorted(texts)]
        verbs = {"stale": "removed"}
        return lines + [f"{verbs.get(s, 'wrote')} generated/{name}" for name, s in written.items()]

    def undefined_names(self, snapshots: Collection[Facts]) -> list[str]:
        """The `hand_written` names of the rules that no C++ in `src/native` defines."""
        apis = decide(snapshots, self.tables(snapshots)).apis
        names = [name for api in apis for name in api.rules.hand_written_names()]
        return cpp.undefined(names, self.root / "src" / "native")


def _describe(proposals: Collection[Proposal], tables: Mapping[str, Table]) -> str:
    count = f"{len(proposals)} rules are" if len(proposals) > 1 else "a rule is"
    summary = f"{count} missing or stale in codegen/rules."
    if all(each.is_safe for each in proposals):
        summary += " `update --accept` makes these edits."
    return "\n\n".join([summary, *(each.as_toml(tables) for each in proposals)])
