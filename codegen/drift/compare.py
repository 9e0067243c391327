"""Compare a file with a baseline, and class each difference as additive or breaking."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..errors import CodegenError
from ..facts.schema import Field, Message, Method, Schema, Service, default_json_name
from ..facts.snapshot import (
    Constant,
    Enum,
    Enumerator,
    Function,
    Opaque,
    Parameter,
    Snapshot,
    Struct,
    StructField,
    Typedef,
    Unread,
)
from ..facts.source import Facts, Source
from ..facts.variant import KINDS, name_of
from .change import Change, Drift, Severity, dotted

_Declaration = TypeVar("_Declaration")
# Unread words that bear on no call and no message: advice, and settings for other languages.
_HARMLESS = re.compile(
    r"gnu|nodiscard|warn_unused_result|(maybe_)?unused|noexcept|nothrow|reserved_(name|range)"
    r"|(cc|csharp|go|java|objc|php|ruby|swift)_\w+|optimize_for"
)


def compare(baseline: Source, header: Source) -> Drift:
    """List what changed from `baseline` to `header`."""
    old, new = baseline.snapshot, header.snapshot
    if old.header != new.header:
        raise CodegenError(f"cannot compare a {new.header} with a {old.header}")
    changes = [*_compare_versions(old, new), *_Comparison(old, new).changes()]
    if isinstance(old, Snapshot) and isinstance(new, Snapshot):
        seen = set(changes)
        choices = {each.labels for each in (*old.conditionals, *new.conditionals)}
        for macros in sorted(choices, key=lambda each: (len(each), each)):
            flags = " ".join(f"-D{each}" for each in macros)
            for change in _Comparison(defined(old, macros), defined(new, macros)).changes():
                if change not in seen:
                    seen.add(change)
                    changes.append(
                        replace(change, description=f"with {flags}, {change.description}")
                    )
    changes.sort(key=lambda change: change.severity != "breaking")
    return Drift(new.header, old.api_version, new.api_version, tuple(changes))


def defined(snapshot: Snapshot, macros: Iterable[str]) -> Snapshot:
    """A header as it is with these macros defined."""
    given = set(macros)
    fitting = [each for each in snapshot.conditionals if given.issuperset(each.labels)]
    others = tuple(each for each in snapshot.conditionals if each not in fitting)
    for variant in sorted(fitting, key=lambda each: len(each.labels)):
        snapshot = variant.applied_to(snapshot)
    return replace(snapshot, conditionals=others)


def match_parameters(old: Function, new: Function) -> dict[int, int]:
    """Map each position in `new` to the position of the same parameter in `old`.

    A name found in both is the same parameter, even if it moved. Another name is a renaming of
    the parameter at its position, unless the list grew or shrank and positions mean nothing.
    """
    positions = {parameter.name: index for index, parameter in enumerate(old.parameters)}
    matches = {
        index: positions[parameter.name]
        for index, parameter in enumerate(new.parameters)
        if parameter.name in positions
    }
    if len(old.parameters) == len(new.parameters):
        taken = {*matches, *matches.values()}
        matches.update({index: index for index in positions.values() if index not in taken})
    return matches


def _compare_versions(old: Facts, new: Facts) -> Iterator[Change]:
    if old.api_version and isinstance(new, Snapshot) and old.api_version != new.api_version:
        compatible = old.api_version[0] == new.api_version[0] and old.api_version < new.api_version
        yield _changed(
            "additive" if compatible else "breaking",
            "version_changed",
            f"{new.prefix}_API_VERSION",
            "version",
            dotted(old.api_version),
            dotted(new.api_version),
        )


class _Comparison:
    """Two files, each with one set of macros."""

    def __init__(self, old: Facts, new: Facts) -> None:
        self._old, self._new = old, new

    def changes(self) -> Iterable[Change]:
        # Both may find the same deprecation.
        return dict.fromkeys([*self._declarations(), *self._unread()])

    def _unread(self) -> Iterator[Change]:
        before, after = ({it.subject: it for it in each.unread} for each in (self._old, self._new))
        had, has = _names(self._old), _names(self._new)
        # One of these that is new is reported as not read already.
        has -= {each.name for each in getattr(self._new, "opaque", ())} - had
        for name in (each for each in before | after if each in has):
            old, new = before.get(name, Unread(name)), after.get(name, Unread(name))
            if name in had:
                yield from _compare_deprecation(name, old, new)
            if old.digest != new.digest:
                words = sorted({*old.words} ^ {*new.words}) or new.words
                is_harmless = name not in had or (words and all(map(_HARMLESS.fullmatch, words)))
                verb = "differs in" if name in had else "has"
                description = f"{verb} what is not read: {', '.join(words) or 'a value'}"
                yield Change("additive" if is_harmless else "breaking", "unread", name, description)

    def _declarations(self) -> Iterator[Change]:
        old, new = self._old, self._new
        if isinstance(old, Schema) and isinstance(new, Schema) and old.package != new.package:
            names = old.package, new.package
            yield _changed("breaking", "package_changed", new.header, "package", *names)
        before, after = _by_name(old), _by_name(new)
        for name, (noun, declaration) in before.items():
            if name not in after:
                yield _removed(noun, name, declaration)
            elif after[name][0] == noun:
                yield from self._compare(noun, declaration, after[name][1])
            elif isinstance(opaque := after[name][1], Opaque):
                yield Change("breaking", "unsupported", name, f"now {opaque.reason}")
            else:
                was = declaration.reason if noun == "opaque" else noun
                yield _changed("breaking", "kind_changed", name, "kind", was, after[name][0])
        for name, (noun, declaration) in after.items():
            if name not in before:
                yield _added(noun, name, declaration)

    def _compare(self, noun: str, old: Any, new: Any) -> Iterator[Change]:
        if old == new:
            return
        yield from _compare_deprecation(name_of(new), old, new)
        if isinstance(new, Function):
            yield from self._compare_functions(old, new, is_callback=noun == "callback")
        elif isinstance(new, Enum):
            yield from _compare_members("enumerator", old.enumerators, new.enumerators, _values)
        elif isinstance(new, Constant):
            yield from _values(new.name, old, new)
            yield from _differences("additive", "constant", new.name, type=(old.type, new.type))
        elif isinstance(new, Typedef):
            yield from self._compare_types("typedef_changed", new.name, "type", old.type, new.type)
        elif isinstance(new, Struct):
            yield from self._compare_structs(old, new)
        elif isinstance(new, Message):
            yield from _compare_members("field", old.fields, new.fields, _fields, f"{new.name}.")
        elif isinstance(new, Service):
            yield from _compare_members(
                "method", old.methods, new.methods, _methods, f"{new.name}."
            )
        elif isinstance(new, Opaque):
            description = f"changed in a way that cannot be judged: {new.reason}"
            yield Change("breaking", "unsupported", new.name, description)

    def _compare_functions(
        self, old: Function, new: Function, *, is_callback: bool
    ) -> Iterator[Change]:
        name = new.name
        if old.cpp_linkage != new.cpp_linkage:
            linkages = ("C++" if each.cpp_linkage else "C" for each in (old, new))
            yield _changed("breaking", "linkage_changed", name, "linkage", *linkages)
        yield from self._compare_types(
            "return_type_changed", name, "return type", old.returns, new.returns
        )
        # A parameter that moved breaks callers even where the types still line up.
        in_place = {index: index for index in range(len(old.parameters))}
        if len(old.parameters) != len(new.parameters) or match_parameters(old, new) != in_place:
            lists = _parameter_list(old), _parameter_list(new)
            yield _changed("breaking", "parameters_changed", name, "parameters", *lists)
            return
        for number, (was, now) in enumerate(zip(old.parameters, new.parameters, strict=True), 1):
            subject, kind = f"type of parameter {now.name}", "parameter_type_changed"
            # A callback that is given a const pointer may no longer write through it.
            if _gains_const(was, now) and not is_callback:
                yield _changed("additive", kind, name, subject, was.type, now.type)
            else:
                yield from self._compare_types(kind, name, subject, was.type, now.type)
            if (extents := (was.extent or "any", now.extent or "any"))[0] != extents[1]:
                yield _changed("breaking", kind, name, f"extent of parameter {now.name}", *extents)
            if was.name != now.name:
                subject = f"name of parameter {number}"
                yield _changed("additive", "parameter_renamed", name, subject, was.name, now.name)

    def _compare_structs(self, old: Struct, new: Struct) -> Iterator[Change]:
        def compare_fields(name: str, was: StructField, now: StructField) -> Iterator[Change]:
            yield from _differences("breaking", "field", name, offset=(was.offset, now.offset))
            types = _field_type(was), _field_type(now)
            yield from self._compare_types("field_type_changed", name, "type", *types)

        size, alignment = (old.size, new.size), (old.alignment, new.alignment)
        yield from _differences("breaking", "struct", new.name, size=size, alignment=alignment)
        # Even a field that fits into padding is one that older callers leave unset.
        for change in _compare_members(
            "field", old.fields, new.fields, compare_fields, f"{new.name}."
        ):
            yield replace(change, severity="breaking") if change.kind == "field_added" else change

    def _compare_types(
        self, kind: str, name: str, subject: str, old: str, new: str
    ) -> Iterator[Change]:
        if old != new:
            is_same = _resolved(old, self._old) == _resolved(new, self._new)
            yield _changed("additive" if is_same else "breaking", kind, name, subject, old, new)


def _by_name(facts: Facts) -> dict[str, tuple[str, Any]]:
    """Each declaration, with the noun for its kind."""
    lists = {kind.removesuffix("s"): getattr(facts, kind, ()) for kind in KINDS}
    del lists["unread"]
    return {name_of(each): (noun, each) for noun, listed in lists.items() for each in listed}


def _names(facts: Facts) -> set[str]:
    """Those of the file, of its declarations and of their members."""
    names = {facts.header}
    for name, (_, declaration) in _by_name(facts).items():
        members = getattr(declaration, "fields", ()) or getattr(declaration, "methods", ())
        names |= {name, *(f"{name}.{each.name}" for each in members)}
        names |= {each.name for each in getattr(declaration, "enumerators", ())}
    return names


def _resolved(type_: str, facts: Facts) -> str:
    """A type without the header's own typedefs. One of a pointer stays, as `const` binds to it."""
    typedefs = facts.typedefs if isinstance(facts, Snapshot) else ()
    for each in reversed(typedefs):
        if "*" not in each.type or not type_.startswith("const "):
            type_ = re.sub(rf"\b{each.name}\b", each.type, type_)
    return type_


def _gains_const(old: Parameter, new: Parameter) -> bool:
    is_input = old.direction == new.direction == "in"
    return is_input and new.type == f"const {old.type}" and old.type.count("*") == 1


def _compare_members(
    noun: str,
    old: Sequence[_Declaration],
    new: Sequence[_Declaration],
    compare_pair: Callable[[str, _Declaration, _Declaration], Iterator[Change]],
    scope: str = "",
) -> Iterator[Change]:
    before = {scope + name_of(each): each for each in old}
    after = {scope + name_of(each): each for each in new}
    for name, member in before.items():
        if name in after:
            yield from compare_pair(name, member, after[name])
            yield from _compare_deprecation(name, member, after[name])
        else:
            yield _removed(noun, name, member)
    for name, member in after.items():
        if name not in before:
            yield _added(noun, name, member)


def _values(name: str, old: Enumerator | Constant, new: Enumerator | Constant) -> Iterator[Change]:
    if old.value != new.value:
        yield _changed("breaking", "value_changed", name, "value", _value(old), _value(new))


def _fields(name: str, old: Field, new: Field) -> Iterator[Change]:
    default = default_json_name(new.name)
    return _differences(
        "breaking",
        "field",
        name,
        number=(old.number, new.number),
        type=(old.declared_type, new.declared_type),
        oneof=(old.oneof or "none", new.oneof or "none"),
        json_name=(old.json_name or default, new.json_name or default),
    )


def _methods(name: str, old: Method, new: Method) -> Iterator[Change]:
    if old.signature != new.signature:
        yield _changed(
            "breaking", "method_changed", name, "signature", old.signature, new.signature
        )


def _compare_deprecation(name: str, old: object, new: object) -> Iterator[Change]:
    was, now = getattr(old, "deprecated", False), getattr(new, "deprecated", False)
    if was != now:
        description = "deprecated" if now else "no longer deprecated"
        yield Change("additive", "deprecated" if now else "undeprecated", name, description)


def _differences(
    severity: Severity, noun: str, name: str, **subjects: tuple[str | int, str | int]
) -> Iterator[Change]:
    for subject, (old, new) in subjects.items():
        if old != new:
            yield _changed(severity, f"{noun}_{subject}_changed", name, subject, old, new)


def _changed(
    severity: Severity, kind: str, name: str, subject: str, old: str | float, new: str | float
) -> Change:
    return Change(severity, kind, name, f"{subject} changed from {old} to {new}", old, new)


def _removed(noun: str, name: str, declaration: object) -> Change:
    if isinstance(declaration, Opaque):
        return Change("breaking", "declaration_removed", name, f"removed: {declaration.reason}")
    return Change("breaking", f"{noun}_removed", name, f"{noun} removed", old=_content(declaration))


def _added(noun: str, name: str, declaration: object) -> Change:
    if isinstance(declaration, Opaque):
        # A block that was not read may hold anything.
        severity: Severity = "breaking" if name.startswith("#") else "additive"
        return Change(severity, "unsupported", name, f"added, and not read: {declaration.reason}")
    content = _content(declaration)
    description = f"{noun} added" if content is None else f"{noun} added: {content}"
    return Change("additive", f"{noun}_added", name, description, new=content)


def _content(declaration: object) -> str | float | None:
    if isinstance(declaration, Field):
        return f"{declaration.declared_type} = {declaration.number}"
    if isinstance(declaration, Method):
        return declaration.signature
    if isinstance(declaration, Function):
        if not declaration.returns:  # It is only a name in a library.
            return None
        linkage = ', outside extern "C"' * declaration.cpp_linkage
        return f"{declaration.returns} {_parameter_list(declaration)}{linkage}"
    if isinstance(declaration, Enum):
        return ", ".join(f"{each.name} = {each.value}" for each in declaration.enumerators)
    if isinstance(declaration, Struct):
        return "; ".join(f"{_field_type(each)} {each.name}" for each in declaration.fields)
    if isinstance(declaration, StructField):
        return f"{_field_type(declaration)} at {declaration.offset}"
    if isinstance(declaration, Typedef):
        return declaration.type
    return _value(declaration) if isinstance(declaration, Enumerator | Constant) else None


def _value(declaration: Enumerator | Constant) -> str | float:
    value = declaration.value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value


def _field_type(field: StructField) -> str:
    return field.type if field.length is None else f"{field.type}[{field.length}]"


def _parameter_list(function: Function) -> str:
    return "(" + ", ".join(f"{each.type} {each.name}" for each in function.parameters) + ")"
