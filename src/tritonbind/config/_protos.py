"""Triton's protobuf messages and its gRPC service, built from the snapshots.

Code from protobuf's compiler would tie us to a range of protobuf versions, and would clash with
tritonclient's in the default pool. So the descriptors are made here, in a pool of our own.
"""

import functools
import threading
from collections.abc import Collection
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.descriptor_pool import DescriptorPool

from . import _snapshots
from ._snapshots import Field, Snapshot

_PACKAGE = "inference"
# Protobuf's pure-Python form, which free-threaded CPython gets, fails if two threads make a class.
_making = threading.Lock()


@functools.cache
def message_class(name: str, before: str | None = None) -> type[Any]:
    """The class of a message such as `ModelInferRequest` or `ModelInstanceGroup.SecondaryDevice`.

    With `before`, a release, it lacks the fields that were added in that release or later.
    """
    with _making:
        descriptor = _pools[before].FindMessageTypeByName(f"{_PACKAGE}.{name}")
        return message_factory.GetMessageClass(descriptor)


def service() -> ServiceDescriptor:
    """`inference.GRPCInferenceService`, with each method's types and whether they stream."""
    found: ServiceDescriptor = _pools[None].FindServiceByName(f"{_PACKAGE}.GRPCInferenceService")
    return found


class _Pools(dict[str | None, DescriptorPool]):
    def __missing__(self, before: str | None) -> DescriptorPool:
        snapshots = _snapshots.load("model_config"), _snapshots.load("grpc_service")
        enums = {enum["name"] for each in snapshots for enum in each["enums"]}
        pool = DescriptorPool()
        for snapshot in snapshots:
            pool.AddSerializedFile(_file(snapshot, enums, before).SerializeToString())
        # Classes of two pools do not mix, so threads that race must end up with the same one.
        return self.setdefault(before, pool)


_pools = _Pools()


def _file(snapshot: Snapshot, enums: Collection[str], before: str | None) -> FileDescriptorProto:
    file = FileDescriptorProto(
        name=snapshot["header"], package=_PACKAGE, dependency=snapshot["imports"], syntax="proto3"
    )
    messages: dict[str, DescriptorProto] = {}
    for message in snapshot["messages"]:
        scope, _, name = message["name"].rpartition(".")
        siblings = messages[scope].nested_type if scope else file.message_type
        messages[message["name"]] = added = siblings.add(name=name)
        # The oneofs that stand for `optional` must come after the real ones.
        for field in sorted(message["fields"], key=lambda each: "optional" in each):
            if before is None or field.get("since", "") < before:
                _add_field(added, message["name"], field, enums)
    for enum in snapshot["enums"]:
        scope, _, name = enum["name"].rpartition(".")
        values = (messages[scope] if scope else file).enum_type.add(name=name).value
        for each in enum["enumerators"]:
            values.add(name=each["name"], number=each["value"])
    for each_service in snapshot["services"]:
        methods = file.service.add(name=each_service["name"]).method
        for method in each_service["methods"]:
            methods.add(
                name=method["name"],
                input_type=f".{_PACKAGE}.{method['request']}",
                output_type=f".{_PACKAGE}.{method['response']}",
                client_streaming=method.get("streams_requests"),
                server_streaming=method.get("streams_responses"),
            )
    return file


def _add_field(message: DescriptorProto, path: str, field: Field, enums: Collection[str]) -> None:
    name, kind = field["name"], field["type"]
    if "key" in field:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, path, Field(name="key", number=1, type=field["key"]), enums)
        _add_field(entry, path, Field(name="value", number=2, type=kind), enums)
        kind = f"{path}.{entry.name}"
    added = message.field.add(name=name, number=field["number"])
    is_repeated = "key" in field or "repeated" in field
    added.label = added.LABEL_REPEATED if is_repeated else added.LABEL_OPTIONAL
    if kind.islower():
        added.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    else:
        added.type = added.TYPE_ENUM if kind in enums else added.TYPE_MESSAGE
        added.type_name = f".{_PACKAGE}.{kind}"
    if "optional" in field:
        added.proto3_optional = True
    if oneof := f"_{name}" if "optional" in field else field.get("oneof"):
        known = [each.name for each in message.oneof_decl]
        if oneof not in known:
            message.oneof_decl.add(name=oneof)
        added.oneof_index = [*known, oneof].index(oneof)
