"""Turn protobuf's description of a file into a schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    ServiceDescriptorProto,
)

from ..facts.schema import Field, Message, Method, Schema, Service, default_json_name
from ..facts.snapshot import Enum, Enumerator
from .sources import PROTO_NAMES


def schema(file: FileDescriptorProto, name: str) -> Schema:
    """The facts of a file, which has this `name` unless it is known by what it declares."""
    reader = _Reader(file.package)
    declared = [each.name for each in file.message_type] + [each.name for each in file.service]
    messages = dict(_nested(file.message_type, ""))
    enums = [_enum(each, "") for each in file.enum_type]
    enums += [_enum(each, f"{scope}.") for scope in messages for each in messages[scope].enum_type]
    return Schema(
        header=next((PROTO_NAMES[each] for each in declared if each in PROTO_NAMES), name),
        package=file.package,
        imports=tuple(file.dependency),
        enums=tuple(enums),
        messages=tuple(
            Message(scoped, tuple(reader.field(field, message) for field in message.field))
            for scoped, message in messages.items()
        ),
        services=tuple(map(reader.service, file.service)),
    )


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
