"""How the generated Python API changes: the stubs on disk against those about to be written.

The comparison of C declarations cannot tell this. A rule can rename what C has kept, and an
addition to C can do so too, as when a new enumerator shortens its enum's common prefix.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import CodegenError

_MODULES = {"capi.pyi": "capi", "config_types.py": "config"}


@dataclass(frozen=True)
class Change:
    """A declaration that goes, or one that comes. `text` follows `name` in the stubs."""

    name: str
    text: str
    is_break: bool


def changes(directory: Path, files: Mapping[str, str]) -> list[Change]:
    """What differs from `directory` in `files`, by name. A changed declaration gives two."""
    old: set[tuple[str, str]] = set()
    new: set[tuple[str, str]] = set()
    for name in _MODULES.keys() & files.keys():
        path = directory / name
        try:
            old.update(_module(_MODULES[name], path.read_bytes()) if path.exists() else ())
        except SyntaxError as error:
            raise CodegenError(f"{path} is damaged; run `generate` first: {error}") from error
        new.update(_module(_MODULES[name], files[name].encode()))
    found = [Change(*each, is_break=each in old) for each in old ^ new]
    return sorted(found, key=lambda each: (each.name, not each.is_break, each.text))


def as_text(found: Sequence[Change]) -> str:
    """A summary line, then a line for each change in the manner of a diff."""
    gone = {each.name for each in found if each.is_break}
    added = {each.name for each in found} - gone
    summary = f"{len(gone)} removed or changed, {len(added)} added" if found else "no change"
    lines = [f"  {'-' if each.is_break else '+'} {each.name}{each.text}" for each in found]
    return "\n".join([f"Python API: {summary}", *lines])


def _module(name: str, source: bytes) -> Iterator[tuple[str, str]]:
    return _declarations(name, ast.parse(source).body)


def _declarations(scope: str, body: Sequence[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            bases = ", ".join(map(ast.unparse, node.bases))
            yield f"{scope}.{node.name}", f": class({bases})" if bases else ": class"
            yield from _declarations(f"{scope}.{node.name}", node.body)
        elif isinstance(node, ast.FunctionDef):
            yield from ((f"{scope}.{node.name}", text) for text in _function(node))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if name != "__all__" and not name.endswith("Userp"):
                yield from _assignment(f"{scope}.{name}", node, name)


def _function(node: ast.FunctionDef) -> Iterator[str]:
    marks = {ast.unparse(mark).partition("(")[0].rpartition(".")[2] for mark in node.decorator_list}
    returns = ast.unparse(node.returns) if node.returns else "None"
    if "property" in marks:
        yield f": {returns}"
    elif "setter" in marks:
        yield f" = {ast.unparse(node.args.args[1]).partition(': ')[2]}"
    else:
        yield f"({ast.unparse(node.args).removeprefix('self').removeprefix(', ')}) -> {returns}"
    if "deprecated" in marks:
        yield " is deprecated"


def _assignment(
    path: str, node: ast.Assign | ast.AnnAssign, name: str
) -> Iterator[tuple[str, str]]:
    """A literal's values and a TypedDict's keys stand alone, so that one more is no break."""
    match node.value:
        case ast.Subscript(value=ast.Name(id="Literal"), slice=values):
            for each in values.elts if isinstance(values, ast.Tuple) else [values]:
                yield path, f" has {ast.unparse(each)}"
        case ast.Call(func=ast.Name(id="TypedDict"), args=[_, ast.Dict() as entries]):
            for key, value in zip(entries.keys, entries.values, strict=True):
                yield f"{path}.{key and ast.literal_eval(key)}", f": {ast.unparse(value)}"
        case _:
            yield path, ast.unparse(node).removeprefix(name)
