"""Turn protobuf's description of a file into a schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)
from google.protobuf.unknown_fields import UnknownFieldSet

from ..facts.schema import Field, Message, Method, Schema, Service, default_json_name
from ..facts.snapshot import Enum, Enumerator, Unread
from .sources import PROTO_NAMES

_DECLARING = ("message_type", "nested_type", "enum_type", "service", "field", "value", "method")
# The parts of a description that a schema holds, or that say nothing of the interface.
_READ = frozenset(
    """name number label type type_name json_name oneof_index proto3_optional input_type output_type
    client_streaming server_streaming package dependency syntax source_code_info deprecated
    map_entry""".split()  # noqa: SIM905
).union(_DECLARING)


def schema(file: FileDescriptorProto, name: str) -> Schema:
    """The facts of a file, which has this `name` unless it is known by what it declares."""
    reader = _Reader(file.package)
    declared = [each.name for each in file.message_type] + [each.name for each in file.service]
    messages = dict(_nested(file.message_type, ""))
    enums = [_enum(each, "") for each in file.enum_type]
    enums += [_enum(each, f"{scope}.") for scope in messages for each in messages[scope].enum_type]
    header = next((PROTO_NAMES[each] for each in declared if each in PROTO_NAMES), name)
    parts = [(header, file), *((scoped, part) for scoped, _, part in declarations(file))]
    unread = (
        Unread.of(scoped, list(_leftovers(part)), deprecated=part.options.deprecated)
        for scoped, part in parts
    )
    return Schema(
        header=header,
        package=file.package,
        imports=tuple(file.dependency),
        enums=tuple(enums),
        messages=tuple(
            Message(scoped, tuple(reader.field(field, message) for field in message.field))
            for scoped, message in messages.items()
        ),
        services=tuple(map(reader.service, file.service)),
        unread=tuple(each for each in unread if each != Unread(each.subject)),
    )


def declarations(
    parent: Any, scope: str = "", key: tuple[int, ...] = ()
) -> Iterator[tuple[str, tuple[int, ...], Any]]:
    """Each declaration's name, its key among the compiler's locations, and its description."""
    for field, children in parent.ListFields():
        for index, child in enumerate(children if field.name in _DECLARING else ()):
            name = child.name if field.name == "value" else scope + child.name
            yield name, (*key, field.number, index), child
            yield from declarations(child, f"{name}.", (*key, field.number, index))


def _leftovers(part: Any) -> Iterator[str]:
    """The names and values of whatever else a description has, such as its options."""
    for field, value in part.ListFields():
        if field.name in ("options", "oneof_decl"):
            for each in [value] if field.name == "options" else value:
                yield from _leftovers(each)
        elif field.name not in _READ:
            yield from (field.name, f"={value}")
    # An option that another file defines has only a number here.
    unknowns: Any = UnknownFieldSet(part)
    for unknown in unknowns:
        yield from (f"option_{unknown.field_number}", f"={unknown.data!r}")


def _nested(
    messages: Iterable[DescriptorProto], scope: str
) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        if not message.options.map_entry:
            yield scope + message.name, message
            yield from _nested(message.nested_type, f"{scope}{message.name}.")


def _enum(enum: EnumDescriptorProto, scope: str) -> Enum:
    members = (Enumerator(each.name, each.number, each.options.deprecated) for each in enum.value)
    return Enum(scope + enum.name, tuple(members))


class _Reader:
    """Turns descriptors into facts, with names relative to one package."""

    def __init__(self, package: str) -> None:
        self._scope = f".{package}."

    def field(self, field: FieldDescriptorProto, message: DescriptorProto) -> Field:
        is_renamed = field.json_name not in ("", default_json_name(field.name))
        plain = Field(
            field.name,
            field.number,
            self._type(field),
            json_name=field.json_name if is_renamed else None,
            deprecated=field.options.deprecated,
        )
        for entry in message.nested_type:
            if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
                key, value = map(self._type, entry.field)
                return replace(plain, type=value, key=key)
        in_oneof = field.HasField("oneof_index") and not field.proto3_optional
        return replace(
            plain,
            repeated=field.label == field.LABEL_REPEATED,
            oneof=message.oneof_decl[field.oneof_index].name if in_oneof else None,
            optional=field.proto3_optional,
        )

    def service(self, service: ServiceDescriptorProto) -> Service:
        methods = (
            Method(
                each.name,
                each.input_type.removeprefix(self._scope),
                each.output_type.removeprefix(self._scope),
                each.client_streaming,
                each.server_streaming,
                deprecated=each.options.deprecated,
            )
            for each in service.method
        )
        return Service(service.name, tuple(methods))

    def _type(self, field: FieldDescriptorProto) -> str:
        scalar = field.Type.Name(field.type).removeprefix("TYPE_").lower()
        return field.type_name.removeprefix(self._scope) or scalar
