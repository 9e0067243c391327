"""How each parameter of a generated wrapper crosses between Python and C."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NoReturn

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import FunctionRule, ParameterRule, Rules
from .model import Binding, Keyword
from .naming import keyword_of, variable_of

_INTEGER = re.compile(r"u?int(8|16|32|64|ptr)_t|size_t|(unsigned )?(short|int|long|long long)")
_SIZE_NAME = re.compile(r"(^|_)(size|len|length|n?bytes|n)$")
_COUNT_NAME = re.compile(rf"{_SIZE_NAME.pattern}|(^|_)(count|capacity)$|^(n|num)_")
_BY_HAND = "hand_written and signature"
_TEXT_NAME = re.compile(r"(^|_)(name|id|key|path|dir)$")


@dataclass(frozen=True)
class Crossing:
    """One C parameter's share of a wrapper."""

    argument: str
    declaration: str | None = None
    keyword: Keyword | None = None
    before: tuple[str, ...] = ()
    result: str | None = None
    result_annotation: str | None = None


def demand_rule(function: Function, problem: str, rule: str) -> NoReturn:
    """Stop generation, naming the declaration and the rule to add."""
    raise CodegenError(f"{function.name}: {problem}; under [functions.{function.name}] add {rule}")


def constructs(function: Function) -> bool:
    """Whether a function's first parameter receives a new handle."""
    first = function.parameters[0] if function.parameters else None
    return (
        first is not None
        and first.type.endswith("**")
        and function.name.startswith(first.type.rstrip("*"))
        and "New" in function.name
    )


class Crossings:
    """Works out the crossings of one function."""

    def __init__(self, function: Function, rules: Rules, binding: Binding) -> None:
        self._function = function
        self._rules = rules
        self._binding = binding
        self._rule = rules.functions.get(function.name, FunctionRule())
        self._own_rules = {self.named(name): rule for name, rule in self._rule.parameters.items()}
        # Lengths and memory descriptions are filled in by the parameter that they belong to.
        self._dependents: dict[Parameter, Crossing] = {}

    def named(self, name: str) -> Parameter:
        """The parameter that a rule means, under its present or a former name."""
        parameters = self._function.parameters
        for parameter in sorted(parameters, key=lambda p: keyword_of(p) != name):
            if name in (parameter.name, *parameter.former_names):
                return parameter
        raise CodegenError(f"the rule for {self._function.name} names no parameter of it: {name}")

    def of(self, parameters: tuple[Parameter, ...]) -> list[Crossing]:
        """The crossing of each parameter, in order."""
        for spell in (keyword_of, variable_of):
            names = [spell(parameter) for parameter in parameters]
            if twice := next((name for name in names if names.count(name) > 1), None):
                demand_rule(self._function, f"two parameters would be called {twice}", _BY_HAND)
        ruled = {p: self._cross(p) for p in parameters if p in self._own_rules}
        return [self._dependents.get(p) or ruled.get(p) or self._cross(p) for p in parameters]

    def value_annotation(self, c_type: str) -> str | None:
        """The Python type of a number, a bool or an enum."""
        if _INTEGER.fullmatch(c_type):
            return "int"
        if c_type in self._binding.enums:
            return self._binding.enums[c_type].name
        return {"bool": "bool", "float": "float", "double": "float"}.get(c_type)

    def returned(self, name: str, c_type: str, rule: ParameterRule) -> tuple[str, str] | None:
        """The C++ expression and the annotation that give a C value to Python."""
        flags = self._flags_enum(c_type, rule)
        if flags:
            return f"to_flags<{flags}>({name})", self._binding.enums[flags].name
        if annotation := self.value_annotation(c_type):
            return name, annotation
        if c_type == "const char*" and rule.nullable:
            return f"{name} ? std::optional(to_str({name})) : std::nullopt", "str | None"
        if c_type == "const char*":
            return f"to_str({name})", "str"
        if rule.address and c_type.endswith("*"):
            return f"reinterpret_cast<uintptr_t>({name})", "int"
        return None

    def _cross(self, parameter: Parameter) -> Crossing:
        rule = self._own_rules.get(parameter, ParameterRule())
        if parameter not in self._own_rules:
            self._refuse_if_ambiguous(parameter)
        if (rule.direction or parameter.direction) == "out":
            return self._output(parameter, rule)
        crossing = self._input(parameter, rule)
        if rule.check:
            check = f'{rule.check}({variable_of(parameter)}, "{keyword_of(parameter)}");'
            crossing = replace(crossing, before=(*crossing.before, check))
        if rule.default and crossing.keyword:
            crossing = replace(crossing, keyword=replace(crossing.keyword, default=rule.default))
        return crossing

    def _refuse_if_ambiguous(self, parameter: Parameter) -> None:
        """Guessing wrong about a pointer and the integer beside it would go out of bounds."""
        position = self._function.parameters.index(parameter)
        for index, other in enumerate(self._function.parameters):
            if abs(index - position) == 1 and _may_measure(other, parameter, index > position):
                key = f"parameters.{parameter.name}"
                measured = f'{key}.length = "{other.name}"'
                demand_rule(
                    self._function,
                    f"{other.name} may be the length of {parameter.name}",
                    f"{measured if _can_measure(parameter, other) else _BY_HAND}, or "
                    f'{key}.direction = "{parameter.direction}" if it is not',
                )

    def _input(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, c_type, label = variable_of(parameter), parameter.type, keyword_of(parameter)
        handle = self._binding.classes.get(c_type.removeprefix("const ").removesuffix("*"))

        def takes(cpp: str, annotation: str, argument: str, *before: str) -> Crossing:
            return Crossing(argument, f"{cpp} {name}", Keyword(label, annotation), before)

        if rule.length:
            return self._array(parameter, self.named(rule.length))
        if rule.memory:
            return self._memory(parameter, [self.named(other) for other in rule.memory])
        if rule.address:
            return takes("uintptr_t", "int", f"reinterpret_cast<{c_type}>({name})")
        if flags := self._flags_enum(c_type, rule):
            check = f'require_known_bits({name}, kKnownBits<{flags}>, "{label}");'
            argument = f"static_cast<{flags}>({name})" if c_type == flags else name
            return takes("uint32_t", f"{self._binding.enums[flags].name} | int", argument, check)
        if annotation := self.value_annotation(c_type):
            convert = self._rules.enums[c_type].convert if c_type in self._rules.enums else None
            return takes(c_type, annotation, f"{convert}({name})" if convert else name)
        if c_type == "const char*" and rule.path:
            encode = f'const std::string {name}_bytes = to_path({name}, "{label}");'
            return takes("nb::handle", "str | PathLike[str]", f"{name}_bytes.c_str()", encode)
        if c_type == "const char*":
            check = f'require_text({name}, "{label}");'
            return takes("const std::string&", "str", f"{name}.c_str()", check)
        if handle:
            # A constructor says what it keeps through its `parent` rule.
            if rule.transfer != "none" and not constructs(self._function):
                remedy = f'parameters.{parameter.name}.transfer = "none" if not, else {_BY_HAND}'
                demand_rule(self._function, f"the call may keep or delete {parameter.name}", remedy)
            lease = f"const auto {name}_lease = {name}.use();"
            return takes(f"{handle.name}&", handle.name, f"{name}_lease", lease)
        self._demand(parameter)

    def _array(self, parameter: Parameter, length: Parameter) -> Crossing:
        name, label = variable_of(parameter), keyword_of(parameter)
        item = parameter.type.removeprefix("const ").removesuffix("*")
        before: tuple[str, ...] = ()
        source = name
        if not _can_measure(parameter, length):
            self._demand(parameter)
        if item == "char":
            cpp, annotation = "const std::string&", "str"
        elif item_annotation := self.value_annotation(item):
            cpp, annotation = f"const std::vector<{item}>&", f"Sequence[{item_annotation}]"
        elif handle := self._binding.classes.get(item.removesuffix("*")):
            cpp, annotation = f"const std::vector<{handle.name}*>&", f"Sequence[{handle.name}]"
            source = f"{name}_array"
            before = (f'HandleArray {source}({name}, "{label}");',)
        else:
            self._demand(parameter)
        self._dependents[length] = Crossing(f"static_cast<{length.type}>({source}.size())")
        return Crossing(f"{source}.data()", f"{cpp} {name}", Keyword(label, annotation), before)

    def _memory(self, parameter: Parameter, description: list[Parameter]) -> Crossing:
        if len(description) != 3:
            demand_rule(self._function, "memory is incomplete", "[size, memory type, its id]")
        name = variable_of(parameter)
        names = [variable_of(other) for other in description]
        before = [
            f"Memory memory = import_memory({name}, {', '.join(names)});",
            f"void* {name}_address = memory.data;",
        ]
        for other, variable, part in zip(
            description, names, ("size", "type", "type_id"), strict=True
        ):
            before.append(f"{variable} = memory.{part};")
            self._dependents[other] = Crossing(
                f"*{variable}",
                f"std::optional<{other.type}> {variable}",
                Keyword(keyword_of(other), f"{self.value_annotation(other.type)} | None", "None"),
            )
        keyword = Keyword(keyword_of(parameter), "TensorSource | int")
        return Crossing(f"{name}_address", f"nb::handle {name}", keyword, tuple(before))

    def _output(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, c_type = variable_of(parameter), parameter.type.removesuffix("*")
        crossing = Crossing(f"&{name}", before=(f"{c_type} {name}{{}};",))
        if rule.length:
            length = self.named(rule.length)
            if not _can_measure(parameter, length):
                self._demand(parameter)
            size = variable_of(length)
            declare = f"{length.type.removesuffix('*')} {size}{{}};"
            self._dependents[length] = Crossing(f"&{size}", before=(declare,))
            text = f"to_str(std::string_view({name}, {size}))"
            return replace(crossing, result=text, result_annotation="str")
        if returned := self.returned(name, c_type, rule):
            return replace(crossing, result=returned[0], result_annotation=returned[1])
        handle = self._binding.classes.get(c_type.removesuffix("*"))
        if handle is None or handle.cpp_class:
            self._demand(parameter)
        if (rule.transfer or self._rules.handles[handle.c_name].transfer) != "full":
            demand_rule(
                self._function,
                f"the caller may or may not own {parameter.name}",
                f'parameters.{parameter.name}.transfer = "full" if it does, else hand_written',
            )
        owned = f"{handle.name}(own({name}))"
        return replace(crossing, result=owned, result_annotation=handle.name)

    def _flags_enum(self, c_type: str, rule: ParameterRule) -> str | None:
        enum = self._binding.enums.get(rule.flags or c_type)
        if rule.flags and not (enum and enum.is_flags):
            raise CodegenError(f"{self._function.name}: {rule.flags} is not an enum of flags")
        return enum.c_name if enum and enum.is_flags else None

    def _demand(self, parameter: Parameter) -> NoReturn:
        rule, key = _BY_HAND, f"parameters.{parameter.name}"
        if parameter.type.endswith("*") and parameter not in self._own_rules:
            rule = f"{key}.address (a raw address), or {rule}"
            is_array = parameter.type.startswith("const ") and "void" not in parameter.type
            if is_array and parameter.direction == "in":
                rule = f"{key}.length (an array), {rule}"
        problem = f"parameter {parameter.name} has type {parameter.type}, which is not mechanical"
        demand_rule(self._function, problem, rule)


def _may_measure(length: Parameter, pointer: Parameter, follows: bool) -> bool:
    """Whether a neighbour of `pointer` looks like the number of items that it points at."""
    if not _INTEGER.fullmatch(length.type.removesuffix("*")):
        return False
    if pointer.direction == "out" and length.direction == "in":
        return follows or bool(_COUNT_NAME.search(length.name))
    is_buffer = "char*" in pointer.type and not _TEXT_NAME.search(pointer.name)
    return (
        is_buffer and length.direction == pointer.direction and bool(_SIZE_NAME.search(length.name))
    )


def _can_measure(pointer: Parameter, length: Parameter) -> bool:
    """Whether the `length` rule covers this pair: an input array, or text that is returned."""
    if pointer.direction == "out":
        return (pointer.type, length.direction) == ("const char**", "out")
    return pointer.type.startswith("const ") and length.direction == "in"
