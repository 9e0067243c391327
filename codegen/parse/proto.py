"""Read a .proto file into a schema, with protobuf's own compiler."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import grpc_tools  # type: ignore[import-untyped]  # noqa: F401  (a child runs it; fail here if it is missing)
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

from ..errors import CodegenError
from ..facts.schema import Field, Message, Method, Schema, Service
from ..facts.snapshot import Enum, Enumerator

# A file is known by what it declares, since users rename files.
_NAMES = {"ModelConfig": "model_config.proto", "GRPCInferenceService": "grpc_service.proto"}


def parse(path: Path) -> Schema:
    """Parse a .proto file. The files that it imports must lie beside it."""
    file = _compile(path)
    if file.syntax != "proto3" or file.extension:
        raise CodegenError(f"{path}: only proto3 without extensions can be read")
    reader = _Reader(file.package)
    declared = [each.name for each in file.message_type] + [each.name for each in file.service]
    messages = dict(_nested(file.message_type, ""))
    enums = [_enum(each, "") for each in file.enum_type]
    enums += [_enum(each, f"{name}.") for name in messages for each in messages[name].enum_type]
    return Schema(
        header=next((_NAMES[name] for name in declared if name in _NAMES), path.name),
        package=file.package,
        imports=tuple(file.dependency),
        enums=tuple(enums),
        messages=tuple(
            Message(name, tuple(reader.field(field, message) for field in message.field))
            for name, message in messages.items()
        ),
        services=tuple(map(reader.service, file.service)),
    )


def _compile(path: Path) -> FileDescriptorProto:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    # The compiler gives a meaning to ":", "=" and "-" in paths, so it sees none of the user's.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "input.proto").write_bytes(source)
        Path(directory, "imports").symlink_to(path.absolute().parent)
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "-Iimports"]
        command += ["--descriptor_set_out=descriptors", "input.proto"]
        done = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
        if done.returncode:
            lines = done.stderr.splitlines() or ["protobuf's compiler failed"]
            own = [line for line in lines if line.startswith("input.proto:")]
            raise CodegenError(f"{path}:{(own or lines)[0].removeprefix('input.proto:')}")
        return FileDescriptorSet.FromString(Path(directory, "descriptors").read_bytes()).file[0]


def _nested(
    messages: Iterable[DescriptorProto], scope: str
) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        if not message.options.map_entry:
            yield scope + message.name, message
            yield from _nested(message.nested_type, f"{scope}{message.name}.")


def _enum(enum: EnumDescriptorProto, scope: str) -> Enum:
    return Enum(scope + enum.name, tuple(Enumerator(each.name, each.number) for each in enum.value))


class _Reader:
    """Turns descriptors into facts, with names relative to one package."""

    def __init__(self, package: str) -> None:
        self._scope = f".{package}."

    def field(self, field: FieldDescriptorProto, message: DescriptorProto) -> Field:
        for entry in message.nested_type:
            if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
                key, value = map(self._type, entry.field)
                return Field(field.name, field.number, value, key=key)
        in_oneof = field.HasField("oneof_index") and not field.proto3_optional
        return Field(
            field.name,
            field.number,
            self._type(field),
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
            )
            for each in service.method
        )
        return Service(service.name, tuple(methods))

    def _type(self, field: FieldDescriptorProto) -> str:
        scalar = field.Type.Name(field.type).removeprefix("TYPE_").lower()
        return field.type_name.removeprefix(self._scope) or scalar
