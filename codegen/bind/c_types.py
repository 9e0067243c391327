"""The types that a header's declarations are made of, and which declaration needs which."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import TypeVar

from ..facts.snapshot import Function, Snapshot, Struct, Typedef
from ..facts.variant import KINDS, name_of

_Typed = TypeVar("_Typed", bound=Function | Struct | Typedef)

_INTEGER = re.compile(
    r"u?int(8|16|32|64|ptr|max)_t|s?size_t|ptrdiff_t|(un)?signed char"
    r"|(unsigned )?(short|int|long|long long)"
)


def is_integer(c_type: str) -> bool:
    """Plain `char` is text, and not one."""
    return bool(_INTEGER.fullmatch(c_type))


def pointee(c_type: str) -> str:
    """What a pointer points at, without its own `const`: `const char*` for `const char* const*`."""
    target = c_type.removesuffix("*").removesuffix(" const")
    return target if target.endswith("*") else target.removeprefix("const ")


def points_at_const(c_type: str) -> bool:
    """Whether a function cannot write through this pointer."""
    return c_type.endswith("*") and pointee(c_type) != c_type.removesuffix("*")


def names_used(declaration: Function | Struct | Typedef) -> list[str]:
    """The words of its types."""
    return re.findall(r"\w+", " ".join(_types(declaration)))


def _types(declaration: Function | Struct | Typedef) -> Sequence[str]:
    if isinstance(declaration, Struct):
        return [field.type for field in declaration.fields]
    return declaration.types if isinstance(declaration, Function) else [declaration.type]


def in_order(declarations: Sequence[_Typed]) -> list[_Typed]:
    """Each after those that it names."""
    by_name = {each.name: each for each in declarations}
    needs = {it.name: [n for n in names_used(it) if n in by_name] for it in declarations}
    return [by_name[name] for name in TopologicalSorter(needs).static_order()]


def dependents(snapshot: Snapshot, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each other declaration that uses one of `names`, with the first that it uses."""
    typed: tuple[Function | Struct | Typedef, ...]
    typed = *snapshot.typedefs, *snapshot.structs, *snapshot.callbacks, *snapshot.functions
    for each in typed:
        used = next((name for name in names_used(each) if name in names), None)
        if used and each.name not in names:
            yield each.name, used


def without(snapshot: Snapshot, names: Collection[str]) -> Snapshot:
    """The header as if it did not declare these."""
    lists = {kind: listed for kind, listed in vars(snapshot).items() if kind in KINDS}
    kept = {kind: tuple(it for it in lists[kind] if name_of(it) not in names) for kind in lists}
    return replace(snapshot, **kept)  # type: ignore[arg-type]


def without_typedefs(snapshot: Snapshot) -> Snapshot:
    """The header with each use of a typedef spelled out. The typedefs themselves stay."""
    targets = {each.name: each.type for each in snapshot.typedefs}

    def spell(c_type: str) -> str:
        name = re.split(r"\*| const", c_type.removeprefix("const "))[0]
        if name not in targets:
            return c_type
        before, _, after = c_type.partition(name)
        target = spell(targets[name])
        # `const Pointer*` makes the pointer constant, and not what it points at.
        return f"{target} const{after}" if before and "*" in target else before + target + after

    def function(old: Function) -> Function:
        parameters = tuple(replace(each, type=spell(each.type)) for each in old.parameters)
        return replace(old, returns=spell(old.returns), parameters=parameters)

    def struct(old: Struct) -> Struct:
        return replace(old, fields=tuple(replace(it, type=spell(it.type)) for it in old.fields))

    return replace(
        snapshot,
        typedefs=tuple(replace(each, type=spell(each.type)) for each in snapshot.typedefs),
        structs=tuple(map(struct, snapshot.structs)),
        callbacks=tuple(map(function, snapshot.callbacks)),
        functions=tuple(map(function, snapshot.functions)),
    )


def structs_in_order(snapshot: Snapshot) -> list[Struct]:
    """With their typedefs spelled out, and each after those that it holds by value."""
    structs = {each.name: each for each in without_typedefs(snapshot).structs}
    needs = {n: [f.type for f in it.fields if f.type in structs] for n, it in structs.items()}
    return [structs[name] for name in TopologicalSorter(needs).static_order()]
