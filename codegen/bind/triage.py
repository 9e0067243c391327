"""Every declaration is bound, asked about, or left out by a rule. None blocks the rest."""

from __future__ import annotations

from collections.abc import Iterator

from ..facts.snapshot import Enum, Snapshot, Unread
from ..facts.variant import KINDS, declarations, name_of
from ..rules.rule_file import Rules
from .annotate import annotate
from .c_types import dependents, without
from .model import Binding, Fate, Row
from .problems import Problem, leaving_out
from .stale import stale_rules


def bind(snapshot: Snapshot, rules: Rules) -> Binding:
    """Bind the header, less what lacks a rule and all that rests on that."""
    if problems := list(stale_rules(snapshot, rules)):
        return Binding(problems=problems)
    aside: dict[str, tuple[Fate, str]] = {
        name: ("left out", rule.reason) for name, rule in rules.left_out.items()
    }
    questions: dict[str, Problem] = {}
    found = [each for each in _unbindable(snapshot, rules) if each.subject not in aside]
    while True:
        for each in found:
            if each.subject and each.subject not in aside:
                questions[each.subject] = each
                aside[each.subject] = "asked about", each.sentence
        while more := dict(dependents(snapshot, aside)):
            aside |= {name: (aside[used][0], f"It uses {used}.") for name, used in more.items()}
        binding = annotate(without(snapshot, aside), rules)
        found = [each for each in binding.problems if each.subject and each.subject not in aside]
        if not found:
            break
    binding.questions = list(questions.values())
    binding.to_review |= {name: it.review for name, it in rules.left_out.items() if it.review}
    kinds = _kinds(snapshot)
    since = {each.name: each.since for each in (*snapshot.callbacks, *snapshot.functions)}
    for name, (fate, reason) in aside.items():
        kind = kinds.get(name, "other declaration")
        binding.rows.append(Row(kind, name, "", fate, since.get(name), reason))
    return binding


def _kinds(snapshot: Snapshot) -> dict[str, str]:
    lists = {kind: listed for kind, listed in vars(snapshot).items() if kind in KINDS}
    del lists["opaque"]
    return {name_of(it): kind.removesuffix("s") for kind, listed in lists.items() for it in listed}


def _unbindable(snapshot: Snapshot, rules: Rules) -> Iterator[Problem]:
    """What no rule for its parameters could bind."""
    for opaque in snapshot.opaque:
        yield leaving_out(opaque.name, f"it is {opaque.reason}", is_safe=True)
    for function in snapshot.functions:
        if function.cpp_linkage:
            text = 'it stands outside extern "C", so no library has it under its name'
            yield leaving_out(function.name, text, is_safe=True)
    plain = declarations(snapshot)
    for variant in snapshot.conditionals:
        macros = " and ".join(variant.labels)
        for name, other in declarations(variant.changed).items():
            if isinstance(other, Unread):
                continue
            if name not in plain:
                text = f"it is declared only with {macros} defined"
                yield leaving_out(name, text, is_safe=True)
            elif not (_extends(other, plain[name]) or {*variant.labels} & {*rules.undefined}):
                text = f"it differs with {macros} defined; if no library is built so, list the"
                yield leaving_out(name, f"{text} macro under `undefined`")


def _extends(other: object, plain: object) -> bool:
    """Whether an enum only gains members, so that its others mean the same in every build."""
    if not (isinstance(other, Enum) and isinstance(plain, Enum)):
        return False
    return {*plain.enumerators} <= {*other.enumerators}
