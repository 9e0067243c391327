"""A model's configuration as a dict, as JSON and as the text of a `config.pbtxt`.

Triton is the judge of a configuration. A field that the snapshot lacks is passed on, since a newer
core may know it, and text that we cannot parse is left for Triton to refuse.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from .. import capi
from .._arguments import to_json
from . import _snapshots
from ._protos import message_class
from ._snapshots import Field
from ._text import read_config

_ROOT = "ModelConfig"
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ENUMERATOR = re.compile(r"[A-Z][A-Z0-9_]*")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MUST_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\]')
# The first release whose core can be loaded. Every core knows the fields up to it.
_OLDEST_RELEASE = "r23.10"


def as_dict(config: Mapping[str, object] | str) -> dict[str, Any]:
    """A copy of a dict or JSON, with plain values, fields under their snake_case names, no None."""
    try:
        plain = json.loads((config if isinstance(config, str) else to_json(config)).encode())
    except ValueError as error:
        raise capi.InvalidArgumentError(f"the config is not valid JSON: {error}") from None
    return _message(plain, _ROOT, "config")


def to_pbtxt(config: Mapping[str, object] | str) -> str:
    """The text of a `config.pbtxt`. No name or value in `config` can become syntax."""
    return "".join(f"{line}\n" for line in _lines(_without_empty_agents(as_dict(config)), _ROOT))


def from_pbtxt(path: Path) -> dict[str, Any]:
    """The fields of a `config.pbtxt` that the snapshot knows."""
    return parse_pbtxt(read_config(path), path)


def parse_pbtxt(text: str, path: Path, *, is_strict: bool = False) -> dict[str, Any]:
    """The same for its text. `is_strict` refuses the fields that would be left out."""
    message = message_class(_ROOT, None)()
    try:
        text_format.Parse(text, message, allow_unknown_field=not is_strict)
    except text_format.ParseError as error:
        raise capi.InvalidArgumentError(f"{path}: {_in_words(error)}") from None
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def to_load_json(config: Mapping[str, object] | str) -> str:
    """The JSON of a load's `config` parameter. Triton reads and judges it."""
    text = config if isinstance(config, str) else to_json(config)
    try:
        settings = json.loads(text)
    except ValueError as error:
        raise capi.InvalidArgumentError(f"the config is not valid JSON: {error}") from None
    is_safe = not isinstance(settings, dict) or _without_empty_agents(settings) == settings
    return text if is_safe else to_json(_without_empty_agents(settings))


def syntax_error(path: str) -> str | None:
    """Where and why Triton could not parse a `config.pbtxt`, if that can be found."""
    try:
        text = read_config(Path(path))
    except (OSError, capi.InvalidArgumentError):
        return None
    if found := _complaint(text, None):
        return found
    # It is right for the newest core, so this one lacks a field. The latest to come is surely one.
    dates = {field.get("since", "") for each in _messages().values() for field in each.values()}
    for release in sorted((each for each in dates if each > _OLDEST_RELEASE), reverse=True):
        if found := _complaint(text, release):
            return f"{found} It was added in {release}; this Triton library may be older."
    return None


def _without_empty_agents(settings: dict[str, Any]) -> dict[str, Any]:
    """The core takes the last of a model's repository agents, and crashes if there is none."""
    return {
        name: value
        for name, value in settings.items()
        if _field(_ROOT, name)["name"] != "model_repository_agents"
        or not isinstance(value, dict)
        or value.get("agents")
    }


def _complaint(text: str, before: str | None) -> str | None:
    try:
        text_format.Parse(text, message_class(_ROOT, before)())
    except text_format.ParseError as error:
        return _in_words(error)
    return None


def _in_words(error: Any) -> str:
    # Some messages quote the whole line, which says no more than its number does.
    cause = re.sub(r"^[\d:]+ : ('.*': )?", "", str(error))
    return f"line {error.GetLine()}, column {error.GetColumn()}: {cause}"


@functools.cache
def _messages() -> dict[str, dict[str, Field]]:
    """The fields of each message, under both of the names that JSON allows."""
    return {
        message["name"]: {
            spelling: field
            for field in message["fields"]
            for spelling in (field["name"], re.sub("_(.)", lambda m: m[1].upper(), field["name"]))
        }
        for message in _snapshots.load("model_config")["messages"]
    }


def _field(message: str, name: str) -> Field:
    """A field of a message. One that the snapshot lacks has the type ""."""
    return _messages().get(message, {}).get(name) or Field(name=name, number=0, type="")


def _is_message(kind: str, value: object) -> bool:
    return kind in _messages() if kind else isinstance(value, dict)


def _message(given: object, kind: str, place: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for spelling, value in _expect(given, dict, "a dict", place).items():
        field = _field(kind, spelling)
        name, inner = field["name"], f"{place}[{spelling!r}]"
        if not _IDENTIFIER.fullmatch(name):
            raise capi.InvalidArgumentError(f"{place} cannot have a field named {name!r}")
        if name in result:
            raise capi.InvalidArgumentError(f"{place} gives {name!r} twice")
        if value is None:
            continue
        if "key" in field:
            items = _expect(value, dict, "a dict", inner).items()
            result[name] = {
                _value(key, field["key"], f"a key of {inner}"): (
                    _value(item, field["type"], f"{inner}[{key!r}]")
                )
                for key, item in items
            }
        elif "repeated" in field or (not field["type"] and isinstance(value, list)):
            items = enumerate(_expect(value, list, "a list", inner))
            result[name] = [_value(item, field["type"], f"{inner}[{i}]") for i, item in items]
        else:
            result[name] = _value(value, field["type"], inner)
    return result


def _value(value: object, kind: str, place: str) -> Any:
    if _is_message(kind, value):
        return _message(value, kind, place)
    if not kind:
        return _expect(value, str | int | float, "a number, a bool, a str or a dict", place)
    if kind == "string":
        return _expect(value, str, "a str", place)
    if kind == "bool":
        return _expect(value, bool, "True or False", place)
    if not kind.islower():
        is_name = isinstance(value, str) and _IDENTIFIER.fullmatch(value)
        return value if is_name else _expect(value, int, f"the name of a {kind}", place)
    # JSON may quote any number, and Triton itself quotes some.
    number = json.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
    if kind in ("float", "double"):
        return _expect(number, int | float, "a number", place)
    if isinstance(number, float) and number.is_integer():
        return int(number)
    return _expect(number, int, "an integer", place)


def _expect(value: object, kind: Any, words: str, place: str) -> Any:
    is_stray_bool = isinstance(value, bool) and kind in (int, int | float)
    if is_stray_bool or not isinstance(value, kind):
        raise capi.InvalidArgumentError(f"{place} must be {words}, not {value!r}")
    return value


def _lines(message: Mapping[str, Any], kind: str) -> Iterator[str]:
    for name, value in message.items():
        field = _field(kind, name)
        if "key" in field:
            for key, item in value.items():
                entry = [*_entry("key", key, field["key"]), *_entry("value", item, field["type"])]
                yield from _block(name, entry)
        else:
            for item in value if isinstance(value, list) else [value]:
                yield from _entry(name, item, field["type"])


def _entry(name: str, value: Any, kind: str) -> list[str]:
    if _is_message(kind, value):
        return _block(name, list(_lines(value, kind)))
    if not isinstance(value, str):
        return [f"{name}: {json.dumps(value)}"]
    if kind != "string" and (kind or _ENUMERATOR.fullmatch(value)):
        return [f"{name}: {value}"]
    escaped = _MUST_ESCAPE.sub(lambda found: f"\\{ord(found[0]):03o}", value)
    return [f'{name}: "{escaped}"']


def _block(name: str, lines: list[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]
