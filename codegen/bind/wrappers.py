"""The C++ body of one generated wrapper."""

from __future__ import annotations

from dataclasses import replace

from ..errors import CodegenError
from ..facts.snapshot import Function
from ..rules.rule_file import FunctionRule, ParameterRule, Rules
from .crossing import Crossing, Crossings, constructs, demand_rule
from .model import Binding, Class, Keyword, Wrapper
from .naming import unprefixed, variable_of

ERROR = "TRITONSERVER_Error*"


class WrapperWriter:
    """Writes the wrapper of a function, which is a member of `owner` if there is one."""

    def __init__(
        self, function: Function, owner: Class | None, rules: Rules, binding: Binding
    ) -> None:
        self._function = function
        self._owner = owner
        self._rules = rules
        self._rule = rules.functions.get(function.name, FunctionRule())
        self._crossings = Crossings(function, rules, binding)
        self._parts = self._crossings.of(function.parameters[1 if owner else 0 :])
        self._results = [
            (part.result, part.result_annotation)
            for part in self._parts
            if part.result and part.result_annotation
        ]
        if function.returns not in (ERROR, "void"):
            returned = self._crossings.returned("result", function.returns, ParameterRule())
            if returned is None:
                problem = f"it returns {function.returns}, which is not mechanical"
                demand_rule(function, problem, "hand_written and signature")
            self._results.insert(0, returned)

    @property
    def keywords(self) -> tuple[Keyword, ...]:
        """The Python parameters. Only trailing ones keep their default."""
        keywords = [part.keyword for part in self._parts if part.keyword]
        last_required = max((i for i, k in enumerate(keywords) if k.default is None), default=-1)
        return tuple(
            replace(keyword, default=None) if i < last_required else keyword
            for i, keyword in enumerate(keywords)
        )

    @property
    def returns(self) -> str:
        """The Python return annotation."""
        annotations = [annotation for _, annotation in self._results]
        if len(annotations) > 1:
            return f"tuple[{', '.join(annotations)}]"
        return annotations[0] if annotations else "None"

    def write(self, *, blocking: bool, is_setter: bool) -> Wrapper:
        """The finished wrapper."""
        parameters = [part.declaration for part in self._parts if part.declaration]
        body = [line for part in self._parts for line in part.before]
        owner = self._owner
        if owner and constructs(self._function):
            parameters.insert(0, f"{owner.name}* self")
            body += self._construction(owner, blocking)
        else:
            if owner:
                parameters.insert(0, f"{owner.name}& self")
            records = owner and self._rules.handles[owner.c_name].records_edits
            if owner and records and not self._results:
                body += self._edit(owner, is_setter)
            elif self._rule.records or any(rule.memory for rule in self._rule.parameters.values()):
                raise CodegenError(f"{self._function.name}: only a request can record an edit")
            else:
                body += self._plain_call(blocking)
        return Wrapper(unprefixed(self._function.name), tuple(parameters), tuple(body))

    def _call(self, first: str | None) -> str:
        arguments = [*([first] if first else []), *(part.argument for part in self._parts)]
        return f"{self._rule.through or self._symbol(self._function.name)}({', '.join(arguments)})"

    def _symbol(self, c_name: str) -> str:
        return f"{self._rules.namespace}::{unprefixed(c_name)}"

    def _statement(self, first: str | None, blocking: bool) -> list[str]:
        check = "change.check(" if self._rule.changes_models else "check("
        opening, closing = {ERROR: (check, ");"), "void": ("", ";")}.get(
            self._function.returns, ("const auto result = ", ";")
        )
        lock = [f"  std::lock_guard lock({self._rule.lock});"] if self._rule.lock else []
        if not blocking and not lock:
            return [opening + self._call(first) + closing]
        call = f"  return {self._call(first)};"
        return [f"{opening}without_gil([&] {{", *lock, call, "})" + closing]

    def _key(self) -> str:
        key = self._rule.key
        return variable_of(self._crossings.named(key)) if key else "std::nullopt"

    def _plain_call(self, blocking: bool) -> list[str]:
        lines = ["const auto lease = self.use();"] if self._owner else []
        if self._rule.guard:
            lines.append(f"self.{self._rule.guard}();")
        if change := self._rule.changes_models:
            lines.append(
                f"const auto change = self.change_models(Change::{change}, {self._key()});"
            )
        lines += self._statement("lease" if self._owner else None, blocking)
        values = [value for value, _ in self._results]
        if len(values) > 1:
            lines.append(f"return nb::make_tuple({', '.join(values)});")
        elif values:
            lines.append(f"return {values[0]};")
        return lines

    def _construction(self, owner: Class, blocking: bool) -> list[str]:
        function, parent = self._function, self._rule.parent
        if owner.cpp_class or self._results:
            demand_rule(
                function, "this constructor is not mechanical", "hand_written and signature"
            )
        if parent is None and any(_leases(part) for part in self._parts):
            problem = f"the new {owner.name} may point into a handle that it is given"
            demand_rule(function, problem, 'parent = "<that parameter>", or parent = ""')
        held = f", {variable_of(self._crossings.named(parent))}_lease.pointer" if parent else ""
        lines = [f"{owner.c_name}* created{{}};", *self._statement("&created", blocking)]
        lines.append(f"auto owned = own(created{held});")
        for setter, value in self._rule.then.items():
            symbol = self._symbol(setter)
            lines += [
                f"if ({symbol}.is_available()) {{",
                f"  check({symbol}(created, {value}));",
                "}",
            ]
        return [*lines, f"new (self) {owner.name}(std::move(owned));"]

    def _edit(self, owner: Class, is_setter: bool) -> list[str]:
        function, rule = self._function, self._rule
        if function.returns != ERROR or any(_leases(part) for part in self._parts):
            demand_rule(function, "this edit cannot be replayed", "hand_written and signature")
        # With no rule, an edit is its own topic, and a setter replaces its earlier value.
        topic = rule.records or ("" if rule.undoes else unprefixed(function.name))
        undone = rule.undoes if rule.undoes is not None else [topic] if is_setter else []
        memory = ", std::move(memory)" if any(r.memory for r in rule.parameters.values()) else ""
        if typed := [p.name for p in function.parameters if p.type == "TRITONSERVER_DataType"]:
            memory = f"{memory or ', {}'}, {variable_of(self._crossings.named(typed[0]))}"
        topics = ", ".join(f'"{name}"' for name in undone)
        return [
            f"const auto step = [=]({owner.c_name}* target) {{",
            f"  return {self._call('target')};",
            "};",
            f'self.edit({{"{topic}", {self._key()}, step{memory}}}, {{{topics}}});',
        ]


def _leases(part: Crossing) -> bool:
    return part.argument.endswith(("_lease", "_array.data()"))
