"""Every rule that is missing or stale, found in one run."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ..facts.source import Facts
from ..rules.edits import Edit
from ..rules.rule_file import Table
from .problems import Problem, as_sentence
from .project import decide

# With one of these, nothing of a declaration is generated, so its other rules would be stale.
_GIVING_UP = {"hand_written", "annotation", "reason"}


@dataclass(frozen=True)
class Proposal:
    """All that one table of one rules file needs."""

    file: str
    reasons: tuple[str, ...]
    edit: Edit | None
    is_safe: bool

    def marked_for_review(self) -> Proposal:
        """With the key that lists a rule in the report until someone has looked at it."""
        if not (self.edit and self.edit.values and self.edit.path):
            return self
        values = {**self.edit.values, "review": " ".join(self._sentences())}
        return replace(self, edit=replace(self.edit, values=values))

    def as_toml(self, tables: Mapping[str, Table]) -> str:
        """The reasons as comments, then what to paste."""
        notes, edit = [f"{self.file}: {self.reasons[0]}.", *self._sentences()[1:]], self.edit
        if edit and not edit.values:
            notes.append(f"Remove {edit.dotted_path}.")
        elif edit and edit.is_in(tables[self.file]):
            notes.append("Set these keys in the table that the file already has.")
        if not self.is_safe:
            notes.append("No choice is safe here, so --accept leaves it to you.")
        comments = [f"# {line}" for note in notes for line in textwrap.wrap(note, 98)]
        return "\n".join([*comments, *([edit.as_toml()] if edit and edit.values else [])])

    def _sentences(self) -> list[str]:
        """The reasons, less the name of the declaration that each begins with."""
        return [as_sentence(reason) for reason in self.reasons]


def propose(snapshots: Collection[Facts], tables: Mapping[str, Table]) -> list[Proposal]:
    """Try each proposed rule in memory, since it may uncover the need for another."""
    proposals: dict[object, Proposal] = {}
    seen: list[Problem] = []
    while True:
        project = decide(snapshots, applied(tables, proposals.values()))
        found = project.problems + project.questions
        news = [(file, each) for file, each in found if each not in seen]
        if not news:
            return list(proposals.values())
        for file, problem in news:
            seen.append(problem)
            key = file, problem.subject or (problem.edit.path if problem.edit else problem.text)
            proposals[key] = _merged(proposals.get(key), file, problem)


def applied(tables: Mapping[str, Table], proposals: Collection[Proposal]) -> dict[str, Table]:
    """A copy of the rules, as they would be with these proposals."""
    result = copy.deepcopy(dict(tables))
    for proposal in proposals:
        if proposal.edit:
            proposal.edit.apply(result[proposal.file])
    return result


def _merged(earlier: Proposal | None, file: str, problem: Problem) -> Proposal:
    edit = problem.edit
    if not (earlier and earlier.edit and edit) or _GIVING_UP & edit.values.keys():
        return Proposal(file, (problem.text,), edit, problem.is_safe)
    both = replace(edit, values={**earlier.edit.values, **edit.values})
    is_safe = earlier.is_safe and problem.is_safe
    return Proposal(file, (*earlier.reasons, problem.text), both, is_safe)
