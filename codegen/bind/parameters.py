"""What functions and callbacks share: a list of C parameters, and the rules for each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import ParameterRule
from .c_types import is_integer
from .model import Binding, Value
from .naming import keyword_of

ERROR = "TRITONSERVER_Error*"

_SIZE_NAME = re.compile(r"(^|_)(size|len|length|n?bytes|n)$")
COUNT_NAME = re.compile(
    rf"{_SIZE_NAME.pattern}|(^|_)(count|capacity|cap|num|total|written)$|^(n|num|max)_"
)
_TEXT_NAME = re.compile(r"(^|_)(name|id|key|path|dir)$")
_USER_NAME = re.compile(r"user|context|ctx|opaque|cookie")


def find(function: Function, name: str) -> Parameter | None:
    """The parameter that a rule means, under its present or a former name."""
    by_priority = sorted(function.parameters, key=lambda each: keyword_of(each) != name)
    return next((each for each in by_priority if name in (each.name, *each.former_names)), None)


def user_pointer(function: Function) -> Parameter | None:
    """The one `void*`, or the one of several that is named like a user pointer."""
    pointers = [each for each in function.parameters if each.type == "void*"]
    if len(pointers) > 1:
        pointers = [each for each in pointers if _USER_NAME.search(each.name)]
    return pointers[0] if len(pointers) == 1 else None


class Parameters:
    """The parameters of one function or callback type."""

    def __init__(
        self, function: Function, rules: Mapping[str, ParameterRule], binding: Binding
    ) -> None:
        self._function = function
        self._binding = binding
        self._ruled = {self.named(name): rule for name, rule in rules.items()}

    def named(self, name: str) -> Parameter:
        """The parameter that a rule means."""
        if parameter := find(self._function, name):
            return parameter
        raise CodegenError(f"the rule for {self._function.name} names no parameter of it: {name}")

    def rule(self, parameter: Parameter) -> ParameterRule:
        """A parameter's rule, or the empty one."""
        return self._ruled.get(parameter, ParameterRule())

    def value_annotation(self, c_type: str) -> str | None:
        """The Python type of what crosses by value."""
        return self._binding.value_annotation(c_type)

    def to_python(self, expression: str, c_type: str, rule: ParameterRule) -> Value | None:
        """How Python gets a C value: a function's result, or a callback's argument."""
        if rule.address and c_type.endswith("*"):
            return Value(f"reinterpret_cast<uintptr_t>({expression})", "int")
        if flags := self._flags_enum(c_type, rule):
            return Value(f"to_flags<{flags}>({expression})", self._binding.enums[flags].name)
        if annotation := self.value_annotation(c_type):
            return Value(expression, annotation)
        if c_type == "const char*":
            text = Value(f"to_str({expression})", "str")
            return text.or_none(expression) if rule.nullable else text
        return None

    def _flags_enum(self, c_type: str, rule: ParameterRule) -> str | None:
        enum = self._binding.enums.get(rule.flags or c_type)
        if rule.flags and not (enum and enum.is_flags):
            raise CodegenError(f"{self._function.name}: {rule.flags} is not an enum of flags")
        return enum.c_name if enum and enum.is_flags else None

    def _possible_length(self, pointer: Parameter) -> Parameter | None:
        """A neighbour that may count the items of `pointer`. A wrong guess goes out of bounds."""
        parameters: Sequence[Parameter] = self._function.parameters
        position = parameters.index(pointer)
        for index, other in enumerate(parameters):
            if abs(index - position) == 1 and _may_measure(other, pointer, index > position):
                return other
        return None

    def _count_beside(self, array: Parameter) -> Parameter | None:
        """The integer after an array, or else the one before it."""
        parameters, position = self._function.parameters, self._function.parameters.index(array)
        beside = (*parameters[position + 1 : position + 2], *parameters[:position][-1:])
        return next((each for each in beside if is_integer(each.type)), None)


def _may_measure(length: Parameter, pointer: Parameter, follows: bool) -> bool:
    if not is_integer(length.type.removesuffix("*")):
        return False
    if pointer.direction == "out" and length.direction == "in":
        return follows or bool(COUNT_NAME.search(length.name))
    is_buffer = "char*" in pointer.type and not _TEXT_NAME.search(pointer.name)
    return (
        is_buffer and length.direction == pointer.direction and bool(_SIZE_NAME.search(length.name))
    )
