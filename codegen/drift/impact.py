"""What a change means for Python programs, and whom it breaks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ..bind.model import Binding
from ..bind.project import decide
from ..facts.schema import Schema
from ..facts.snapshot import Snapshot
from ..facts.source import Facts
from ..rules.rule_file import SchemaRules, Table, TypeRule, build, rules_name
from . import pythonic
from .change import Change, Party

_PYTHON_NAME = re.compile(r"\w+(\.\w+|\(\))?")
# A changed layout or width reaches whatever passes the type. A missing type has no users left.
_SPREADING = re.compile(r"typedef_|struct_|field_|parameter|return_type|kind_|unsupported")


class Impact:
    """The Python names of each C or protobuf declaration, as the rules have bound them."""

    def __init__(self, bound: Mapping[str, Facts], tables: Mapping[str, Table]) -> None:
        project = decide(bound.values(), tables)
        self._names: dict[str, list[str]] = defaultdict(list)
        self._users: dict[str, set[str]] = defaultdict(set)
        self._enums: dict[str, str] = {}  # By their members' names.
        self.entry_points = {name for api in project.apis for name in api.rules.entry_points}
        for api in project.apis:
            self._add_users(api.snapshot)
            if api.rules.bind:
                self._add_capi(api.binding)
        for function, names in pythonic.callers().items():
            self._names[function] += names
        for facts in bound.values():
            if isinstance(facts, Schema):
                name = rules_name(facts.header)
                self._add_schema(
                    facts, build(SchemaRules, tables[name], name), project.types.exports
                )

    def explain(self, header: str, change: Change) -> Change:
        """The change, with its Python names and those whom it breaks."""
        reached = [change.name]
        if header.endswith(".h") and _SPREADING.match(change.kind):
            reached = self._with_users(change.name.partition(".")[0])
        names = dict.fromkeys(name for each in reached for name in self._names.get(each, ()))
        breaks = self._parties(header, change) if change.severity == "breaking" else ()
        return replace(change, python=tuple(names), breaks=tuple(breaks))

    def _parties(self, header: str, change: Change) -> Iterator[Party]:
        if header.endswith(".proto"):
            if not change.kind.startswith(("field_number", "field_json", "value_", "package_")):
                yield "callers"
            yield "the wire"
            return
        if header == "tritonserver.h":
            yield "callers"
        declaration = self._enums.get(change.name, change.name.partition(".")[0])
        if header != "tritonserver.h" or any(
            not user.startswith("TRITONSERVER_") for user in self._with_users(declaration)
        ):
            yield "backends"

    def _with_users(self, name: str) -> list[str]:
        found = [name]
        for each in found:
            found += sorted(self._users.get(each, set()).difference(found))
        return found

    def _add_users(self, snapshot: Snapshot) -> None:
        types: dict[str, Iterable[str]] = {
            **{each.name: each.types for each in (*snapshot.callbacks, *snapshot.functions)},
            **{each.name: [each.type] for each in snapshot.typedefs},
            **{each.name: [field.type for field in each.fields] for each in snapshot.structs},
        }
        for user, spellings in types.items():
            for name in re.findall(r"TRITON\w+", " ".join(spellings)):
                self._users[name].add(user)
        for enum in snapshot.enums:
            self._enums |= {each.name: enum.name for each in enum.enumerators}

    def _add_capi(self, binding: Binding) -> None:
        for row in binding.rows:
            if _PYTHON_NAME.fullmatch(row.python):
                self._names[row.c_name].append(f"capi.{row.python}")
        for enum in binding.enums.values():
            for member in enum.members:
                self._names[member.c_name].append(f"capi.{enum.name}.{member.name}")
        # Where a class has two constructors, the later is known by the keyword that it adds.
        for owner in binding.classes.values():
            overloads = [each for each in owner.members if each.name == "__init__"]
            rows = [each for each in binding.rows if each.python == f"{owner.name}()"]
            if len(overloads) == len(rows) > 1:
                plain = {each.name for each in overloads[0].keywords}
                for row, overload in zip(rows, overloads, strict=True):
                    if added := [each.name for each in overload.keywords if each.name not in plain]:
                        self._names[row.c_name] = [f"capi.{owner.name}({added[0]}=)"]

    def _add_schema(self, schema: Schema, rules: SchemaRules, exports: list[str]) -> None:
        def python(declared: str) -> str | None:
            name = rules.types.get(declared, TypeRule()).name or declared.replace(".", "")
            return f"config.{name}" if name in exports else None

        for message in schema.messages:
            if name := python(message.name):
                self._names[message.name].append(name)
                for field in message.fields:
                    self._names[f"{message.name}.{field.name}"].append(f'{name}["{field.name}"]')
        for enum in schema.enums:
            if name := python(enum.name):
                self._names[enum.name].append(name)
                for each in enum.enumerators:
                    self._names[each.name].append(f'{name}["{each.name}"]')
