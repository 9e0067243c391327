"""The C++ function that Triton calls in place of a Python callable.

Its parameters follow the rules of a function's, in the other direction: inputs go to Python, and
outputs come from what the callable returns.
"""

from __future__ import annotations

from typing import NoReturn

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import CallbackRule, ParameterRule
from .model import Binding, Value, Wrapper
from .naming import USERP, keyword_of, type_name, variable_of
from .parameters import ERROR, Parameters, user_pointer
from .problems import demand


def _demand_what_is_missing(callback: Function, rule: CallbackRule) -> str:
    """The name of the user pointer, if the rule has that and one lifetime."""
    userp = user_pointer(callback)
    name = rule.userp or (userp.name if userp else None)
    if name is None:
        _give_up(callback, "it has no evident user pointer")
    lifetimes = [each for each in (rule.scope, rule.until, rule.held_by) if each]
    if len(lifetimes) > 1:
        raise CodegenError(f"{callback.name} needs exactly one of scope, until and held_by")
    if not lifetimes:
        text = "no type says how long Triton may call it, so its callables are kept for good"
        demand("callbacks", callback.name, text, {"userp": name, "scope": "forever"}, is_safe=True)
    if not rule.userp:
        text = f"its user pointer seems to be {name}"
        demand("callbacks", callback.name, text, {"userp": name}, is_safe=True)
    return name


def _give_up(callback: Function, why: str) -> NoReturn:
    text = f"{why}, so a function that takes it needs C++"
    demand("callbacks", callback.name, text, {"annotation": "Callable[..., object]"}, is_safe=True)


class Trampoline(Parameters):
    """Works out one callback type: its C++, and the type of the callable."""

    def __init__(self, callback: Function, rule: CallbackRule, binding: Binding) -> None:
        super().__init__(callback, rule.parameters, binding)
        self._rule = rule
        self._userp = self.named(_demand_what_is_missing(callback, rule))
        if self._userp.type != "void*":
            raise CodegenError(f"{callback.name}: its userp, {rule.userp}, is no void*")
        if any(each.capacity is not None or each.tag or each.name for each in self._ruled.values()):
            raise CodegenError(f"{callback.name}: capacity, tag and name are not for callbacks")
        held = (each for each in callback.parameters if each.type == f"{rule.held_by}*")
        self._holder = next(held, None)
        if rule.held_by and (self._holder is None or rule.held_by not in binding.classes):
            raise CodegenError(f"{callback.name} is not given the {rule.held_by} that holds it")
        self._measured = {self.named(r.length): p for p, r in self._ruled.items() if r.length}
        self._without_gil: list[str] = []
        self._with_gil: list[str] = []
        # Each result's name, C type and C++ statement, in which {} is the value.
        self._results: list[tuple[str, str, str]] = []
        if callback.returns not in (ERROR, "void"):
            self._add_return_value()
        self.arguments = {
            keyword_of(each): value for each in callback.parameters if (value := self._cross(each))
        }

    @property
    def annotation(self) -> str:
        """The callable's type."""
        results = [str(self.value_annotation(c_type)) for _, c_type, _ in self._results]
        returns = f"tuple[{', '.join(results)}]" if results[1:] else "".join(results) or "_Ignored"
        arguments = ", ".join(value.annotation for value in self.arguments.values())
        return f"Callable[[{arguments}], {returns}]"

    @property
    def result_names(self) -> list[str]:
        """What the callable returns, in order."""
        return [name for name, _, _ in self._results]

    @property
    def fails_in_triton(self) -> bool:
        """Whether an exception becomes an error for Triton, and not a report."""
        return self._function.returns == ERROR and self._rule.on_failure != "report"

    def write(self) -> Wrapper:
        """A template whose argument, `kName`, is the name under which the callable is kept."""
        function, userp = self._function, variable_of(self._userp)
        if self._holder and self._rule.held_by:
            holder = self._binding.classes[self._rule.held_by].name
            find = f"{holder}::find_callee(kName, {userp}, {variable_of(self._holder)})"
        else:
            find = f"Registration::find(kName, {userp})"
        needed = self._results and self.fails_in_triton
        inner = [f"const Callee callee = {find};"]
        inner.append("callee.require(kName);" if needed else "if (!callee) return;")
        inner += [*self._with_gil, *self._call()]
        opening = "run_callback(kName, [&] {"
        if self.fails_in_triton:
            opening = "return run_fallible_callback([&] {"
        body = [*self._without_gil, opening, *(f"  {line}" for line in inner), "});"]
        if function.returns != "void" and not self.fails_in_triton:
            body.append("return nullptr;" if function.returns == ERROR else "return result;")
        parameters = tuple(f"{each.type} {variable_of(each)}" for each in function.parameters)
        return Wrapper(type_name(function.name), parameters, tuple(body), function.returns)

    def _call(self) -> list[str]:
        arguments = ["callee.function", *(value.expression for value in self.arguments.values())]
        if not self._results:
            return [f"notify({', '.join(arguments)});"]
        call = f"call({', '.join(arguments)})"
        is_tuple = len(self._results) > 1
        if is_tuple:
            names = ", ".join(f'"{name}"' for name in self.result_names)
            call = f"require_tuple({call}, kName, {{{names}}})"
        # All are read before any is stored, so that a wrong one changes nothing.
        reads, stores = [f"const auto returned = {call};"], []
        for index, (name, c_type, store) in enumerate(self._results):
            source = f"returned[{index}]" if is_tuple else "returned"
            expected = f'"{name}", "{self.value_annotation(c_type)}"'
            reads.append(f"const auto new_{name} = from_python<{c_type}>({source}, {expected});")
            stores.append(store.replace("{}", f"new_{name}"))
        return reads + stores

    def _add_return_value(self) -> None:
        c_type = self._function.returns
        if self.value_annotation(c_type) is None:
            _give_up(self._function, f"it returns {c_type}")
        if self._rule.on_failure is None:
            enum = self._binding.enums.get(c_type)
            plain = "{}" if c_type in self._binding.structs else "0"
            zero = enum.members[0].c_name if enum else "false" if c_type == "bool" else plain
            self._demand(f"Triton gets {zero} if the callable raises", {"on_failure": zero})
        self._without_gil.append(f"{c_type} result = {self._rule.on_failure};")
        self._results.append(("result", c_type, "result = {};"))

    def _cross(self, parameter: Parameter) -> Value | None:
        name, rule = variable_of(parameter), self.rule(parameter)
        if parameter == self._userp:
            return Value("callee.userp", USERP)
        if parameter == self._holder and self._rule.held_by:
            return Value("callee.holder", self._binding.classes[self._rule.held_by].name)
        if measured := self._measured.get(parameter):
            # Triton leaves the size of a null buffer unset.
            size = Value(f"{variable_of(measured)} ? {name} : 0", "int")
            return size if self.rule(measured).address else None
        if parameter not in self._ruled and (length := self._possible_length(parameter)):
            self._demand_address(parameter, f'set length = "{length.name}" if that is its length')
        if rule.length and not rule.address:
            return self._array(parameter, variable_of(self.named(rule.length)))
        if value := self.to_python(name, parameter.type, rule):
            return value
        target = parameter.type.removeprefix("const ").removesuffix("*")
        if target in self._binding.classes:
            return self._handle(parameter, target)
        # Triton gives some inputs through writable pointers, so the type does not decide.
        if self.value_annotation(target) and rule.direction:
            return self._pointer_to_value(parameter, target, rule)
        self._demand_address(parameter, "length or direction may say more")

    def _array(self, parameter: Parameter, length: str) -> Value:
        item = parameter.type.removeprefix("const ").removesuffix("*")
        annotation = "str" if item == "char" else self.value_annotation(item)
        if annotation is None:
            raise CodegenError(f"{self._function.name}: {parameter.name} is no array of values")
        if item == "char":
            return Value(f"text_of({variable_of(parameter)}, {length})", annotation)
        return Value(f"tuple_of({variable_of(parameter)}, {length})", f"tuple[{annotation}, ...]")

    def _handle(self, parameter: Parameter, c_type: str) -> Value:
        name, rule, handle = (
            variable_of(parameter),
            self.rule(parameter),
            self._binding.classes[c_type],
        )
        if handle.cpp_class or not rule.transfer:
            self._demand_address(parameter, f"transfer can make a {handle.name} of it")
        if rule.transfer == "full":
            self._without_gil.append(f"const auto {name}_owned = own({name});")
            value = Value(f"nb::cast({handle.name}({name}_owned))", handle.name)
        else:
            self._with_gil.append(f"const Borrowed<{c_type}> {name}_lent({name});")
            value = Value(f"{name}_lent.get()", handle.name)
        return value.or_none(name) if rule.nullable else value

    def _pointer_to_value(
        self, parameter: Parameter, c_type: str, rule: ParameterRule
    ) -> Value | None:
        name, direction = variable_of(parameter), rule.direction
        if direction != "in":
            self._results.append((keyword_of(parameter), c_type, f"if ({name}) *{name} = {{}};"))
        if direction == "out":
            self._without_gil.append(f"if ({name}) *{name} = {{}};")
            return None
        value = self.to_python(f"*{name}", c_type, rule)
        return value.or_none(name) if value and rule.nullable else value

    def _demand_address(self, parameter: Parameter, hint: str) -> NoReturn:
        if not parameter.type.endswith("*"):
            _give_up(self._function, f"parameter {parameter.name} has type {parameter.type}")
        if parameter.direction == "out":
            text = f"parameter {parameter.name} may be an input, an output, both, or an array"
            values = {f"parameters.{parameter.name}.direction": "out"}
            if self.value_annotation(parameter.type.removesuffix("*")):
                demand("callbacks", self._function.name, text, values)
            _give_up(self._function, f"it has to fill in {parameter.name}")
        text = f"parameter {parameter.name} reaches Python as a bare address; {hint}"
        self._demand(text, {f"parameters.{parameter.name}.address": True})

    def _demand(self, text: str, values: dict[str, object]) -> NoReturn:
        demand("callbacks", self._function.name, text, values, is_safe=True)
