"""The decisions for all of Triton's interfaces at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..facts.schema import Schema
from ..facts.snapshot import Snapshot
from ..facts.source import Facts
from ..rules.rule_file import Rules, SchemaRules, Table, build, rules_name
from .annotate import annotate
from .messages import Types, add_types
from .model import Binding
from .problems import Problem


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
    # With the name of the rules file that each concerns.
    problems: list[tuple[str, Problem]] = field(default_factory=list)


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
            project.apis.append(Api(facts, rules, annotate(facts, rules)))
            problems = project.apis[-1].binding.problems
        project.problems += [(name, each) for each in problems]
    return project
