"""The decisions for all of Triton's interfaces at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..facts.schema import Schema
from ..facts.snapshot import Snapshot
from ..facts.source import Facts
from ..rules.rule_file import Rules, SchemaRules, Table, build, rules_name
from .messages import Types, add_types
from .model import Binding
from .problems import Problem
from .triage import bind


@dataclass(frozen=True)
class Api:
    """One header, with its rules and what follows from the two."""

    snapshot: Snapshot
    rules: Rules
    binding: Binding


@dataclass
class Project:
    """Everything that is generated."""

    apis: list[Api] = field(default_factory=list)
    types: Types = field(default_factory=Types)
    # With the name of the rules file that each concerns. A problem stops everything, and a
    # question only its declaration.
    problems: list[tuple[str, Problem]] = field(default_factory=list)
    questions: list[tuple[str, Problem]] = field(default_factory=list)

    def c_names(self) -> dict[str, str]:
        """The declaration behind each Python name, such as `capi.DataType.FP32`."""
        names: dict[str, str] = {}
        for binding in (api.binding for api in self.apis):
            for row in reversed(binding.rows):
                names[row.python.replace("()", ".__init__")] = row.c_name
            for enum in binding.enums.values():
                names |= {f"{enum.name}.{each.name}": each.c_name for each in enum.members}
            names |= {each.name: each.c_name for each in binding.exceptions}
        return {f"capi.{python}": c_name for python, c_name in names.items()}


def decide(snapshots: Iterable[Facts], tables: Mapping[str, Table]) -> Project:
    """Bind each snapshot by its rules. `tables` has those, by the name of their file."""
    project = Project()
    for facts in sorted(snapshots, key=lambda each: (each.header != "tritonserver.h", each.header)):
        name = rules_name(facts.header)
        problems: list[Problem] = []
        if isinstance(facts, Schema):
            add_types(facts, build(SchemaRules, tables[name], name), project.types, problems)
        else:
            rules = build(Rules, tables[name], name)
            project.apis.append(Api(facts, rules, bind(facts, rules)))
            problems = project.apis[-1].binding.problems
            project.questions += [(name, each) for each in project.apis[-1].binding.questions]
        project.problems += [(name, each) for each in problems]
    return project
