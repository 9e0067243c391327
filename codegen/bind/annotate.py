"""Snapshot and rules in, binding out. Every declaration gets a fate, or a problem."""

from __future__ import annotations

from dataclasses import replace

from ..errors import CodegenError
from ..facts.snapshot import Constant, Enum, Enumerator, Function, Snapshot, Struct, Typedef
from ..rules.rule_file import CallbackRule, EnumRule, FunctionRule, HandleRule, NameRule, Rules
from .c_types import structs_in_order, without_typedefs
from .members import Members
from .model import (
    Binding,
    CallbackType,
    Class,
    EnumClass,
    EnumMember,
    ExceptionClass,
    Fate,
    NamedValue,
    Row,
)
from .naming import (
    TAKEN_IN_STUBS,
    enumerator_prefix,
    python_name,
    sentence,
    snake_case,
    type_name,
    unprefixed,
)
from .parameters import find
from .problems import RuleNeededError, collecting, demand, demand_decision, stale
from .structs import StructWriter
from .trampolines import Trampoline


def annotate(snapshot: Snapshot, rules: Rules) -> Binding:
    """Decide the fate of each declaration, and list the problems that stand in the way.

    A stage runs only if those before it had no problem, since it would blame the wrong rule.
    """
    if not rules.bind:
        return _declare_only(snapshot, rules)
    snapshot = _with_ruled_names(without_typedefs(snapshot), rules)
    binding = Binding(to_review=_to_review(rules))
    for handle in snapshot.handles:
        with collecting(binding.problems):
            _add_handle(handle, snapshot, rules, binding)
    for enum in snapshot.enums:
        with collecting(binding.problems):
            _add_enum(enum, rules.enums.get(enum.name, EnumRule()), binding)
    for constant in snapshot.constants:
        with collecting(binding.problems):
            _add_constant(constant, rules.constants.get(constant.name, NameRule()), binding)
    for struct in structs_in_order(snapshot):
        if not binding.problems:
            with collecting(binding.problems):
                _add_struct(struct, rules, binding)
    for callback in () if binding.problems else snapshot.callbacks:
        with collecting(binding.problems):
            _add_callback(callback, rules, binding)
    for typedef in () if binding.problems else snapshot.typedefs:
        with collecting(binding.problems):
            _add_typedef(typedef, rules.typedefs.get(typedef.name, NameRule()), binding)
    if not binding.problems:
        Members(snapshot, rules, binding).add_all()
    return binding


def _with_ruled_names(snapshot: Snapshot, rules: Rules) -> Snapshot:
    """A parameter's keyword is its oldest name, so the name in its rule goes before that."""

    def renamed(function: Function) -> Function:
        ruled = rules.functions.get(function.name, FunctionRule()).parameters
        names = {find(function, key): rule.name for key, rule in ruled.items()}
        parameters = tuple(
            replace(each, former_names=(name, *each.former_names))
            if (name := names.get(each))
            else each
            for each in function.parameters
        )
        return replace(function, parameters=parameters)

    return replace(snapshot, functions=tuple(map(renamed, snapshot.functions)))


def _to_review(rules: Rules) -> dict[str, str]:
    every: dict[str, HandleRule | EnumRule | NameRule | CallbackRule | FunctionRule] = {
        **rules.handles,
        **rules.enums,
        **rules.constants,
        **rules.typedefs,
        **rules.structs,
        **rules.callbacks,
        **rules.functions,
    }
    return {name: rule.review for name, rule in every.items() if rule.review}


def _is_taken(name: str, binding: Binding) -> bool:
    return name in TAKEN_IN_STUBS or name in binding.top_level_names() or python_name(name) != name


def _free_name(section: str, c_name: str, name: str, suffix: str, binding: Binding) -> str:
    if _is_taken(name, binding):
        values = {"name": python_name(name + suffix)}
        demand(section, c_name, binding.describe_clash(name), values, is_safe=True)
    return name


def _summary(c_name: str, name: str, rule: NameRule, binding: Binding) -> str:
    if not rule.summary:
        binding.unexplained.append(c_name)
    return rule.summary or sentence(snake_case(name))


def _add_constant(constant: Constant, rule: NameRule, binding: Binding) -> None:
    c_name = constant.name
    name = _free_name("constants", c_name, rule.name or unprefixed(c_name), "_VALUE", binding)
    doc = _summary(c_name, name, rule, binding)
    binding.constants[c_name] = NamedValue(name, c_name, doc, constant.value)
    binding.rows.append(Row("constant", c_name, name, "generated"))


def _add_typedef(typedef: Typedef, rule: NameRule, binding: Binding) -> None:
    c_name, target = typedef.name, typedef.type
    bound = binding.classes.get(target.removesuffix("*")) or binding.callbacks.get(target)
    python = bound.name if bound else binding.value_annotation(target)
    python = "str" if target == "const char*" else python
    if python is None:
        reason = f"It has no name in Python. Each use crosses as {target} would."
        binding.rows.append(Row("typedef", c_name, "", "declared", reason=reason))
        return
    name = _free_name("typedefs", c_name, rule.name or type_name(c_name), "Type", binding)
    doc = "Deprecated. " * typedef.deprecated + _summary(c_name, name, rule, binding)
    binding.aliases[c_name] = NamedValue(name, c_name, doc, python)
    binding.rows.append(Row("typedef", c_name, name, "generated"))


def _add_struct(struct: Struct, rules: Rules, binding: Binding) -> None:
    c_name, rule = struct.name, rules.structs.get(struct.name, NameRule())
    name = _free_name("structs", c_name, rule.name or type_name(c_name), "Struct", binding)
    doc = _summary(c_name, name, rule, binding)
    binding.structs[c_name] = StructWriter(struct, rules, binding).write(name, doc)
    binding.rows.append(Row("struct", c_name, name, "generated"))


def _declare_only(snapshot: Snapshot, rules: Rules) -> Binding:
    rows = [Row("handle", name, "", "declared") for name in snapshot.handles]
    rows += [Row("enum", enum.name, "", "declared") for enum in snapshot.enums]
    rows += [Row("constant", each.name, "", "declared") for each in snapshot.constants]
    rows += [Row("typedef", each.name, "", "declared") for each in snapshot.typedefs]
    rows += [Row("struct", each.name, "", "declared") for each in snapshot.structs]
    rows += [Row("callback", callback.name, "", "declared") for callback in snapshot.callbacks]
    for function in snapshot.functions:
        fate: Fate = "entry point" if function.name in rules.entry_points else "declared"
        rows.append(Row("function", function.name, "", fate, function.since))
    return Binding(rows=rows)


def _add_handle(handle: str, snapshot: Snapshot, rules: Rules, binding: Binding) -> None:
    rule, name, deleter = rules.handles.get(handle), type_name(handle), f"{handle}Delete"
    if rule and rule.reached_by:
        binding.rows.append(Row("handle", handle, rule.reached_by, "hand-written"))
        return
    values: dict[str, object] = {} if rule else {"summary": sentence(snake_case(name))}
    no_class = values | {"reached_by": "nothing yet"}
    if not any(f.name == deleter and f.types[1:] == (f"{handle}*",) for f in snapshot.functions):
        demand("handles", handle, f"with no {deleter}, it gets no class", no_class, is_safe=True)
    if _is_taken(name, binding):
        demand("handles", handle, binding.describe_clash(name), no_class)
    if rule is None:
        text = 'it is a new handle; add transfer = "full" if callers own those that they are given'
        # Its calls may wait for a thread that wants the GIL.
        demand("handles", handle, text, values | {"blocking": True}, is_safe=True)
    binding.classes[handle] = Class(
        name,
        handle,
        deleter,
        rule.summary,
        rule.cpp_class,
        rule.collectable,
        rule.blocking,
        rule.type_variables,
    )
    fate: Fate = "hand-written" if rule.cpp_class else "generated"
    binding.rows.append(Row("handle", handle, name, fate))


def _add_enum(enum: Enum, rule: EnumRule, binding: Binding) -> None:
    name = _free_name("enums", enum.name, rule.name or type_name(enum.name), "Enum", binding)
    prefix = enumerator_prefix(enum) if rule.prefix is None else rule.prefix
    members = tuple(_enum_member(each, prefix, rule) for each in enum.enumerators)
    _check_members(enum, rule, members)
    binding.unexplained += [each.c_name for each in members if each.name not in rule.members]
    doc = rule.summary or sentence(snake_case(name))
    binding.enums[enum.name] = EnumClass(name, enum.name, doc, rule.flags, members)
    binding.rows.append(Row("enum", enum.name, name, "generated"))
    if rule.exceptions is None:
        return
    for member in members:
        derived = member.name.title().replace("_", "") + "Error"
        exception = rule.exceptions.get(member.c_name, derived)
        if _is_taken(exception, binding):
            values = {f"exceptions.{member.c_name}": exception.removesuffix("Error") + "CodeError"}
            demand("enums", enum.name, binding.describe_clash(exception), values, is_safe=True)
        doc = f"{member.doc} Triton's code is {member.c_name}."
        binding.exceptions.append(ExceptionClass(exception, member.c_name, doc))


def _enum_member(enumerator: Enumerator, prefix: str, rule: EnumRule) -> EnumMember:
    c_name = enumerator.name
    name = python_name(
        c_name.removeprefix(prefix) if c_name.startswith(prefix) else unprefixed(c_name)
    )
    doc = rule.members.get(name) or sentence(name)
    if enumerator.deprecated and not doc.startswith("Deprecated"):
        doc = f"Deprecated. {doc}"
    return EnumMember(name, c_name, enumerator.value, doc)


def _check_members(enum: Enum, rule: EnumRule, members: tuple[EnumMember, ...]) -> None:
    c_names = [member.c_name for member in members]
    unmatched = f"the rule for {enum.name} names no enumerator of it"
    for name in rule.exceptions or ():
        if name not in c_names:
            raise RuleNeededError(
                stale(f"{unmatched}: {name}", "enums", enum.name, "exceptions", name)
            )
    if rule.prefix and not any(name.startswith(rule.prefix) for name in c_names):
        raise RuleNeededError(stale(f"{unmatched}: {rule.prefix}", "enums", enum.name, "prefix"))
    for name in sorted(rule.members.keys() - {member.name for member in members}):
        raise RuleNeededError(stale(f"{unmatched}: {name}", "enums", enum.name, "members", name))
    first: dict[str, str] = {}
    for member in members:
        if (other := first.setdefault(member.name, member.c_name)) != member.c_name:
            text = (
                f"{other} and {member.c_name} would both be called {member.name} in Python; "
                f"under [enums.{enum.name}] set a prefix that tells them apart"
            )
            if rule.prefix is None:
                demand_decision(enum.name, text)
            raise CodegenError(text)


def _add_callback(callback: Function, rules: Rules, binding: Binding) -> None:
    rule, name = rules.callbacks.get(callback.name, CallbackRule()), type_name(callback.name)
    if _is_taken(name, binding):
        demand_decision(callback.name, binding.describe_clash(name))
    if rule.annotation:
        doc = rule.call and f"Called as ``{rule.call}``."
        bound = CallbackType(name, rule.annotation, doc, rule.hand_written)
    else:
        bound = _generate_callback(name, Trampoline(callback, rule, binding))
    binding.callbacks[callback.name] = bound
    fate: Fate = "hand-written" if rule.annotation else "generated"
    binding.rows.append(Row("callback", callback.name, name, fate, callback.since, rule.reason))


def _generate_callback(name: str, trampoline: Trampoline) -> CallbackType:
    results = ", ".join(trampoline.result_names)
    call = f"({', '.join(trampoline.arguments)})" + (results and f" -> {results}")
    failure = (
        "becomes a Triton error" if trampoline.fails_in_triton else "goes to sys.unraisablehook"
    )
    doc = f"Called as ``{call}``. An exception {failure}."
    return CallbackType(
        name, trampoline.annotation, doc, f"trampolines::{name}", trampoline.write()
    )
