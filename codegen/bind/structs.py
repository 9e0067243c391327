"""A plain struct as an immutable Python class, which crosses by value."""

from __future__ import annotations

from dataclasses import replace

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter, Struct, StructField
from ..rules.rule_file import ParameterRule, Rules, StructRule
from .c_types import is_integer
from .crossing import Crossings
from .model import Binding, Member, StructClass, Value, Wrapper
from .naming import TAKEN_IN_STUBS, keyword_of, sentence, variable_of
from .parameters import COUNT_NAME
from .problems import demand, demand_decision


class StructWriter(Crossings):
    """Fields cross as a function's parameters would, an array with its fixed capacity."""

    def __init__(self, struct: Struct, rules: Rules, binding: Binding) -> None:
        self._struct = struct
        self._struct_rule = rules.structs.get(struct.name, StructRule())
        self._fields = {_as_parameter(field): field for field in struct.fields}
        ruled = {field.name: self._field_rule(field) for field in struct.fields}
        super().__init__(Function(struct.name, "void", tuple(self._fields)), rules, binding, ruled)

    def _field_rule(self, field: StructField) -> ParameterRule:
        rule = self._struct_rule.fields.get(field.name, ParameterRule())
        name, key = self._struct.name, f"fields.{field.name}"
        if rule != ParameterRule(
            length=rule.length,
            address=rule.address,
            flags=rule.flags,
            direction=rule.direction and "in",
        ):
            raise CodegenError(
                f'{name}: {key} takes only length, address, flags and direction = "in"'
            )
        if field.type.endswith("*") and field.length is not None:
            demand_decision(name, f"field {field.name} is an array of pointers")
        if field.type.endswith("*") and not rule.address:
            text = f"field {field.name} is a pointer, which can cross only as a bare address"
            demand("structs", name, text, {f"{key}.address": True})
        counts = (it for it in self._struct.fields if it.length is None and is_integer(it.type))
        count = next((each.name for each in counts if COUNT_NAME.search(each.name)), None)
        if field.length and count and not (rule.length or rule.direction):
            text = f"field {count} may be the length of {field.name}; if it is not, set"
            demand("structs", name, f'{text} {key}.direction = "in"', {f"{key}.length": count})
        return replace(rule, capacity=field.length)

    def write(self, name: str, summary: str) -> StructClass:
        """The class, whose wrappers are added to the binding."""
        c_name = self._struct.name
        for parameter, field in self._fields.items():
            if not (
                self.value_annotation(field.type)
                or field.type.endswith("*")
                or (field.length and field.type == "char")
            ):
                demand_decision(c_name, f"field {parameter.name} has type {field.type}")
        parts = self.of(tuple(self._fields), {})
        body = [line for part in parts.values() for line in part.before]
        body.append(f"{c_name} made{{}};")
        for parameter, part in parts.items():
            target, length = f"made.{parameter.name}", self._fields[parameter].length
            copy = f"std::copy_n({part.argument}, {length}, {target});"
            body.append(copy if length else f"{target} = {part.argument};")
        declarations = [part.declaration for part in parts.values() if part.declaration]
        constructor = Wrapper(
            f"{name}_init",
            (f"{c_name}* self", *declarations),
            (*body, f"new (self) {c_name}(made);"),
        )
        self._binding.wrappers.append(constructor)
        keywords = tuple(replace(p.keyword, keyword_only=True) for p in parts.values() if p.keyword)
        doc = ("Give every field, by keyword.",)
        members = [Member("__init__", f"wrappers::{constructor.name}", keywords, "None", doc, True)]
        members += [self._getter(name, each) for each, part in parts.items() if part.keyword]
        deprecated = "Triton may remove it." if self._struct.deprecated else None
        return StructClass(name, c_name, summary, tuple(members), deprecated)

    def _getter(self, owner: str, parameter: Parameter) -> Member:
        value, label = self._read(parameter), keyword_of(parameter)
        wrapper = Wrapper(
            f"{owner}_get_{variable_of(parameter)}",
            (f"const {self._struct.name}& self",),
            (f"return {value.expression};",),
        )
        self._binding.wrappers.append(wrapper)
        words = self._struct_rule.args.get(label) or self._rules.glossary.get(label)
        if not words:
            self._binding.unexplained.append(f"{self._struct.name}: {label}")
        target, doc = f"wrappers::{wrapper.name}", (words or sentence(label),)
        return Member(label, target, (), value.annotation, doc, is_method=True, is_property=True)

    def _read(self, parameter: Parameter) -> Value:
        field, rule = self._fields[parameter], self.rule(parameter)
        source = f"self.{field.name}"
        if value := None if field.length else self.to_python(source, field.type, rule):
            return value
        if rule.length:
            count = f'checked_count(self.{rule.length}, {field.length}, "{field.name}")'
            return self._items(parameter, source, count)
        if field.type == "char":
            return Value(f"text_within({source}, {field.length})", "str")
        return self._items(parameter, source, str(field.length))


def _as_parameter(field: StructField) -> Parameter:
    c_type = f"const {field.type}*" if field.length else field.type
    # A property called `bytes` would hide that type from the rest of its class.
    keyword = (f"{field.name}_",) if field.name in TAKEN_IN_STUBS else ()
    return Parameter(field.name, c_type, "in", keyword)
