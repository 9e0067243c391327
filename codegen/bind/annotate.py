"""Snapshot and rules in, binding out. Every declaration is accounted for, or generation stops."""

from __future__ import annotations

from ..errors import CodegenError
from ..facts.snapshot import Enum, Snapshot
from ..rules.rule_file import EnumRule, Rules
from .members import Members
from .model import Binding, Class, EnumClass, EnumMember, ExceptionClass, Fate, Row
from .naming import (
    TAKEN_IN_STUBS,
    enumerator_prefix,
    python_name,
    sentence,
    snake_case,
    type_name,
    unprefixed,
)


def annotate(snapshot: Snapshot, rules: Rules) -> Binding:
    """Decide the fate of each declaration."""
    _refuse_unmatched_rules(snapshot, rules)
    if not rules.bind:
        return _declare_only(snapshot, rules)
    binding = Binding()
    for handle in snapshot.handles:
        _add_handle(handle, snapshot, rules, binding)
    for enum in snapshot.enums:
        _add_enum(enum, rules.enums.get(enum.name, EnumRule()), binding)
    for callback in snapshot.callbacks:
        rule = rules.callbacks.get(callback.name)
        if rule is None:
            raise CodegenError(
                f"{callback.name} is a new callback type; under [callbacks.{callback.name}] add "
                'annotation = "Callable[...]", and hand_written to each function that takes it'
            )
        remedy = "change type_name in codegen/bind/naming.py"
        name = _claim(type_name(callback.name), callback.name, binding, remedy)
        binding.callbacks[name] = rule.annotation
        binding.rows.append(Row("callback", callback.name, name, "hand-written"))
    Members(snapshot, rules, binding).add_all()
    return binding


def _claim(name: str, c_name: str, binding: Binding, remedy: str) -> str:
    """Return `name` if the module has nothing of that name yet."""
    if name in TAKEN_IN_STUBS or name in binding.top_level_names() or python_name(name) != name:
        raise CodegenError(f"{c_name}: {binding.describe_clash(name)}; {remedy}")
    return name


def _refuse_unmatched_rules(snapshot: Snapshot, rules: Rules) -> None:
    functions = {function.name for function in snapshot.functions}
    followers = {name for rule in rules.functions.values() for name in rule.then}
    for section, ruled, declared in (
        ("handles", set(rules.handles), set(snapshot.handles)),
        ("enums", set(rules.enums), {enum.name for enum in snapshot.enums}),
        ("callbacks", set(rules.callbacks), {callback.name for callback in snapshot.callbacks}),
        ("functions", {*rules.functions, *rules.entry_points, *followers}, functions),
    ):
        if unmatched := sorted(ruled - declared):
            raise CodegenError(
                f"{snapshot.header} does not declare {', '.join(unmatched)}; remove it from the "
                f"rules under [{section}]"
            )


def _declare_only(snapshot: Snapshot, rules: Rules) -> Binding:
    rows = [Row("handle", name, "", "declared") for name in snapshot.handles]
    rows += [Row("enum", enum.name, "", "declared") for enum in snapshot.enums]
    rows += [Row("callback", callback.name, "", "declared") for callback in snapshot.callbacks]
    for function in snapshot.functions:
        fate: Fate = "entry point" if function.name in rules.entry_points else "declared"
        rows.append(Row("function", function.name, "", fate, function.since))
    return Binding(rows=rows)


def _add_handle(handle: str, snapshot: Snapshot, rules: Rules, binding: Binding) -> None:
    rule = rules.handles.get(handle)
    if rule is None:
        raise CodegenError(
            f'{handle} is a new handle; under [handles.{handle}] add summary = "...", and '
            'transfer = "full" if callers own the ones that functions return'
        )
    if rule.reached_by:
        binding.rows.append(Row("handle", handle, rule.reached_by, "hand-written"))
        return
    deleter = f"{handle}Delete"
    if not any(f.name == deleter and f.types[1:] == (f"{handle}*",) for f in snapshot.functions):
        raise CodegenError(f"{handle} has no {deleter}; under [handles.{handle}] add reached_by")
    name = _claim(type_name(handle), handle, binding, f"under [handles.{handle}] add reached_by")
    binding.classes[handle] = Class(
        name, handle, deleter, rule.summary, rule.cpp_class, rule.collectable, rule.blocking
    )
    fate: Fate = "hand-written" if rule.cpp_class else "generated"
    binding.rows.append(Row("handle", handle, name, fate))


def _add_enum(enum: Enum, rule: EnumRule, binding: Binding) -> None:
    add = f"under [enums.{enum.name}] add"
    name = _claim(
        rule.name or type_name(enum.name), enum.name, binding, f'{add} name = "<another>"'
    )
    prefix = enumerator_prefix(enum) if rule.prefix is None else rule.prefix
    members = tuple(
        EnumMember(python_name(item.name.removeprefix(prefix)), item.name, item.value)
        if item.name.startswith(prefix)
        else EnumMember(python_name(unprefixed(item.name)), item.name, item.value)
        for item in enum.enumerators
    )
    _check_members(enum, rule, members)
    doc = rule.summary or sentence(snake_case(name))
    binding.enums[enum.name] = EnumClass(name, enum.name, doc, rule.flags, members)
    binding.rows.append(Row("enum", enum.name, name, "generated"))
    if rule.exceptions is None:
        return
    for member in members:
        derived = member.name.title().replace("_", "") + "Error"
        exception = rule.exceptions.get(member.c_name, derived)
        _claim(exception, member.c_name, binding, f'{add} exceptions.{member.c_name} = "<another>"')
        binding.exceptions.append(ExceptionClass(exception, member.c_name))


def _check_members(enum: Enum, rule: EnumRule, members: tuple[EnumMember, ...]) -> None:
    c_names = [member.c_name for member in members]
    unmatched = [name for name in rule.exceptions or () if name not in c_names]
    if rule.prefix and not any(name.startswith(rule.prefix) for name in c_names):
        unmatched.append(rule.prefix)
    if unmatched:
        raise CodegenError(f"the rule for {enum.name} names no enumerator of it: {unmatched[0]}")
    first: dict[str, str] = {}
    for member in members:
        if (other := first.setdefault(member.name, member.c_name)) != member.c_name:
            raise CodegenError(
                f"{other} and {member.c_name} would both be called {member.name} in Python; "
                f"under [enums.{enum.name}] set a prefix that tells them apart"
            )
