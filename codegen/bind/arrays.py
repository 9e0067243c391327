"""Arrays that go in, buffers that Triton fills, and arrays that it lends.

C does not say how many items a pointer reaches, and a wrong guess goes out of bounds. So an array
is bound only by a rule, and a pointer that looks like one is asked about.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NoReturn

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import ParameterRule
from .c_types import is_integer, pointee, points_at_const
from .model import Binding, Crossing, Keyword, Kind, Value
from .naming import keyword_of, variable_of
from .parameters import COUNT_NAME, Parameters
from .problems import demand, demand_decision

# As a `length`: the function's own result says how many items it wrote.
RETURN = "return"
BYTES = "bytes | bytearray | memoryview"

_BYTE_TYPES = ("void", "uint8_t", "unsigned char")
_SMALL_TYPES = ("uint8_t", "unsigned char", "char", "int8_t", "signed char")
_ARRAY_NAME = re.compile(
    r"(^|_)(arg\d+|array|buf|buffer|data|dest|digest|dst|hash|list|matrix|shape|table|uuid|vec|vector)$"
    r"|[^su]s$|(cpu|gpu)s$"
)
_AMOUNT_NAME = re.compile(r"(^|_)([mnu]s|(micro|milli|nano)?seconds|bytes|flags|progress)$")


class Arrays(Parameters):
    """The crossings of one function's arrays, and of the counts that go with them."""

    def __init__(
        self, function: Function, rules: Mapping[str, ParameterRule], binding: Binding
    ) -> None:
        super().__init__(function, rules, binding)
        # Lengths and descriptions are filled in by the parameter that they belong to.
        self._dependents: dict[Parameter, Crossing] = {}
        # The C++ objects whose size each length parameter is given.
        self._measured: dict[Parameter, list[str]] = {}

    def _is_filled(self, parameter: Parameter) -> bool:
        """Whether the caller provides this buffer, for Triton to write into."""
        rule = self.rule(parameter)
        is_writable = not points_at_const(parameter.type) and rule.direction in (None, "out")
        return is_writable and rule.capacity is not None

    def _cross_array(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        if not parameter.type.endswith("*"):
            self._refuse(parameter, "is no pointer, so it has no length or capacity")
        if self._is_filled(parameter):
            return self._buffer(parameter, rule)
        if (rule.direction or parameter.direction) == "out":
            return self._lent(parameter, rule)
        return self._given(parameter, rule)

    def _given(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, label, item = variable_of(parameter), keyword_of(parameter), pointee(parameter.type)
        kind: Kind = "array"
        source, before = name, []
        if item == "char":
            cpp, annotation = "const std::string&", "str"
        elif item in _BYTE_TYPES:
            cpp, annotation, kind, source = "nb::handle", BYTES, "bytes", f"{name}_bytes"
            before.append(f'const Bytes {source}({name}, "{label}");')
        elif item == "const char*":
            cpp, annotation = "const std::vector<std::string>&", "Sequence[str]"
            source = f"{name}_texts"
            before.append(f'const Texts {source}({name}, "{label}");')
        elif item_annotation := self.value_annotation(item):
            cpp, annotation = f"const std::vector<{item}>&", f"Sequence[{item_annotation}]"
        elif item.startswith("const ") and (handle := self._binding.classes.get(pointee(item))):
            cpp, annotation = f"const std::vector<{handle.name}*>&", f"Sequence[{handle.name}]"
            kind, source = "handles", f"{name}_array"
            before.append(f'HandleArray {source}({name}, "{label}");')
        else:
            demand_decision(
                self._function.name, f"parameter {parameter.name} may be an array of {item}"
            )
        if rule.length:
            self._measure(self.named(rule.length), source)
        room = "0"
        if rule.capacity is not None:
            room = self._fixed_capacity(parameter, rule.capacity)
            # Text with no length needs room for its NUL.
            is_text = item == "char" and not rule.length
            limits = f"0, {room} - 1" if is_text else f"{'0' if rule.length else room}, {room}"
            before.append(f'require_size({source}.size(), {limits}, "{label}");')
            before += [f'require_text({name}, "{label}");'] * is_text
        # Copied where Triton may write or read past the end, and since vector<bool> has no data().
        needs_copy = room != "0" or item == "bool" or not points_at_const(parameter.type)
        result = None
        if needs_copy and not item.endswith("*"):
            before.append(f"const Items<{_storage(item)}> {name}_items({source}, {room});")
            if rule.direction == "inout":
                result = self._items(parameter, f"{name}_items.data()", f"{source}.size()")
            source, kind = f"{name}_items", "array"
        elif rule.direction == "inout":
            self._refuse(parameter, "cannot be both read and written")
        keyword = Keyword(label, annotation)
        return Crossing(f"{source}.data()", kind, f"{cpp} {name}", keyword, tuple(before), result)

    def _measure(self, length: Parameter, source: str) -> None:
        if not is_integer(length.type):
            self._refuse(length, "is no integer, so it cannot be the length of an input")
        self._measured.setdefault(length, []).append(source)
        self._dependents[length] = Crossing(self._count(length))

    def _count(self, length: Parameter) -> str:
        sizes = ", ".join(f"{source}.size()" for source in self._measured[length])
        return f'count_as<{length.type}>({{{sizes}}}, "{keyword_of(length)}")'

    def _buffer(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, label, item = variable_of(parameter), keyword_of(parameter), pointee(parameter.type)
        stated = rule.capacity or 0
        if isinstance(stated, int) or stated in self._binding.constants:
            capacity, room = None, self._fixed_capacity(parameter, stated)
        else:
            capacity = self.named(stated)
            room = self._capacity_argument(capacity)
        count = f"{name}.size()"
        if rule.length == RETURN and is_integer(self._function.returns):
            count = f'{name}.filled(result, "{label}")'
        elif rule.length:
            length = self.named(rule.length)
            if length != capacity:
                self._receive_length(length)
            count = f'{name}.filled({variable_of(length)}, "{label}")'
        before = (f"const Items<{_storage(item)}> {name}({room});",)
        result = self._items(parameter, f"{name}.data()", count)
        if item == "char":
            result = Value(f"text_within({name}.data(), {count})", "str")
        return Crossing(f"{name}.data()", "buffer", before=before, result=result)

    def _fixed_capacity(self, parameter: Parameter, capacity: int | str) -> str:
        constant = self._binding.constants.get(str(capacity))
        value = constant.value if constant else capacity
        if type(value) is not int or value < 1:
            self._refuse(parameter, f"needs a capacity of at least 1, not {capacity!r}")
        return str(capacity)

    def _capacity_argument(self, capacity: Parameter) -> str:
        """Python gives the capacity, unless it is the length of an input."""
        if capacity in self._measured:
            return self._count(capacity)
        name, label, c_type = variable_of(capacity), keyword_of(capacity), pointee(capacity.type)
        if not is_integer(c_type):
            self._refuse(capacity, "is no integer, so it cannot be a capacity")
        keyword = Keyword(label, "int", self.rule(capacity).default)
        argument = f"&{name}" if capacity.type.endswith("*") else name
        self._dependents[capacity] = Crossing(argument, "value", f"{c_type} {name}", keyword)
        return f'to_size({name}, "{label}")'

    def _lent(self, parameter: Parameter, rule: ParameterRule) -> Crossing:
        name, pointer = variable_of(parameter), pointee(parameter.type)
        if not (rule.length and pointer.endswith("*")):
            self._refuse(parameter, 'needs a capacity, or direction = "in" if it is an input')
        if not points_at_const(pointer) and rule.transfer != "none":
            text = f"if the caller has to free {parameter.name}, it needs C++ instead"
            self._demand_keys(parameter, text, transfer="none")
        length = self.named(rule.length)
        self._receive_length(length)
        count = f'to_size({variable_of(length)}, "{keyword_of(length)}")'
        result = self._items(parameter, name, count, pointee(pointer))
        return Crossing(f"&{name}", before=(f"{pointer} {name}{{}};",), result=result)

    def _receive_length(self, length: Parameter) -> None:
        if length.direction != "out" or not is_integer(pointee(length.type)):
            self._refuse(length, "is no pointer to an integer, so it cannot return a length")
        name = variable_of(length)
        declare = f"{pointee(length.type)} {name}{{}};"
        self._dependents[length] = Crossing(f"&{name}", before=(declare,))

    def _items(self, parameter: Parameter, data: str, count: str, item: str = "") -> Value:
        """A copy of an array, for Python."""
        item = item or pointee(parameter.type)
        if item == "char":
            return Value(f"text_of({data}, {count})", "str")
        if item in _BYTE_TYPES:
            return Value(f"bytes_of({data}, {count})", "bytes")
        if annotation := self.value_annotation(item):
            return Value(f"tuple_of({data}, {count})", f"tuple[{annotation}, ...]")
        demand_decision(
            self._function.name, f"parameter {parameter.name} may be an array of {item}"
        )

    def _require_extent(self, array: Parameter, rule: ParameterRule) -> None:
        """Triton may reach every item that the declaration names, whatever a count says."""
        constant = self._binding.constants.get(str(rule.capacity))
        if (constant.value if constant else rule.capacity) != array.extent:
            text = f"parameter {array.name} is declared with {array.extent} items"
            if not points_at_const(array.type):
                text += "; if Triton reads them, set its direction too"
            self._demand_keys(array, text, capacity=array.extent)

    def _ask_if_array(self, pointer: Parameter) -> None:
        """Demand a rule for a pointer that no rule explains, if it may reach several items."""
        item = pointee(pointer.type)
        is_array = pointer.extent is not None
        is_size = is_integer(item) and item not in _SMALL_TYPES and COUNT_NAME.search(pointer.name)
        # `free_bytes` is one amount, but after `num_gpus` it may be one for each.
        is_count = (
            is_size and not is_array and not any(map(_counts_items, self._function.parameters))
        )
        if not pointer.type.endswith("*") or item in self._binding.classes or is_count:
            return
        if pointer.type == "const char*":
            if length := self._possible_length(pointer):
                self._demand_length(pointer, length)
            return
        # Nothing passes one number or one handle through a pointer that it only reads.
        is_read = pointer.direction == "in" and item != "void" and item not in self._binding.structs
        length = self._named_count(pointer) or self._possible_length(pointer)
        if length := length or (self._count_beside(pointer) if is_read else None):
            self._demand_length(pointer, length)
        is_plural = _ARRAY_NAME.search(pointer.name) and not _AMOUNT_NAME.search(pointer.name)
        holds_values = self.value_annotation(item) or item == "const char*"
        if item in _SMALL_TYPES or (holds_values and (is_array or is_plural or is_read)):
            one = self._direction_of_one(pointer)
            demand_decision(
                self._function.name,
                f"parameter {pointer.name} may be an array: set parameters.{pointer.name}.capacity"
                f' to its number of items, or its direction to "{one}" if it is one value',
            )

    def _direction_of_one(self, pointer: Parameter) -> str:
        is_struct = pointee(pointer.type) in self._binding.structs
        return "out" if is_struct and not points_at_const(pointer.type) else pointer.direction

    def _named_count(self, pointer: Parameter) -> Parameter | None:
        """An integer, or a pointer to one, that is named like a count, wherever it stands."""
        position = self._function.parameters.index(pointer)
        others = (*self._function.parameters[position + 1 :], *self._function.parameters[:position])
        counts = (each for each in others if COUNT_NAME.search(each.name))
        return next((each for each in counts if is_integer(pointee(each.type))), None)

    def _demand_length(self, pointer: Parameter, length: Parameter) -> NoReturn:
        item, count = pointee(pointer.type), length.name
        one = self._direction_of_one(pointer)
        text = (
            f"parameter {count} may be the length of {pointer.name}; if it is not, set"
            f' parameters.{pointer.name}.direction = "{one}"'
        )
        if pointer.type == "const char**" and length.direction == "in":
            self._demand_keys(pointer, text, direction="in", length=count)
        if points_at_const(pointer.type) or item.endswith("*"):
            if (pointer.direction == "in") != (length.direction == "in"):
                demand_decision(self._function.name, text)
            # Text that goes in ends in a NUL as well, so either reading stays within it.
            self._demand_keys(pointer, text, is_safe=pointer.type == "const char*", length=count)
        if length.direction == "in":
            self._demand_keys(pointer, text, capacity=count)
        text += f". This rule is right only if Triton reads {count} as the room that it has"
        self._demand_keys(pointer, text, capacity=count, length=count)

    def _demand_keys(
        self, parameter: Parameter, text: str, *, is_safe: bool = False, **keys: object
    ) -> NoReturn:
        values = {f"parameters.{parameter.name}.{key}": value for key, value in keys.items()}
        demand("functions", self._function.name, text, values, is_safe=is_safe)

    def _refuse(self, parameter: Parameter, why: str) -> NoReturn:
        raise CodegenError(f"the rule for {self._function.name}: {parameter.name} {why}")


def _counts_items(parameter: Parameter) -> bool:
    return is_integer(parameter.type) and bool(
        re.search(r"(^|_)(n|num|count)(_|$)", parameter.name)
    )


def _storage(item: str) -> str:
    return "uint8_t" if item == "void" else item
