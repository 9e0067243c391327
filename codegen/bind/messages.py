"""The messages of a .proto file as TypedDicts, and its enums as literal types."""

from __future__ import annotations

import keyword
from dataclasses import dataclass, field

from ..errors import CodegenError
from ..facts.schema import Field, Schema
from ..facts.snapshot import OLDEST_RELEASE
from ..rules.rule_file import FieldRule, SchemaRules, TypeRule
from .problems import Problem, stale

_SCALARS = {"string": "str", "bool": "bool", "float": "float", "double": "float", "bytes": "str"}


@dataclass(frozen=True)
class TypedDictClass:
    """One TypedDict. `keys` maps each to its annotation."""

    name: str
    doc: str
    keys: dict[str, str]
    is_total: bool

    @property
    def has_plain_keys(self) -> bool:
        """Whether a class statement can spell it."""
        return not any(map(keyword.iskeyword, self.keys))


@dataclass
class Types:
    """What is generated from the .proto files. A class comes after those that it uses."""

    literals: dict[str, list[str]] = field(default_factory=dict)
    classes: dict[str, TypedDictClass] = field(default_factory=dict)
    exports: list[str] = field(default_factory=list)


def add_types(schema: Schema, rules: SchemaRules, types: Types, problems: list[Problem]) -> None:
    """Add the messages that the rules name, and all that they use."""
    fields = {f"{message.name}.{f.name}" for message in schema.messages for f in message.fields}
    declared = {each.name for each in schema.messages} | {each.name for each in schema.enums}
    for section, unknown in (
        ("types", rules.types.keys() - declared),
        ("fields", rules.fields.keys() - fields),
    ):
        for name in sorted(unknown):
            problems.append(stale(f"{schema.header} does not declare {name}", section, name))
    if problems:
        return
    types.literals |= rules.literals
    types.exports += rules.literals
    translator = _Translator(schema, rules, types)
    for name in rules.types:
        translator.reference(name, is_result=not rules.settings)
        if rules.settings:
            translator.reference(name, is_result=True)


class _Translator:
    """Settings get two families: what a user writes, and its subtype that Triton gives back.

    The first is read-only, which is what lets a type with required keys be its subtype.
    """

    def __init__(self, schema: Schema, rules: SchemaRules, types: Types) -> None:
        self._header = schema.header
        self._rules = rules
        self._types = types
        self._messages = {message.name: message for message in schema.messages}
        self._enums = {enum.name: enum for enum in schema.enums}
        self._origins: dict[str, str] = {}

    def reference(self, declared: str, is_result: bool) -> str:
        """The Python name of a message or an enum, which is defined on first use."""
        rule = self._rules.types.get(declared, TypeRule())
        plain = rule.name or declared.replace(".", "")
        is_twin = is_result and self._rules.settings and declared in self._messages
        name = f"Full{plain}" if is_twin else plain
        if self._origins.get(name) == declared:
            return name
        if name in self._origins or name in self._types.exports:
            raise CodegenError(
                f'{declared}: the name {name} is taken; under [types."{declared}"] add name'
            )
        self._origins[name] = declared
        if not is_twin or declared in self._rules.types:
            self._types.exports.append(name)
        if declared in self._enums:
            self._types.literals[name] = [each.name for each in self._enums[declared].enumerators]
        elif declared in self._messages:
            doc = rule.summary or f"The message `{declared}` of {self._header}."
            if is_twin:
                doc = f"A `{plain}` as Triton gives it, with its defaults filled in."
            fields = self._messages[declared].fields
            keys = {each.name: self._key(declared, each, is_result) for each in fields}
            self._types.classes[name] = TypedDictClass(name, doc, keys, is_result)
        else:
            raise CodegenError(f"{self._header} uses {declared}, which is in another file")
        return name

    def _key(self, message: str, each: Field, is_result: bool) -> str:
        rule = self._rules.fields.get(f"{message}.{each.name}", FieldRule())
        value = self._value(each, rule, is_result)
        if not is_result:
            if each.key:
                keys = ["str"] if each.key == "string" else ["str", _SCALARS.get(each.key, "int")]
                value = " | ".join(f"Mapping[{key}, {value}]" for key in keys)
            return f"ReadOnly[Sequence[{value}]]" if each.repeated else f"ReadOnly[{value}]"
        value = f"dict[str, {value}]" if each.key else f"list[{value}]" if each.repeated else value
        is_required = self._is_always_there(each) if rule.required is None else rule.required
        return value if is_required else f"NotRequired[{value}]"

    def _value(self, each: Field, rule: FieldRule, is_result: bool) -> str:
        if rule.literal:
            return rule.literal
        if rule.quoted:
            return "str" if is_result else "int | str"
        if each.type.islower():
            return _SCALARS.get(each.type, "int")
        return self.reference(each.type, is_result)

    def _is_always_there(self, each: Field) -> bool:
        """Protobuf's JSON leaves out a message that is not set, and an old core a new field."""
        is_single_message = each.type in self._messages and not (each.repeated or each.key)
        may_be_unset = each.oneof or each.optional or (is_single_message and self._rules.settings)
        return not may_be_unset and each.since is not None and each.since <= OLDEST_RELEASE
