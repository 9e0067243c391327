"""Compare a file with a baseline, and class each difference as additive or breaking."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from ..errors import CodegenError
from ..facts.schema import Field, Message, Method, Schema, Service
from ..facts.snapshot import Enum, Enumerator, Function, Snapshot
from ..facts.source import Facts, Source

Severity = Literal["additive", "breaking"]
_Any = str | Enum | Enumerator | Function | Message | Field | Service | Method
_Declaration = TypeVar("_Declaration", bound=_Any)


@dataclass(frozen=True)
class Change:
    """One difference. `kind` is a stable key; `old` and `new` are the values that differ."""

    severity: Severity
    kind: str
    name: str
    description: str
    old: str | int | None = None
    new: str | int | None = None


@dataclass(frozen=True)
class Drift:
    """Every difference between two versions of one file, breaking ones first.

    A .proto file has no version.
    """

    header: str
    old_version: tuple[int, int] | None
    new_version: tuple[int, int] | None
    changes: tuple[Change, ...]

    def count(self, severity: Severity) -> int:
        """Count the changes of one class."""
        return sum(change.severity == severity for change in self.changes)

    @property
    def version_not_bumped(self) -> bool:
        """Whether the API changed and its version did not. Parameter names are not API."""
        changed = any(change.kind != "parameter_renamed" for change in self.changes)
        return changed and self.old_version is not None and self.old_version == self.new_version


def compare(baseline: Source, header: Source) -> Drift:
    """List what changed from `baseline` to `header`."""
    old, new = baseline.snapshot, header.snapshot
    if old.header != new.header:
        raise CodegenError(f"cannot compare a {new.header} with a {old.header}")
    # What a snapshot cannot hold is absent from it, but was not removed from the header.
    unsupported = {each.name for each in header.unsupported}
    changes = [
        *_compare_versions(old, new),
        *(
            change
            for change in _compare_declarations(old, new)
            if not (change.kind.endswith("_removed") and change.name in unsupported)
        ),
        *_compare_unsupported(baseline, header),
    ]
    changes.sort(key=lambda change: change.severity != "breaking")
    return Drift(new.header, old.api_version, new.api_version, tuple(changes))


def dotted(version: tuple[int, int]) -> str:
    """Write an API version as 1.34."""
    return f"{version[0]}.{version[1]}"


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


def _compare_declarations(old: Facts, new: Facts) -> Iterator[Change]:
    if isinstance(old, Snapshot) and isinstance(new, Snapshot):
        yield from _compare_lists("handle", old.handles, new.handles, lambda *_: iter(()))
        yield from _compare_lists("enum", old.enums, new.enums, _compare_enums)
        yield from _compare_lists("callback", old.callbacks, new.callbacks, _compare_functions)
        yield from _compare_lists("function", old.functions, new.functions, _compare_functions)
    elif isinstance(old, Schema) and isinstance(new, Schema):
        if old.package != new.package:
            names = old.package, new.package
            yield _changed("breaking", "package_changed", new.header, "package", *names)
        yield from _compare_lists("enum", old.enums, new.enums, _compare_enums)
        yield from _compare_lists("message", old.messages, new.messages, _compare_messages)
        yield from _compare_lists("service", old.services, new.services, _compare_services)


def _compare_lists(
    noun: str,
    old: Sequence[_Declaration],
    new: Sequence[_Declaration],
    compare_pair: Callable[[_Declaration, _Declaration], Iterator[Change]],
    scope: str = "",
) -> Iterator[Change]:
    before = {scope + _name(each): each for each in old}
    after = {scope + _name(each): each for each in new}
    for name, declaration in before.items():
        if name in after:
            yield from compare_pair(declaration, after[name])
        else:
            content = _content(declaration)
            yield Change("breaking", f"{noun}_removed", name, f"{noun} removed", old=content)
    for name, declaration in after.items():
        if name not in before:
            content = _content(declaration)
            description = f"{noun} added" if content is None else f"{noun} added: {content}"
            yield Change("additive", f"{noun}_added", name, description, new=content)


def _compare_enums(old: Enum, new: Enum) -> Iterator[Change]:
    return _compare_lists("enumerator", old.enumerators, new.enumerators, _compare_enumerators)


def _compare_enumerators(old: Enumerator, new: Enumerator) -> Iterator[Change]:
    if old.value != new.value:
        yield _changed("breaking", "value_changed", new.name, "value", old.value, new.value)


def _compare_functions(old: Function, new: Function) -> Iterator[Change]:
    name = new.name
    if old.returns != new.returns:
        yield _changed(
            "breaking", "return_type_changed", name, "return type", old.returns, new.returns
        )
    # A parameter that moved breaks callers even where the types still line up.
    in_place = {index: index for index in range(len(old.parameters))}
    if len(old.parameters) != len(new.parameters) or match_parameters(old, new) != in_place:
        lists = _parameter_list(old), _parameter_list(new)
        yield _changed("breaking", "parameters_changed", name, "parameters", *lists)
        return
    for number, (before, after) in enumerate(zip(old.parameters, new.parameters, strict=True), 1):
        if before.type != after.type:
            subject = f"type of parameter {after.name}"
            yield _changed(
                "breaking", "parameter_type_changed", name, subject, before.type, after.type
            )
        if before.name != after.name:
            subject = f"name of parameter {number}"
            yield _changed("additive", "parameter_renamed", name, subject, before.name, after.name)


def _compare_messages(old: Message, new: Message) -> Iterator[Change]:
    def compare_fields(before: Field, after: Field) -> Iterator[Change]:
        name = f"{new.name}.{after.name}"
        for subject, was, now in (
            ("number", before.number, after.number),
            ("type", before.declared_type, after.declared_type),
            ("oneof", before.oneof or "none", after.oneof or "none"),
        ):
            if was != now:
                yield _changed("breaking", f"field_{subject}_changed", name, subject, was, now)

    return _compare_lists("field", old.fields, new.fields, compare_fields, f"{new.name}.")


def _compare_services(old: Service, new: Service) -> Iterator[Change]:
    def compare_methods(before: Method, after: Method) -> Iterator[Change]:
        name, was, now = f"{new.name}.{after.name}", before.signature, after.signature
        if was != now:
            yield _changed("breaking", "method_changed", name, "signature", was, now)

    return _compare_lists("method", old.methods, new.methods, compare_methods, f"{new.name}.")


def _compare_unsupported(baseline: Source, header: Source) -> Iterator[Change]:
    old = baseline.snapshot
    known = {enum.name for enum in old.enums}
    if isinstance(old, Snapshot):
        known.update(old.handles, (each.name for each in (*old.callbacks, *old.functions)))
    known.update(each.name for enum in old.enums for each in enum.enumerators)
    for each in header.unsupported:
        severity: Severity = "breaking" if each.name in known else "additive"
        description = f"cannot be compared or bound: {each.reason} ({each.place})"
        yield Change(severity, "unsupported", each.name, description)
    remaining = {each.name for each in header.unsupported}
    for each in baseline.unsupported:
        if each.name not in remaining:
            yield Change("breaking", "unsupported", each.name, f"no longer {each.reason}")


def _changed(
    severity: Severity, kind: str, name: str, subject: str, old: str | int, new: str | int
) -> Change:
    return Change(severity, kind, name, f"{subject} changed from {old} to {new}", old, new)


def _name(declaration: _Any) -> str:
    return declaration if isinstance(declaration, str) else declaration.name


def _content(declaration: _Any) -> str | int | None:
    if isinstance(declaration, Field):
        return f"{declaration.declared_type} = {declaration.number}"
    if isinstance(declaration, Method):
        return declaration.signature
    if isinstance(declaration, Function):
        return f"{declaration.returns} {_parameter_list(declaration)}"
    if isinstance(declaration, Enum):
        return ", ".join(f"{each.name} = {each.value}" for each in declaration.enumerators)
    return declaration.value if isinstance(declaration, Enumerator) else None


def _parameter_list(function: Function) -> str:
    return "(" + ", ".join(f"{each.type} {each.name}" for each in function.parameters) + ")"
