"""Rules that match nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..facts.snapshot import Snapshot
from ..facts.variant import declarations
from ..rules.edits import Edit
from ..rules.rule_file import CallbackRule, FunctionRule, Rules
from .parameters import find
from .problems import Problem, stale


def stale_rules(snapshot: Snapshot, rules: Rules) -> Iterator[Problem]:
    """Each rule, or key of one, that names what the header does not declare."""
    functions = {each.name: each for each in snapshot.functions}
    callbacks = {each.name: each for each in snapshot.callbacks}
    lacks = f"{snapshot.header} does not declare"
    for name in sorted(rules.handles.keys() - set(snapshot.handles)):
        yield stale(f"{lacks} {name}", "handles", name, is_safe=not rules.handles[name].cpp_class)
    for section in ("enums", "constants", "typedefs", "structs"):
        names = {each.name for each in getattr(snapshot, section)}
        for name in sorted(getattr(rules, section).keys() - names):
            yield stale(f"{lacks} {name}", section, name)
    headers = snapshot, *(each.changed for each in snapshot.conditionals)
    for name in sorted(set(rules.left_out).difference(*map(declarations, headers))):
        yield stale(f"{lacks} {name}", "left_out", name)
    for struct in snapshot.structs:
        fields = rules.structs[struct.name].fields if struct.name in rules.structs else {}
        for name in sorted(fields.keys() - {field.name for field in struct.fields}):
            text = f"the rule for {struct.name} names no field of it: {name}"
            yield stale(text, "structs", struct.name, "fields", name)
    if gone := [name for name in rules.entry_points if name not in functions]:
        kept = [name for name in rules.entry_points if name in functions]
        yield Problem(f"{lacks} {', '.join(gone)}", Edit((), {"entry_points": kept}), is_safe=True)
    ruled: Mapping[str, FunctionRule | CallbackRule]
    for section, ruled, declared in (
        ("callbacks", rules.callbacks, callbacks),
        ("functions", rules.functions, functions),
    ):
        for name, rule in ruled.items():
            if name not in declared:
                # C++ that still calls it would not compile.
                yield stale(f"{lacks} {name}", section, name, is_safe=not rule.hand_written)
                continue
            for each in rule.parameters:
                if find(declared[name], each) is None:
                    text = f"the rule for {name} names no parameter of it: {each}"
                    yield stale(text, section, name, "parameters", each)
            if isinstance(rule, CallbackRule) and rule.until and rule.until not in callbacks:
                yield stale(f"{lacks} {rule.until}", section, name, "until", is_safe=False)
            for each in rule.then if isinstance(rule, FunctionRule) else ():
                if each not in functions:
                    yield stale(f"{lacks} {each}", section, name, "then", each)
