"""The facts of one C header, and their stored form.

Types are strings in one normal form: typedef spellings kept, no `struct` or `enum` keyword, no
top-level `const`, and stars attached, as in `const char*` and `TRITONSERVER_Server**`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import CodegenError

FORMAT = 1


@dataclass(frozen=True)
class Parameter:
    """A parameter. `former_names` are its names in earlier headers, oldest first."""

    name: str
    type: str
    direction: Literal["in", "out"]
    former_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Function:
    """A function or a callback typedef. `since` is the release that added it, such as r24.02."""

    name: str
    returns: str
    parameters: tuple[Parameter, ...]
    since: str | None = None

    @property
    def types(self) -> tuple[str, ...]:
        """The return type, then each parameter's type: all that a compiled caller depends on."""
        return (self.returns, *(parameter.type for parameter in self.parameters))


@dataclass(frozen=True)
class Enumerator:
    """One named value of an enum."""

    name: str
    value: int


@dataclass(frozen=True)
class Enum:
    """An enum, named by its typedef."""

    name: str
    enumerators: tuple[Enumerator, ...]


@dataclass(frozen=True)
class Snapshot:
    """Every declaration of a header, in header order and under its full C name."""

    header: str
    prefix: str
    api_version: tuple[int, int]
    handles: tuple[str, ...]
    enums: tuple[Enum, ...]
    callbacks: tuple[Function, ...]
    functions: tuple[Function, ...]


@dataclass(frozen=True)
class Unsupported:
    """A declaration that a snapshot cannot hold. `place` is its file name and line."""

    name: str
    reason: str
    place: str


@dataclass(frozen=True)
class Header:
    """A parsed header: its snapshot, and whatever did not fit in it."""

    snapshot: Snapshot
    unsupported: tuple[Unsupported, ...] = ()


def load(path: str | Path) -> Snapshot:
    """Read a snapshot file."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise CodegenError(
                f"{path}: snapshot format {document['format']!r} is not supported"
                f" (this version reads format {FORMAT})"
            )
        major, minor = document["api_version"]
        return Snapshot(
            header=document["header"],
            prefix=document["prefix"],
            api_version=(major, minor),
            handles=tuple(document["handles"]),
            enums=tuple(map(_load_enum, document["enums"])),
            callbacks=tuple(map(_load_function, document["callbacks"])),
            functions=tuple(map(_load_function, document["functions"])),
        )
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise CodegenError(f"{path}: not a snapshot: the key {error} is missing") from error
    except (TypeError, ValueError) as error:
        raise CodegenError(f"{path}: not a snapshot: {error}") from error


def dumps(snapshot: Snapshot) -> str:
    """Write a snapshot as JSON with one line per handle, enumerator and parameter."""
    document = {
        "format": FORMAT,
        "header": snapshot.header,
        "prefix": snapshot.prefix,
        "api_version": snapshot.api_version,
        "handles": list(snapshot.handles),
        "enums": [
            {"name": enum.name, "enumerators": [vars(each) for each in enum.enumerators]}
            for enum in snapshot.enums
        ],
        "callbacks": [_dump_function(callback) for callback in snapshot.callbacks],
        "functions": [_dump_function(function) for function in snapshot.functions],
    }
    return _lay_out(document, "") + "\n"


def _load_enum(entry: dict[str, Any]) -> Enum:
    return Enum(entry["name"], tuple(Enumerator(**each) for each in entry["enumerators"]))


def _load_function(entry: dict[str, Any]) -> Function:
    parameters = tuple(
        Parameter(
            each["name"], each["type"], each["direction"], tuple(each.get("former_names", ()))
        )
        for each in entry["parameters"]
    )
    return Function(entry["name"], entry["returns"], parameters, entry.get("since"))


def _dump_function(function: Function) -> dict[str, object]:
    return {
        "name": function.name,
        **({"since": function.since} if function.since else {}),
        "returns": function.returns,
        "parameters": [
            {key: value for key, value in vars(parameter).items() if value}
            for parameter in function.parameters
        ],
    }


def _lay_out(value: object, indent: str) -> str:
    """Spread lists, and the objects that hold one, over lines; keep the rest on one line."""
    inner = indent + "  "

    def block(opening: str, items: Iterable[str], closing: str) -> str:
        body = ",\n".join(inner + item for item in items)
        return f"{opening}\n{body}\n{indent}{closing}"

    if isinstance(value, list) and value:
        return block("[", (_lay_out(item, inner) for item in value), "]")
    if isinstance(value, dict) and any(isinstance(item, list) for item in value.values()):
        members = (f"{json.dumps(key)}: {_lay_out(item, inner)}" for key, item in value.items())
        return block("{", members, "}")
    return json.dumps(value)
