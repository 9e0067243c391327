"""The generator's inputs and outputs in a source checkout."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import tree
from .bind.project import Project, decide
from .bind.proposals import Proposal, propose
from .errors import CodegenError
from .facts import store
from .facts.source import Facts
from .parse import cpp
from .rules.edits import rewrite
from .rules.rule_file import Table, parse_table, read_table, rules_name


@dataclass(frozen=True)
class Plan:
    """What a command would write: `files` under generated/, and `rules` with what it `accepted`.

    `questions` is the text that asks for the rules which are still missing, if any are.
    """

    project: Project
    files: dict[str, str]
    rules: dict[str, str]
    accepted: list[Proposal]
    questions: str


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

    def project(self, snapshots: Collection[Facts]) -> Project:
        """What these snapshots become under the rules as they are."""
        return decide(snapshots, self.tables(snapshots))

    def plan(self, snapshots: Collection[Facts], *, accept: bool = False) -> Plan:
        """Produce the whole of `generated/` in memory. With `accept`, safe rules are put right."""
        from .emit.render import render  # drift must work without jinja2

        tables, texts = self.tables(snapshots), {}
        proposals = propose(snapshots, tables) if accept else []
        accepted = [each.marked_for_review() for each in proposals if each.is_safe]
        for name in {each.file for each in accepted}:
            edits = [each.edit for each in accepted if each.edit and each.file == name]
            texts[name] = rewrite((self.rules / name).read_text(encoding="utf-8-sig"), edits)
            tables[name] = parse_table(texts[name], name)
        project = decide(snapshots, tables)
        if project.problems:
            raise CodegenError(_describe(snapshots, tables, "missing or stale in codegen/rules"))
        files = render(project)
        for each in snapshots:
            files[f"snapshots/{Path(each.header).stem}.json"] = store.dumps(each)
        missing = "missing in codegen/rules, and what needs one has no binding"
        questions = _describe(snapshots, tables, missing) if project.questions else ""
        return Plan(project, files, texts, accepted, questions)

    def carry_out(self, plan: Plan) -> list[str]:
        """Write a plan's files, or change nothing; return a line for each change."""
        written = tree.synchronise(self.generated, plan.files)
        for name, text in plan.rules.items():
            (self.rules / name).write_text(text, encoding="utf-8")
        lines = [f"accepted, to review: {why}" for each in plan.accepted for why in each.reasons]
        lines += [f"wrote codegen/rules/{name}" for name in sorted(plan.rules)]
        verbs = {"stale": "removed"}
        lines += [f"{verbs.get(s, 'wrote')} generated/{name}" for name, s in written.items()]
        return lines or ["generated/ is up to date"]

    def write(self, snapshots: Collection[Facts], *, accept: bool = False) -> list[str]:
        """Plan, and carry that out."""
        return self.carry_out(self.plan(snapshots, accept=accept))

    def undefined_names(self, project: Project) -> list[str]:
        """The `hand_written` names of the rules that no C++ in `src/native` defines."""
        names = [name for api in project.apis for name in api.rules.hand_written_names()]
        return cpp.undefined(names, self.root / "src" / "native")


def _describe(snapshots: Collection[Facts], tables: Mapping[str, Table], state: str) -> str:
    proposals = propose(snapshots, tables)
    count = f"{len(proposals)} rules are" if len(proposals) > 1 else "a rule is"
    summary = f"{count} {state}."
    if safe := sum(each.is_safe for each in proposals):
        share = "" if safe == len(proposals) else f"{safe} of "
        summary += f" `update --accept` makes {share}these edits."
    return "\n\n".join([summary, *(each.as_toml(tables) for each in proposals)])
