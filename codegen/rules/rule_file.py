"""The rules of one header or .proto file: what its declarations cannot say about themselves."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from ..errors import CodegenError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1

Table: TypeAlias = dict[str, Any]
Scope: TypeAlias = Literal["call", "once", "forever"]
_Rule = TypeVar("_Rule")
_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


@dataclass(frozen=True)
class ParameterRule:
    """How one parameter crosses. See README.md for each key."""

    length: str | None = None
    capacity: int | str | None = None
    tag: str | None = None
    name: str | None = None
    memory: list[str] | None = None
    address: bool = False
    path: bool = False
    flags: str | None = None
    nullable: bool = False
    transfer: Literal["full", "none"] | None = None
    direction: Literal["in", "out", "inout"] | None = None
    check: str | None = None
    default: str | None = None
    adopted_by: str | None = None
    optional: bool = False
    scope: Scope | None = None


@dataclass(frozen=True)
class FunctionRule:
    """How one function is bound."""

    summary: str | None = None
    ownership: str | None = None
    args: dict[str, str] = field(default_factory=dict)
    returns: str | None = None
    raises: dict[str, str] = field(default_factory=dict)
    deprecated: str | None = None
    name: str | None = None
    property: bool | None = None
    blocking: bool | None = None
    changes_models: Literal["load", "unload", "repositories"] | None = None
    lock: str | None = None
    guard: str | None = None
    through: str | None = None
    precondition: str | None = None
    userp: str | None = None
    copy: list[str] | None = None
    parent: str | None = None
    shared_by: list[str] | None = None
    then: dict[str, str] = field(default_factory=dict)
    records: str | None = None
    key: str | None = None
    undoes: list[str] | None = None
    parameters: dict[str, ParameterRule] = field(default_factory=dict)
    hand_written: str | None = None
    signature: str | None = None
    reached_by: str | None = None
    reason: str | None = None
    review: str | None = None


@dataclass(frozen=True)
class HandleRule:
    """How one opaque type becomes a class. `extras` are members with no C function."""

    summary: str
    cpp_class: bool = False
    collectable: bool = False
    records_edits: bool = False
    type_variables: list[str] = field(default_factory=list)
    blocking: bool = False
    transfer: Literal["full"] | None = None
    reached_by: str | None = None
    extras: dict[str, FunctionRule] = field(default_factory=dict)
    review: str | None = None


@dataclass(frozen=True)
class EnumRule:
    """How one enum is bound. With `exceptions`, each enumerator also gets an exception class."""

    summary: str | None = None
    name: str | None = None
    prefix: str | None = None
    members: dict[str, str] = field(default_factory=dict)
    flags: bool = False
    convert: str | None = None
    exceptions: dict[str, str] | None = None
    review: str | None = None


@dataclass(frozen=True)
class CallbackRule:
    """How one callback type reaches Python. With `annotation`, it gets no trampoline."""

    userp: str | None = None
    scope: Scope | None = None
    until: str | None = None
    held_by: str | None = None
    on_failure: str | None = None
    parameters: dict[str, ParameterRule] = field(default_factory=dict)
    annotation: str | None = None
    hand_written: str | None = None
    call: str | None = None
    reason: str | None = None
    review: str | None = None


@dataclass(frozen=True)
class NameRule:
    """The name and the words of a constant or a typedef."""

    summary: str | None = None
    name: str | None = None
    review: str | None = None


@dataclass(frozen=True)
class StructRule(NameRule):
    """How one struct becomes a class. `args` explains its fields."""

    args: dict[str, str] = field(default_factory=dict)
    fields: dict[str, ParameterRule] = field(default_factory=dict)


@dataclass(frozen=True)
class LeftOutRule:
    """A declaration of any kind that Python does not get, nor anything that uses it."""

    reason: str
    review: str | None = None


@dataclass(frozen=True)
class Rules:
    """A rules file. Without `bind`, a header gets only declarations and a symbol table."""

    format: int
    namespace: str
    bind: bool = False
    includes: list[str] = field(default_factory=list)
    entry_points: list[str] = field(default_factory=list)
    undefined: list[str] = field(default_factory=list)
    left_out: dict[str, LeftOutRule] = field(default_factory=dict)
    constants: dict[str, NameRule] = field(default_factory=dict)
    typedefs: dict[str, NameRule] = field(default_factory=dict)
    structs: dict[str, StructRule] = field(default_factory=dict)
    glossary: dict[str, str] = field(default_factory=dict)
    handles: dict[str, HandleRule] = field(default_factory=dict)
    enums: dict[str, EnumRule] = field(default_factory=dict)
    callbacks: dict[str, CallbackRule] = field(default_factory=dict)
    functions: dict[str, FunctionRule] = field(default_factory=dict)

    def hand_written_names(self) -> list[str]:
        """The C++ functions that the rules stand on."""
        rules: list[FunctionRule | CallbackRule] = [*self.functions.values()]
        rules += self.callbacks.values()
        rules += (extra for handle in self.handles.values() for extra in handle.extras.values())
        return [rule.hand_written for rule in rules if rule.hand_written]


@dataclass(frozen=True)
class TypeRule:
    """A message or an enum that gets a Python type, as does all that it uses."""

    name: str | None = None
    summary: str | None = None


@dataclass(frozen=True)
class FieldRule:
    """Where Triton's JSON differs from what a field's declaration suggests."""

    required: bool | None = None
    quoted: bool = False
    literal: str | None = None


@dataclass(frozen=True)
class SchemaRules:
    """The rules of a .proto file. `settings` are messages that users write too."""

    format: int
    settings: bool = False
    types: dict[str, TypeRule] = field(default_factory=dict)
    literals: dict[str, list[str]] = field(default_factory=dict)
    fields: dict[str, FieldRule] = field(default_factory=dict)


def rules_name(header: str) -> str:
    """The name of the file with the rules of a header or a .proto file."""
    return f"{Path(header).stem}.toml"


def read_table(path: Path) -> Table:
    """Read a rules file as plain TOML."""
    try:
        return parse_table(path.read_text(encoding="utf-8-sig"), path.name)
    except (OSError, ValueError) as error:
        raise CodegenError(f"cannot read the rules in {path}: {error}") from error


def parse_table(text: str, file_name: str) -> Table:
    """The text of a rules file as plain TOML."""
    table = tomllib.loads(text)
    if table.get("format") != FORMAT:
        raise CodegenError(f"{file_name}: format must be {FORMAT}, not {table.get('format')!r}")
    _replace_retired_rules(table)
    return table


def _replace_retired_rules(table: Table) -> None:
    """The rules of 0.1.0 name C++ for `Parameter`, which is now generated from these."""
    functions = table.get("functions")
    rule = functions.get("TRITONSERVER_ParameterNew") if isinstance(functions, dict) else None
    if not isinstance(rule, dict) or rule.get("hand_written") != "construct_parameter":
        return
    for key in ("hand_written", "signature", "name", "reason"):
        rule.pop(key, None)
    rule |= {"key": "name", "parameters": {"value": {"tag": "type"}}}
    table["functions"]["TRITONSERVER_ParameterBytesNew"] = {
        "summary": "Create a parameter of bytes.",
        "args": {"name": "The parameter's name.", "value": "The bytes."},
        "parent": "byte_ptr",
        "parameters": {"byte_ptr": {"length": "size", "name": "value"}},
    }
    table["includes"] = [each for each in table.get("includes", ()) if each != "capi/parameter.h"]


def build(kind: type[_Rule], table: Table, file_name: str) -> _Rule:
    """Make rules of a table, refusing unknown keys and wrong types."""
    return _build(kind, table, f"{file_name}: ")


def _build(kind: type[_Rule], table: Table, place: str) -> _Rule:
    hints = _hints(kind)
    for key in sorted(table.keys() - hints.keys()):
        raise CodegenError(f"{place}{key} is not a rule key; use one of {', '.join(hints)}")
    for member in dataclasses.fields(kind):  # type: ignore[arg-type]
        required = member.default is member.default_factory is dataclasses.MISSING
        if required and member.name not in table:
            raise CodegenError(f"{place}{member.name} is missing")
    return kind(**{key: _convert(hints[key], table[key], place + key) for key in table})


def _convert(hint: Any, value: Any, place: str) -> Any:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        hint = next((each for each in hint.__args__ if each is type(value)), hint.__args__[0])
    if typing.get_origin(hint) is Literal:
        if value not in hint.__args__:
            raise CodegenError(f"{place} must be {' or '.join(map(repr, hint.__args__))}")
        return value
    expected = dict if dataclasses.is_dataclass(hint) else typing.get_origin(hint) or hint
    if type(value) is not expected:
        raise CodegenError(f"{place} must be of type {expected.__name__}")
    if expected is list:
        return [_convert(hint.__args__[0], item, place) for item in value]
    if typing.get_origin(hint) is dict:
        return {key: _convert(hint.__args__[1], value[key], f"{place}.{key}") for key in value}
    return _build(hint, value, place + ".") if expected is dict else value
