"""How each parameter of a generated wrapper crosses between Python and C."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import ParameterRule, Rules
from .arrays import Arrays
from .c_types import pointee, points_at_const
from .model import Binding, Class, Crossing, Keyword, Kind, Value
from .naming import keyword_of, variable_of
from .parameters import ERROR
from .problems import demand_cpp

_TAG = "TRITONSERVER_ParameterType"


def constructs(function: Function) -> bool:
    """Whether a function returns a new handle, or puts one in its first parameter."""
    first = function.parameters[0].type if function.parameters else ""
    return returns_new(function) or (first.endswith("**") and _is_named_new(function, first))


def returns_new(function: Function) -> bool:
    """Whether a function's result is a new handle."""
    result = function.returns
    return result != ERROR and result.endswith("*") and _is_named_new(function, result)


def _is_named_new(function: Function, c_type: str) -> bool:
    return function.name.startswith(c_type.rstrip("*")) and "New" in function.name


class Crossings(Arrays):
    """Works out the crossings of one function. `key` names the value of a tagged parameter."""

    def __init__(
        self,
        function: Function,
        rules: Rules,
        binding: Binding,
        ruled: Mapping[str, ParameterRule],
        key: str | None = None,
    ) -> None:
        super().__init__(function, ruled, binding)
        self._rules = rules
        self._key = key

    def of(
        self, parameters: tuple[Parameter, ...], settled: dict[Parameter, Crossing]
    ) -> dict[Parameter, Crossing]:
        """The crossing of each parameter, in order. Those of callbacks are `settled` already."""
        for spell in (keyword_of, variable_of):
            names = [spell(parameter) for parameter in parameters]
            if twice := next((name for name in names if names.count(name) > 1), None):
                demand_cpp(self._function.name, f"two parameters would be called {twice}")
        # These say what some of the others are. A buffer may take its size from an input.
        leading = [p for p in parameters if _has_dependents(self.rule(p)) and p not in settled]
        crossed = {each: self._cross(each) for each in sorted(leading, key=self._is_filled)}
        known = crossed | self._dependents | settled
        return {each: known.get(each) or self._cross(each) for each in parameters}

    def _cross(self, parameter: Parameter) -> Crossing:
        rule, name = self.rule(parameter), variable_of(parameter)
        if parameter.extent and not rule.address:
            self._require_extent(parameter, rule)
        if not (_has_dependents(rule) or rule.direction or rule.address or rule.flags or rule.path):
            self._ask_if_array(parameter)
        direction = rule.direction or parameter.direction
        if rule.length or rule.capacity is not None:
            crossing = self._cross_array(parameter, rule)
        elif direction == "out":
            return self._output(parameter, rule)
        elif direction == "inout":
            c_type = parameter.type.removesuffix("*")
            annotation = self.value_annotation(c_type) or self._demand(parameter)
            keyword, result = Keyword(keyword_of(parameter), annotation), Value(name, annotation)
            return Crossing(f"&{name}", "value", f"{c_type} {name}", keyword, result=result)
        else:
            crossing = self._input(parameter, rule)
        if rule.check:
            check = f'{rule.check}({name}, "{keyword_of(parameter)}");'
            crossing = replace(crossing, before=(*crossing.before, check))
        if rule.default and crossing.keyword:
            crossing = replace(crossing, keyword=replace(crossing.keyword, default=rule.default))
        return crossing

    def _input(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, c_type, label = variable_of(parameter), parameter.type, keyword_of(parameter)

        def takes(kind: Kind, cpp: str, annotation: str, argument: str, *before: str) -> Crossing:
            return Crossing(argument, kind, f"{cpp} {name}", Keyword(label, annotation), before)

        if rule.tag:
            return self._tagged(parameter, self.named(rule.tag))
        if rule.memory:
            return self._memory(parameter, [self.named(other) for other in rule.memory])
        if rule.address:
            return takes("value", "uintptr_t", "int", f"reinterpret_cast<{c_type}>({name})")
        if flags := self._flags_enum(c_type, rule):
            bits = f'to_bits({name}_given, nb::type<{flags}>(), kKnownBits<{flags}>, "{label}")'
            # `int` would let a checker pass the members of every other enum.
            keyword = Keyword(label, f"{self._binding.enums[flags].name} | Literal[0]")
            convert = f"const auto {name} = static_cast<{c_type}>({bits});"
            return Crossing(name, "flags", f"nb::handle {name}_given", keyword, (convert,))
        if annotation := self.value_annotation(c_type):
            return takes("value", c_type, annotation, self._converted(c_type, name))
        if annotation := self.value_annotation(target := pointee(c_type)):
            if not (points_at_const(c_type) or rule.direction):
                text = f'{parameter.name} may be read, written or both: "in", "out" or "inout"'
                self._demand_keys(parameter, text, direction="inout")
            # A recorded edit holds a constant copy.
            return takes("value", target, annotation, f"const_cast<{target}*>(&{name})")
        if c_type == "const char*" and rule.path:
            encode = f'const std::string {name}_bytes = to_path({name}, "{label}");'
            argument = f"{name}_bytes.c_str()"
            return takes("text", "nb::handle", "str | PathLike[str]", argument, encode)
        if c_type == "const char*":
            check = f'require_text({name}, "{label}");'
            return takes("text", "const std::string&", "str", f"{name}.c_str()", check)
        handle = self._class_of(c_type) or self._demand(parameter)
        # A constructor says what it keeps through its `parent` rule.
        if rule.transfer != "none" and not constructs(self._function):
            text = f"if the call keeps or deletes {parameter.name}, it needs C++ instead"
            self._demand_keys(parameter, text, transfer="none")
        lease = f"const auto {name}_lease = {name}.use();"
        return takes("lease", f"{handle.name}&", handle.name, f"{name}_lease", lease)

    def _class_of(self, c_type: str) -> Class | None:
        return self._binding.classes.get(c_type.removeprefix("const ").removesuffix("*"))

    def _tagged(self, parameter: Parameter, tag: Parameter) -> Crossing:
        if (parameter.type, tag.type) != ("const void*", _TAG):
            self._refuse(parameter, f"has a tag, so it must be a const void* and that a {_TAG}")
        name, label = variable_of(parameter), keyword_of(parameter)
        what = variable_of(self.named(self._key)) if self._key else f'"{label}"'
        self._dependents[tag] = Crossing(self._converted(_TAG, f"{name}_tagged.type()"))
        keyword = Keyword(label, "str | int | float | bool | numpy.generic")
        before = (f"const Tagged {name}_tagged({name}, {what});",)
        return Crossing(f"{name}_tagged.data()", "value", f"nb::handle {name}", keyword, before)

    def _converted(self, c_type: str, value: str) -> str:
        convert = self._rules.enums[c_type].convert if c_type in self._rules.enums else None
        return f"{convert}({value})" if convert else value

    def _memory(self, parameter: Parameter, description: list[Parameter]) -> Crossing:
        name = variable_of(parameter)
        names = [variable_of(other) for other in description]
        before = [
            f"Memory memory = import_memory({name}, {', '.join(names)});",
            f"void* {name}_address = memory.data;",
        ]
        if len(description) == 1 and (handle := self._class_of(description[0].type)):
            # The call gets a copy, since Python may change its own before the edit is replayed.
            before.append(f"const auto {names[0]}_copy = describe_anew(memory, {names[0]});")
            keyword = Keyword(keyword_of(description[0]), handle.name)
            self._dependents[description[0]] = Crossing(
                f"{names[0]}_copy.get()", "value", f"{handle.name}& {names[0]}", keyword
            )
        elif len(description) == 3:
            for other, part in zip(description, ("size", "type", "type_id"), strict=True):
                variable, annotation = variable_of(other), self.value_annotation(other.type)
                before.append(f"{variable} = memory.{part};")
                keyword = Keyword(keyword_of(other), f"{annotation} | None", "None")
                self._dependents[other] = Crossing(
                    f"*{variable}", "value", f"std::optional<{other.type}> {variable}", keyword
                )
        else:
            self._demand(parameter)
        keyword = Keyword(keyword_of(parameter), "TensorSource | int")
        return Crossing(f"{name}_address", "memory", f"nb::handle {name}", keyword, tuple(before))

    def _output(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, c_type = variable_of(parameter), parameter.type.removesuffix("*")
        result = self.to_python(name, c_type, rule) or self._new_handle(parameter, rule)
        before = f"Fenced<{c_type}> {name}_slot;", f"auto& {name} = {name}_slot.value;"
        after = (f'{name}_slot.check("{keyword_of(parameter)}");',)
        return Crossing(f"&{name}", before=before, result=result, after=after)

    def _new_handle(self, parameter: Parameter, rule: ParameterRule) -> Value:
        handle = self._binding.classes.get(parameter.type.removesuffix("**"))
        if handle is None or (handle.cpp_class and not rule.adopted_by):
            self._demand(parameter)
        if (rule.transfer or self._rules.handles[handle.c_name].transfer) != "full":
            text = f"if the caller does not own {parameter.name}, it needs C++ instead"
            self._demand_keys(parameter, text, transfer="full")
        maker = f"self.{rule.adopted_by}" if rule.adopted_by else handle.name
        return Value(f"{maker}(own({variable_of(parameter)}))", handle.name)

    def _demand(self, parameter: Parameter) -> NoReturn:
        text = f"parameter {parameter.name} has type {parameter.type}, which is not mechanical"
        is_untyped = parameter.type.removeprefix("const ") in ("void*", "void**")
        if is_untyped and parameter not in self._ruled:
            text += "; it could cross as a bare address"
            self._demand_keys(parameter, text, is_safe=parameter.direction == "out", address=True)
        demand_cpp(self._function.name, text)


def _has_dependents(rule: ParameterRule) -> bool:
    return bool(rule.length or rule.memory or rule.tag or rule.capacity is not None)
