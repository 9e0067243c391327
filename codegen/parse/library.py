"""Read a core library as a file. It is never loaded, so it may be for another machine."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from ..errors import CodegenError
from ..facts.schema import Schema
from ..facts.source import Library
from .descriptor import schema
from .sources import PROTO_NAMES

# A compiled .proto file holds its own description, from its name to its syntax.
_LAST_FIELD = FileDescriptorProto(syntax="proto3").SerializeToString()


def read(path: Path) -> Library:
    """The names that a library exports, and the messages that were compiled into it."""
    try:
        exports = frozenset(_exports(path))
    except (ELFError, OverflowError, ValueError) as error:
        raise CodegenError(f"{path}: the library is damaged or cut short: {error}") from error
    if not any(name.startswith("TRITONSERVER_") for name in exports):
        raise CodegenError(f"{path}: not Triton's core: it exports no TRITONSERVER_ function")
    content = path.read_bytes()
    schemas = (found for name in sorted(PROTO_NAMES.values()) if (found := _schema(content, name)))
    return Library(exports, tuple(schemas))


def _exports(path: Path) -> Iterator[str]:
    with path.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".dynsym")
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["type"] == "STT_FUNC":
                yield symbol.name


def _schema(content: bytes, name: str) -> Schema | None:
    start = content.find(FileDescriptorProto(name=name).SerializeToString())
    end = content.find(_LAST_FIELD, start)
    if min(start, end) < 0:
        return None
    try:
        return schema(FileDescriptorProto.FromString(content[start : end + len(_LAST_FIELD)]), name)
    except DecodeError:
        return None
