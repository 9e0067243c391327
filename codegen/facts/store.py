"""The stored form of facts: one JSON file for each header and each .proto file.

An object has the fields of its dataclass, less those that have their default. So a new kind of
fact needs no new format.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from ..errors import CodegenError
from .schema import Field, Message, Method, Schema, Service
from .snapshot import (
    Constant,
    Enum,
    Enumerator,
    Function,
    Opaque,
    Parameter,
    Snapshot,
    Struct,
    StructField,
    Typedef,
    Unread,
)
from .source import Facts
from .variant import Variant

FORMAT = 1

# The class of the objects in each list.
_ITEMS: dict[tuple[type, str], type] = {
    (Snapshot, "enums"): Enum,
    (Snapshot, "callbacks"): Function,
    (Snapshot, "functions"): Function,
    (Snapshot, "constants"): Constant,
    (Snapshot, "typedefs"): Typedef,
    (Snapshot, "structs"): Struct,
    (Snapshot, "opaque"): Opaque,
    (Snapshot, "unread"): Unread,
    (Snapshot, "conditionals"): Variant,
    (Snapshot, "releases"): Variant,
    (Enum, "enumerators"): Enumerator,
    (Function, "parameters"): Parameter,
    (Struct, "fields"): StructField,
    (Schema, "enums"): Enum,
    (Schema, "messages"): Message,
    (Schema, "services"): Service,
    (Schema, "unread"): Unread,
    (Schema, "releases"): Variant,
    (Message, "fields"): Field,
    (Service, "methods"): Method,
}
_ON_ONE_LINE = ("api_version", "former_names", "imports", "labels", "words")


def load(path: str | Path) -> Facts:
    """Read a snapshot file."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise CodegenError(
                f"{path}: snapshot format {document['format']!r} is not supported"
                f" (this version reads format {FORMAT})"
            )
        return _load_facts(document)
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise CodegenError(f"{path}: not a snapshot: the key {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise CodegenError(f"{path}: not a snapshot: {error}") from error


def load_all(directory: Path) -> dict[str, Facts]:
    """Read every snapshot in a directory, by the name of its source."""
    found = [load(path) for path in sorted(directory.glob("[!.]*.json"))]
    if not found:
        raise CodegenError(f"{directory}: no snapshots found")
    return {each.header: each for each in found}


def dumps(facts: Facts) -> str:
    """Write a snapshot as JSON with one line per handle, enumerator, parameter and field."""
    return _lay_out({"format": FORMAT, **_dump(facts)}, "") + "\n"


def _load_facts(document: dict[str, Any]) -> Facts:
    stated = {key: value for key, value in document.items() if key != "format"}
    if "package" not in stated:
        _major, _minor = stated["api_version"]
    facts: Facts = _load(Schema if "package" in stated else Snapshot, stated)
    return facts


def _load(kind: type, entry: dict[str, Any]) -> Any:
    def member(key: str, value: Any) -> Any:
        if (kind, key) in _ITEMS:
            return tuple(_load(_ITEMS[kind, key], each) for each in value)
        if kind is Variant and key == "changed":
            return _load_facts(value)
        return tuple(value) if isinstance(value, list) else value

    build: Callable[..., Any] = kind
    return build(**{key: member(key, value) for key, value in entry.items()})


def _dump(fact: Any) -> dict[str, object]:
    def member(key: str, value: object) -> object:
        if isinstance(value, tuple) and key not in _ON_ONE_LINE:
            return [member("", each) for each in value]
        return _dump(value) if is_dataclass(value) else value

    stated = [each.name for each in fields(fact) if getattr(fact, each.name) != each.default]
    if isinstance(fact, Function):
        stated.sort(key=lambda key: key in ("returns", "parameters"))
    return {key: member(key, getattr(fact, key)) for key in stated}


def _lay_out(value: object, indent: str) -> str:
    """Spread lists, and the objects that hold one, over lines; keep the rest on one line."""
    inner = indent + "  "

    def block(opening: str, items: Iterable[str], closing: str) -> str:
        body = ",\n".join(inner + item for item in items)
        return f"{opening}\n{body}\n{indent}{closing}"

    if isinstance(value, list) and value:
        return block("[", (_lay_out(item, inner) for item in value), "]")
    if isinstance(value, dict) and any(isinstance(item, list | dict) for item in value.values()):
        members = (f"{json.dumps(key)}: {_lay_out(item, inner)}" for key, item in value.items())
        return block("{", members, "}")
    return json.dumps(value)
