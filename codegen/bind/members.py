"""Where each C function goes in Python, and under which name."""

from __future__ import annotations

import ast
from dataclasses import replace

from ..errors import CodegenError
from ..facts.snapshot import Function, Snapshot
from ..rules.rule_file import FunctionRule, Rules
from .crossing import constructs, returns_new
from .docs import Docstring
from .model import Binding, Class, Fate, Keyword, Member, Row
from .naming import member_name, unprefixed
from .parameters import ERROR
from .problems import RuleNeededError, collecting, demand, demand_decision, stale
from .wrappers import WrapperWriter

_ON_EVERY_HANDLE = ("close", "closed")


class Members:
    """Adds the functions of a header to a binding that already has its types."""

    def __init__(self, snapshot: Snapshot, rules: Rules, binding: Binding) -> None:
        self._snapshot = snapshot
        self._rules = rules
        self._binding = binding
        self._by_name = {function.name: function for function in snapshot.functions}
        self._setters = {
            getter.name: setter
            for getter in snapshot.functions
            if (setter := self._setter_of(getter))
        }

    def add_all(self) -> None:
        """Bind every function, and note the problems of those that need a rule."""
        for function in self._snapshot.functions:
            with collecting(self._binding.problems):
                python, rule = self._place(function), self._rule(function)
                fate: Fate = "hand-written" if rule.hand_written or rule.reached_by else "generated"
                row = Row("function", function.name, python, fate, function.since, rule.reason)
                self._binding.rows.append(row)
        for owner in self._binding.classes.values():
            for name, rule in self._rules.handles[owner.c_name].extras.items():
                doc = Docstring(name, rule, self._rules, self._binding)
                owner.members.append(_hand_written(name, rule, doc, owner, blocking=False))

    def _place(self, function: Function) -> str:
        """Bind a function, and say how Python reaches it."""
        rule = self._rule(function)
        if (rule.hand_written or rule.reached_by) and rule.parameters:
            text = f"{function.name} is hand-written; remove its parameters rule"
            raise RuleNeededError(stale(text, "functions", function.name, "parameters"))
        if rule.reached_by:
            return rule.reached_by
        for owner in self._binding.classes.values():
            if owner.deleter == function.name:
                return f"{owner.name}.close"
        for getter, setter in self._setters.items():
            if setter is function:
                return self._path(self._by_name[getter])
        self._add(function)
        return self._path(function)

    def _rule(self, function: Function) -> FunctionRule:
        return self._rules.functions.get(function.name, FunctionRule())

    def _owner(self, function: Function) -> Class | None:
        classes = self._binding.classes
        is_maker = returns_new(function) or self._rule(function).hand_written
        if function.returns.removesuffix("*") in classes and is_maker:
            return classes[function.returns.removesuffix("*")]
        if not function.parameters:
            return None
        first = function.parameters[0].type.removeprefix("const ")
        return classes.get(first.rstrip("*") if constructs(function) else first.removesuffix("*"))

    def _name(self, function: Function) -> str:
        owner, name = self._owner(function), unprefixed(function.name)
        if ruled := self._rule(function).name:
            return ruled
        if owner and constructs(function):
            return "__init__"
        if owner:
            name = name.removeprefix(f"Get{owner.name}").removeprefix(owner.name) or name
        return member_name(name)

    def _path(self, function: Function) -> str:
        owner, name = self._owner(function), self._name(function)
        if owner is None:
            return name
        return f"{owner.name}()" if name == "__init__" else f"{owner.name}.{name}"

    def _setter_of(self, getter: Function) -> Function | None:
        owner, rule = self._owner(getter), self._rule(getter)
        if not owner or rule.property is False or len(getter.parameters) != 2:
            return None
        setter = self._by_name.get(f"{owner.c_name}Set{getter.name.removeprefix(owner.c_name)}")
        this, value = (parameter.type for parameter in getter.parameters)
        if setter is None or setter.types != (ERROR, this, value.removesuffix("*")):
            return None
        # Half a pair that came later must not turn a released method into a property.
        is_pair = rule.property or setter.since == getter.since
        return setter if is_pair and getter.parameters[1].direction == "out" else None

    def _add(self, function: Function) -> None:
        owner, name = self._owner(function), self._name(function)
        member = self._member(function, name)
        if setter := self._setters.get(function.name):
            member = replace(member, is_property=True, setter=self._member(setter, name))
        if member.is_property and (member.keywords or member.returns == "None" or not owner):
            raise CodegenError(f"{function.name}: only a plain getter can be a property")
        taken = (
            [*_ON_EVERY_HANDLE, *self._rules.handles[owner.c_name].extras]
            + [other.name for other in owner.members]
            if owner
            else self._binding.top_level_names()
        )
        if name in taken and name != "__init__":
            clash = self._binding.describe_clash(self._path(function))
            # A name that was released has to stay, so the newer of the two gives way.
            python, newer = self._path(function), function
            for row in self._binding.rows:
                if row.python == python and (row.since or "~") > (function.since or "~"):
                    newer = self._by_name.get(row.c_name, function)
            demand("functions", newer.name, clash, {"name": f"{name}_"}, is_safe=True)
        (owner.members if owner else self._binding.functions).append(member)

    def _member(self, function: Function, name: str) -> Member:
        owner, rule = self._owner(function), self._rule(function)
        blocking = bool(owner and owner.blocking) if rule.blocking is None else rule.blocking
        blocking = blocking and not rule.copy
        is_setter = function in self._setters.values()
        doc = Docstring(function.name, rule, self._rules, self._binding)
        doc.of_function(function, owner, self._setters.get(function.name))
        if rule.hand_written:
            return _hand_written(name, rule, doc, owner, blocking=blocking)
        if owner and function.name not in self._rules.functions and _may_delete(function):
            text = f"it may delete its {owner.name}; give it only a summary if it does not"
            demand_decision(function.name, text)
        writer = WrapperWriter(function, owner, self._rules, self._binding)
        if writer.closure and not writer.closure.is_held and rule.blocking is None:
            blocking = True  # It may wait for a thread that is calling back.
        wrapper = writer.write(blocking=blocking, is_setter=is_setter)
        self._binding.wrappers.append(wrapper)
        if not is_setter:  # A property has the getter's docstring.
            doc.of_wrapper(writer, is_property=rule.property or function.name in self._setters)
        return Member(
            name,
            f"wrappers::{wrapper.name}",
            writer.keywords,
            writer.returns,
            () if is_setter else doc.lines(blocking=blocking),
            is_method=owner is not None,
            is_property=bool(rule.property),
            deprecated=doc.deprecated,
        )


def _may_delete(function: Function) -> bool:
    endings = ("Delete", "Destroy", "Free", "Release")
    return len(function.parameters) == 1 and function.name.endswith(endings)


def _hand_written(
    name: str, rule: FunctionRule, doc: Docstring, owner: Class | None, *, blocking: bool
) -> Member:
    try:
        (definition,) = ast.parse(f"def f{rule.signature}: ...").body
    except (SyntaxError, ValueError):
        definition = None
    if not (rule.hand_written and isinstance(definition, ast.FunctionDef) and definition.returns):
        raise CodegenError(
            f"the rule for {rule.hand_written or name} needs hand_written and a signature such "
            'as "(name: str) -> None"'
        )
    given = definition.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    keywords = tuple(
        Keyword(
            argument.arg,
            ast.unparse(argument.annotation) if argument.annotation else "object",
            ast.unparse(default) if default else None,
            keyword_only=argument in given.kwonlyargs,
        )
        for argument, default in zip(given.args + given.kwonlyargs, defaults, strict=True)
    )
    doc.of_keywords(keywords, {})
    returns, lines = ast.unparse(definition.returns), doc.lines(blocking=blocking)
    target, is_property = f"&{rule.hand_written}", bool(rule.property)
    return Member(
        name, target, keywords, returns, lines, bool(owner), is_property, deprecated=doc.deprecated
    )
