"""How each parameter of a generated wrapper crosses between Python and C."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NoReturn

from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import FunctionRule, ParameterRule, Rules
from .model import Binding, Class, Keyword, Value
from .naming import keyword_of, variable_of
from .parameters import Parameters
from .problems import demand, demand_cpp

# "lease" and "handles" point into Python's handles, and "memory" into a buffer that must be held.
Kind = Literal["value", "text", "flags", "array", "lease", "handles", "memory", "callback"]


@dataclass(frozen=True)
class Crossing:
    """One C parameter's share of a wrapper."""

    argument: str
    kind: Kind = "value"
    declaration: str | None = None
    keyword: Keyword | None = None
    before: tuple[str, ...] = ()
    result: Value | None = None

    @property
    def lends_handles(self) -> bool:
        """Whether the argument is valid only for the call."""
        return self.kind in ("lease", "handles")


def constructs(function: Function) -> bool:
    """Whether a function's first parameter receives a new handle."""
    first = function.parameters[0] if function.parameters else None
    return (
        first is not None
        and first.type.endswith("**")
        and function.name.startswith(first.type.rstrip("*"))
        and "New" in function.name
    )


class Crossings(Parameters):
    """Works out the crossings of one function."""

    def __init__(self, function: Function, rules: Rules, binding: Binding) -> None:
        super().__init__(
            function, rules.functions.get(function.name, FunctionRule()).parameters, binding
        )
        self._rules = rules
        # Lengths and memory descriptions are filled in by the parameter that they belong to.
        self._dependents: dict[Parameter, Crossing] = {}

    def of(
        self, parameters: tuple[Parameter, ...], settled: dict[Parameter, Crossing]
    ) -> dict[Parameter, Crossing]:
        """The crossing of each parameter, in order. Those of callbacks are `settled` already."""
        for spell in (keyword_of, variable_of):
            names = [spell(parameter) for parameter in parameters]
            if twice := next((name for name in names if names.count(name) > 1), None):
                demand_cpp(self._function.name, f"two parameters would be called {twice}")
        ruled = {p: self._cross(p) for p in parameters if p in self._ruled and p not in settled}
        known = ruled | self._dependents | settled
        return {each: known.get(each) or self._cross(each) for each in parameters}

    def _cross(self, parameter: Parameter) -> Crossing:
        rule, name = self.rule(parameter), variable_of(parameter)
        if parameter not in self._ruled and (length := self._possible_length(parameter)):
            self._demand_length(parameter, length)
        direction = rule.direction or parameter.direction
        if direction == "out":
            return self._output(parameter, rule)
        if direction == "inout":
            c_type = parameter.type.removesuffix("*")
            annotation = self.value_annotation(c_type) or self._demand(parameter)
            keyword, result = Keyword(keyword_of(parameter), annotation), Value(name, annotation)
            return Crossing(f"&{name}", "value", f"{c_type} {name}", keyword, result=result)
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

        if rule.length:
            return self._array(parameter, self.named(rule.length))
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
            through = self._rules.enums[c_type].convert if c_type in self._rules.enums else None
            return takes("value", c_type, annotation, f"{through}({name})" if through else name)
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
            self._demand_key(parameter, text, "transfer", "none")
        lease = f"const auto {name}_lease = {name}.use();"
        return takes("lease", f"{handle.name}&", handle.name, f"{name}_lease", lease)

    def _class_of(self, c_type: str) -> Class | None:
        return self._binding.classes.get(c_type.removeprefix("const ").removesuffix("*"))

    def _array(self, parameter: Parameter, length: Parameter) -> Crossing:
        name, label = variable_of(parameter), keyword_of(parameter)
        item = parameter.type.removeprefix("const ").removesuffix("*")
        kind: Kind = "array"
        before: tuple[str, ...] = ()
        source = name
        if not _can_measure(parameter, length):
            self._demand(parameter)
        if item == "char":
            cpp, annotation = "const std::string&", "str"
        elif item_annotation := self.value_annotation(item):
            cpp, annotation = f"const std::vector<{item}>&", f"Sequence[{item_annotation}]"
        else:
            handle = self._class_of(item) or self._demand(parameter)
            cpp, annotation = f"const std::vector<{handle.name}*>&", f"Sequence[{handle.name}]"
            kind, source = "handles", f"{name}_array"
            before = (f'HandleArray {source}({name}, "{label}");',)
        self._dependents[length] = Crossing(f"static_cast<{length.type}>({source}.size())")
        keyword = Keyword(label, annotation)
        return Crossing(f"{source}.data()", kind, f"{cpp} {name}", keyword, before)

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
        crossing = Crossing(f"&{name}", before=(f"{c_type} {name}{{}};",))
        if rule.length:
            length = self.named(rule.length)
            if not _can_measure(parameter, length):
                self._demand(parameter)
            size = variable_of(length)
            declare = f"{length.type.removesuffix('*')} {size}{{}};"
            self._dependents[length] = Crossing(f"&{size}", before=(declare,))
            return replace(crossing, result=Value(f"text_of({name}, {size})", "str"))
        if value := self.to_python(name, c_type, rule):
            return replace(crossing, result=value)
        handle = self._binding.classes.get(c_type.removesuffix("*"))
        if handle is None or (handle.cpp_class and not rule.adopted_by):
            self._demand(parameter)
        if (rule.transfer or self._rules.handles[handle.c_name].transfer) != "full":
            text = f"if the caller does not own {parameter.name}, it needs C++ instead"
            self._demand_key(parameter, text, "transfer", "full")
        maker = f"self.{rule.adopted_by}" if rule.adopted_by else handle.name
        return replace(crossing, result=Value(f"{maker}(own({name}))", handle.name))

    def _demand_length(self, pointer: Parameter, length: Parameter) -> NoReturn:
        text = f"parameter {length.name} may be the length of {pointer.name}"
        otherwise = f'if it is not, set parameters.{pointer.name}.direction = "{pointer.direction}"'
        if not _can_measure(pointer, length):
            demand_cpp(self._function.name, f"{text} ({otherwise})")
        # Text that goes in ends in a NUL as well, so either reading stays within it.
        is_safe = pointer.type == "const char*"
        self._demand_key(pointer, f"{text}; {otherwise}", "length", length.name, is_safe=is_safe)

    def _demand(self, parameter: Parameter) -> NoReturn:
        text = f"parameter {parameter.name} has type {parameter.type}, which is not mechanical"
        if parameter not in self._ruled:
            length = self._count_beside(parameter)
            if length and _can_measure(parameter, length) and "void" not in parameter.type:
                self._demand_length(parameter, length)
            if parameter.type.removeprefix("const ") in ("void*", "void**"):
                text += "; it could cross as a bare address"
                is_safe = parameter.direction == "out"
                self._demand_key(parameter, text, "address", True, is_safe=is_safe)
        demand_cpp(self._function.name, text)

    def _demand_key(
        self, parameter: Parameter, text: str, key: str, value: object, *, is_safe: bool = False
    ) -> NoReturn:
        values = {f"parameters.{parameter.name}.{key}": value}
        demand("functions", self._function.name, text, values, is_safe=is_safe)


def _can_measure(pointer: Parameter, length: Parameter) -> bool:
    """Whether the `length` rule covers this pair: an input array, or text that is returned."""
    if pointer.direction == "out":
        return (pointer.type, length.direction) == ("const char**", "out")
    return pointer.type.startswith("const ") and length.direction == "in"
