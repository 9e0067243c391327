"""The C++ body of one generated wrapper."""

from __future__ import annotations

from dataclasses import replace

from ..errors import CodegenError
from ..facts.snapshot import Function, Parameter
from ..rules.rule_file import FunctionRule, ParameterRule, Rules
from .arrays import RETURN
from .c_types import is_integer, pointee
from .closures import Closure
from .crossing import Crossings, constructs, returns_new
from .model import Binding, Class, Keyword, Value, Wrapper
from .naming import keyword_of, unprefixed, variable_of
from .parameters import COUNT_NAME, ERROR
from .problems import demand, demand_cpp


class WrapperWriter:
    """Writes the wrapper of a function, which is a member of `owner` if there is one."""

    def __init__(
        self, function: Function, owner: Class | None, rules: Rules, binding: Binding
    ) -> None:
        self._function = function
        self._owner = owner
        self._rules = rules
        self._rule = rules.functions.get(function.name, FunctionRule())
        self._crossings = Crossings(function, rules, binding, self._rule.parameters, self._rule.key)
        self.closure = Closure(function, owner, rules, binding)
        parameters = function.parameters[1 if owner and not returns_new(function) else 0 :]
        self._by_parameter = self._crossings.of(parameters, self.closure.crossings())
        self.parts = list(self._by_parameter.values())
        self.results: dict[str, Value] = {}
        is_length = any(each.length == RETURN for each in self._rule.parameters.values())
        is_handle = owner and returns_new(function)
        if function.returns == "const char*" and any(map(_may_be_size, function.parameters)):
            demand_cpp(function.name, "the text that it returns may have a length and no NUL")
        if function.returns not in (ERROR, "void") and not is_length and not is_handle:
            self.results["result"] = self._crossings.to_python(
                "result", function.returns, ParameterRule()
            ) or demand_cpp(
                function.name, f"it returns {function.returns}, which is not mechanical"
            )
        self.results |= {keyword_of(p): c.result for p, c in self._by_parameter.items() if c.result}

    @property
    def keywords(self) -> tuple[Keyword, ...]:
        """The Python parameters. Only trailing ones keep their default."""
        keywords = [part.keyword for part in self.parts if part.keyword]
        last_required = max((i for i, k in enumerate(keywords) if k.default is None), default=-1)
        return tuple(
            replace(keyword, default=None) if i < last_required else keyword
            for i, keyword in enumerate(keywords)
        )

    @property
    def returns(self) -> str:
        """The Python return annotation."""
        annotations = [value.annotation for value in self.results.values()]
        if len(annotations) > 1:
            return f"tuple[{', '.join(annotations)}]"
        return annotations[0] if annotations else "None"

    @property
    def is_edit(self) -> bool:
        """Whether the call is recorded, to be replayed for each submit."""
        owner = self._owner
        records = owner and self._rules.handles[owner.c_name].records_edits
        return bool(records and not self.results and not constructs(self._function))

    def write(self, *, blocking: bool, is_setter: bool) -> Wrapper:
        """The finished wrapper."""
        owner, name = self._owner, unprefixed(self._function.name)
        parameters = [part.declaration for part in self.parts if part.declaration]
        if owner:
            parameters.insert(0, f"{owner.name}{'*' if constructs(self._function) else '&'} self")
        if self._rule.copy:
            return Wrapper(name, tuple(parameters), tuple(self._read_copy(self._rule.copy)))
        buffers_last = sorted(self.parts, key=lambda part: part.kind == "buffer")
        body = [line for part in buffers_last for line in part.before]
        body += [f"{self._rule.precondition};"] if self._rule.precondition else []
        body += self.closure.before()
        if owner and constructs(self._function):
            body += self._construction(owner, blocking)
        elif owner and self.is_edit:
            body += self._edit(owner, is_setter)
        elif self._rule.records or self._holds_memory():
            raise CodegenError(f"{self._function.name}: only a request can record an edit")
        else:
            body += self._plain_call(blocking)
        return Wrapper(name, tuple(parameters), tuple(body))

    def _holds_memory(self) -> bool:
        return any(part.kind == "memory" for part in self.parts)

    def _call(self, first: str | None) -> str:
        arguments = [*([first] if first else []), *(part.argument for part in self.parts)]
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
            return [opening + self._call(first) + closing, *self.closure.after()]
        call = f"  return {self._call(first)};"
        return [f"{opening}without_gil([&] {{", *lock, call, "})" + closing, *self.closure.after()]

    def _variable(self, name: str) -> str:
        return variable_of(self._crossings.named(name))

    def _key(self) -> str:
        return self._variable(self._rule.key) if self._rule.key else "std::nullopt"

    def _return(self) -> list[str]:
        values = [value.expression for value in self.results.values()]
        if len(values) > 1:
            return [f"return nb::make_tuple({', '.join(values)});"]
        return [f"return {value};" for value in values]

    def _plain_call(self, blocking: bool) -> list[str]:
        lines = ["const auto lease = self.use();"] if self._owner else []
        if self._rule.guard:
            lines.append(f"self.{self._rule.guard}();")
        if change := self._rule.changes_models:
            lines.append(
                f"const auto change = self.change_models(Change::{change}, {self._key()});"
            )
        return [
            *lines,
            *self._statement("lease" if self._owner else None, blocking),
            *(line for part in self.parts for line in part.after),
            *self._return(),
        ]

    def _read_copy(self, members: list[str]) -> list[str]:
        """A getter that answers from the handle's copy of the C object."""
        outputs = [variable_of(p) for p, part in self._by_parameter.items() if part.result]
        if not self._owner or self.keywords or len(members) != max(len(outputs), 1):
            raise CodegenError(f"{self._function.name}: copy needs a member for each result")
        if not outputs:
            return [f"if (const auto& failure = self.data().{members[0]}) throw *failure;"]
        pairs = zip(outputs, members, strict=True)
        return [*(f"const auto {name} = self.data().{at};" for name, at in pairs), *self._return()]

    def _construction(self, owner: Class, blocking: bool) -> list[str]:
        name, parent = self._function.name, self._rule.parent
        if (owner.cpp_class and not self.closure.is_held) or self.results:
            demand_cpp(name, "this constructor is not mechanical")
        lent = [each for each, part in self._by_parameter.items() if part.is_lent]
        if parent is None and lent:
            text = f'the new {owner.name} may point into {lent[0].name}; parent = "" if it does not'
            is_safe = len(lent) == 1 and self._by_parameter[lent[0]].kind != "handles"
            demand("functions", name, text, {"parent": lent[0].name}, is_safe=is_safe)
        if returns_new(self._function):
            lines = [*self._statement(None, blocking), "auto* const created = result;"]
            lines.append(f'if (!created) refuse("{name} returned no {owner.name}");')
        else:
            lines = [f"{owner.c_name}* created{{}};", *self._statement("&created", blocking)]
        lines.append(f"auto owned = own(created{self._held(parent) if parent else ''});")
        for setter, value in self._rule.then.items():
            symbol = self._symbol(setter)
            lines += [
                f"if ({symbol}.is_available()) {{",
                f"  check({symbol}(created, {value}));",
                "}",
            ]
        if self._rule.shared_by:
            key = f"std::tuple({', '.join(map(self._variable, self._rule.shared_by))})"
            making = [f"  {line}" for line in (*lines, "return owned;")]
            lines = [f"auto owned = shared_among_equals({key}, [&] {{", *making, "});"]
        closure = ", std::move(closure)" if self.closure.is_held else ""
        return [*lines, f"new (self) {owner.name}(std::move(owned){closure});"]

    def _held(self, parent: str) -> str:
        """The argument that makes a new object keep `parent` alive."""
        part = self._by_parameter.get(self._crossings.named(parent))
        owner = {"lease": "lease.pointer", "bytes": "bytes.owner"}.get(part.kind if part else "")
        if owner is None:
            demand_cpp(self._function.name, f"only one handle or bytes can be held, not {parent}")
        return f", {self._variable(parent)}_{owner}"

    def _edit(self, owner: Class, is_setter: bool) -> list[str]:
        function, rule = self._function, self._rule
        is_fleeting = any(p.is_lent for p in self.parts) or not self.closure.is_kept_for_good
        if function.returns != ERROR or is_fleeting:
            demand_cpp(function.name, "this edit cannot be replayed")
        # With no rule, an edit is its own topic, and a setter replaces its earlier value.
        topic = rule.records or ("" if rule.undoes else unprefixed(function.name))
        undone = rule.undoes if rule.undoes is not None else [topic] if is_setter else []
        memory = ", std::move(memory)" if self._holds_memory() else ""
        if typed := [p.name for p in function.parameters if p.type == "TRITONSERVER_DataType"]:
            memory = f"{memory or ', {}'}, {self._variable(typed[0])}"
        topics = ", ".join(f'"{name}"' for name in undone)
        return [
            f"const auto step = [=]({owner.c_name}* target) {{",
            f"  return {self._call('target')};",
            "};",
            f'self.edit({{"{topic}", {self._key()}, step{memory}}}, {{{topics}}});',
            *self.closure.after(),
        ]


def _may_be_size(parameter: Parameter) -> bool:
    is_integer_result = parameter.direction == "out" and is_integer(pointee(parameter.type))
    return is_integer_result and bool(COUNT_NAME.search(parameter.name))
