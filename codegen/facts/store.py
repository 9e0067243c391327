"""The stored form of facts: one JSON file for each header and each .proto file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import CodegenError
from .schema import Field, Message, Method, Schema, Service
from .snapshot import Enum, Enumerator, Function, Parameter, Snapshot
from .source import Facts

FORMAT = 1


def load(path: str | Path) -> Facts:
    """Read a snapshot file."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise CodegenError(
                f"{path}: snapshot format {document['format']!r} is not supported"
                f" (this version reads format {FORMAT})"
            )
        return _load_schema(document) if "messages" in document else _load_header(document)
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise CodegenError(f"{path}: not a snapshot: the key {error} is missing") from error
    except (TypeError, ValueError) as error:
        raise CodegenError(f"{path}: not a snapshot: {error}") from error


def load_all(directory: Path) -> dict[str, Facts]:
    """Read every snapshot in a directory, by the name of its source."""
    found = [load(path) for path in sorted(directory.glob("[!.]*.json"))]
    if not found:
        raise CodegenError(f"{directory}: no snapshots found")
    return {each.header: each for each in found}


def dumps(facts: Facts) -> str:
    """Write a snapshot as JSON with one line per handle, enumerator, parameter and field."""
    body = _dump_schema(facts) if isinstance(facts, Schema) else _dump_header(facts)
    return _lay_out({"format": FORMAT, "header": facts.header, **body}, "") + "\n"


def _load_header(document: dict[str, Any]) -> Snapshot:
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


def _dump_header(snapshot: Snapshot) -> dict[str, object]:
    return {
        "prefix": snapshot.prefix,
        "api_version": snapshot.api_version,
        "handles": list(snapshot.handles),
        "enums": [_dump_enum(enum) for enum in snapshot.enums],
        "callbacks": [_dump_function(callback) for callback in snapshot.callbacks],
        "functions": [_dump_function(function) for function in snapshot.functions],
    }


def _load_schema(document: dict[str, Any]) -> Schema:
    return Schema(
        header=document["header"],
        package=document["package"],
        imports=tuple(document["imports"]),
        enums=tuple(map(_load_enum, document["enums"])),
        messages=tuple(
            Message(each["name"], tuple(Field(**field) for field in each["fields"]))
            for each in document["messages"]
        ),
        services=tuple(
            Service(each["name"], tuple(Method(**method) for method in each["methods"]))
            for each in document["services"]
        ),
    )


def _dump_schema(schema: Schema) -> dict[str, object]:
    return {
        "package": schema.package,
        "imports": schema.imports,
        "enums": [_dump_enum(enum) for enum in schema.enums],
        "messages": [
            {"name": each.name, "fields": [_stated(field) for field in each.fields]}
            for each in schema.messages
        ],
        "services": [
            {"name": each.name, "methods": [_stated(method) for method in each.methods]}
            for each in schema.services
        ],
    }


def _stated(fact: object) -> dict[str, object]:
    return {key: value for key, value in vars(fact).items() if value}


def _dump_enum(enum: Enum) -> dict[str, object]:
    return {"name": enum.name, "enumerators": [vars(each) for each in enum.enumerators]}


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
        "parameters": [_stated(parameter) for parameter in function.parameters],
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
