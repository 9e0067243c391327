"""The callables that a function is given: how they cross, and who keeps them for how long."""

from __future__ import annotations

from typing import NoReturn

from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import CallbackRule, FunctionRule, Rules
from .crossing import constructs
from .model import Binding, Class, Crossing, Keyword
from .naming import USERP, keyword_of, variable_of
from .parameters import Parameters, user_pointer
from .problems import demand, demand_cpp


class Closure(Parameters):
    """The callback parameters of one function, with the user pointer that they share.

    Triton gets a key as that pointer. Either a table keeps the callables under the key, each for
    its scope, or the handle that the rule names in `held_by` does.
    """

    def __init__(
        self, function: Function, owner: Class | None, rules: Rules, binding: Binding
    ) -> None:
        rule = rules.functions.get(function.name, FunctionRule())
        super().__init__(function, rule.parameters, binding)
        self._callbacks: dict[Parameter, CallbackRule] = {
            each: rules.callbacks[each.type]
            for each in function.parameters
            if each.type in binding.callbacks
        }
        holders = {each.held_by for each in self._callbacks.values()}
        self.is_held = bool(holders - {None})
        self._userp = self.named(rule.userp) if rule.userp else user_pointer(function)
        if not all(binding.callbacks[each.type].target for each in self._callbacks):
            demand_cpp(function.name, "it takes a callback that has no trampoline")
        if self.is_held and holders != {owner and owner.c_name}:
            demand_cpp(function.name, "its callbacks are held by a handle that is not its own")
        if self and not self.is_held and self._userp is None:
            demand_cpp(
                function.name, "it takes a callback and no evident userp (name it if it does)"
            )
        self._ends = {} if self.is_held else {each: self._end(each) for each in self._callbacks}

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    @property
    def is_kept_for_good(self) -> bool:
        """Whether Triton may be given the callbacks any number of times."""
        return not self.is_held and all(end is None for end in self._ends.values())

    def crossings(self) -> dict[Parameter, Crossing]:
        """Those of the callbacks and of the user pointer."""
        parts = {each: self._cross(each) for each in self._callbacks}
        if self and (userp := self._userp):
            keyword = Keyword(keyword_of(userp), USERP, None if self.is_held else "None")
            parts[userp] = Crossing(
                "closure_key", "value", f"nb::handle {variable_of(userp)}", keyword
            )
        return parts

    def before(self) -> list[str]:
        """The statements that come before the call."""
        if not self:
            return []
        userp = variable_of(self._userp) if self._userp else "nb::none()"
        lines = [f"Closure closure{{{userp}}};"]
        lines += ["void* const closure_key = closure.key();"] if self._userp else []
        for each in self._callbacks:
            name, rule = variable_of(each), self.rule(each)
            add = "add_optional" if rule.nullable or rule.optional else "add"
            lines.append(f'static constexpr char {name}_name[] = "{keyword_of(each)}";')
            lines.append(f"closure.{add}({name}_name, {name});")
        if self.is_held:
            return lines
        ends = ", ".join(
            f"{{{variable_of(each)}_name, {end}}}" for each, end in self._ends.items() if end
        )
        return [*lines, f"Registration registration(std::move(closure), {{{ends}}});"]

    def after(self) -> list[str]:
        """The statements that follow a call that succeeded."""
        if self.is_held:
            return [] if constructs(self._function) else ["self.hold(std::move(closure));"]
        return ["registration.accepted();"] if self else []

    def lifetimes(self) -> dict[str, str]:
        """For the docstring: how long each callable is kept."""
        words = {}
        for each, end in self._ends.items():
            last = self._last(each)
            if last:
                when = "it has run once" if last == each else f"{keyword_of(last)} has run"
                words[keyword_of(each)] = f"It is kept until {when}."
            else:
                words[keyword_of(each)] = f"It is kept until {'this returns' if end else 'exit'}."
        return words

    def _cross(self, parameter: Parameter) -> Crossing:
        name, rule = variable_of(parameter), self.rule(parameter)
        callback = self._binding.callbacks[parameter.type]
        argument = f"{callback.target}<{name}_name>" if callback.trampoline else callback.target
        # Triton has to be able to call the callback that ends the others, so that one is not null.
        if rule.nullable and parameter not in map(self._last, self._ends):
            argument = f"{name}.is_none() ? nullptr : &{argument}"
        annotation = callback.subscripted + " | None" * (rule.nullable or rule.optional)
        keyword = Keyword(keyword_of(parameter), annotation, rule.default)
        return Crossing(str(argument), "callback", f"nb::handle {name}", keyword)

    def _end(self, parameter: Parameter) -> str | None:
        """The C++ name of the event after which a callable is dropped."""
        if last := self._last(parameter):
            return f"{variable_of(last)}_name"
        scope = self.rule(parameter).scope or self._callbacks[parameter].scope
        return "Registration::kReturn" if scope == "call" else None

    def _last(self, parameter: Parameter) -> Parameter | None:
        """The callback whose call is the end of this one."""
        rule, override = self._callbacks[parameter], self.rule(parameter).scope
        if rule.until and not override:
            found = [each for each in self._callbacks if each.type == rule.until]
            return found[0] if len(found) == 1 else self._demand_scope(parameter, rule.until)
        return parameter if (override or rule.scope) == "once" else None

    def _demand_scope(self, parameter: Parameter, until: str) -> NoReturn:
        text = f"it has no one {until} to end {parameter.name}, which is thus kept for good"
        values = {f"parameters.{parameter.name}.scope": "forever"}
        demand("functions", self._function.name, text, values, is_safe=True)
