"""Find Triton's interface files, and give each to its parser. Their content says what they are."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import CodegenError
from ..facts.source import Source

LIBRARY = "libtritonserver.so"
# The declaration that tells each .proto file.
PROTO_NAMES = {"ModelConfig": "model_config.proto", "GRPCInferenceService": "grpc_service.proto"}

_PROTO_SYNTAX = re.compile(rb"""^(?:\xef\xbb\xbf)?[ \t]*(?:syntax|edition)\s*=\s*["']""", re.M)
_PROTO_MARK = re.compile(rb"^(?:message|service)\s+(%b)\b" % "|".join(PROTO_NAMES).encode(), re.M)
_HEADER_MARK = re.compile(rb"#[ \t]*define[ \t]+(TRITON[A-Z]+)_API_VERSION_MAJOR\b")


def parse(path: Path, defines: Sequence[str] = (), includes: Sequence[Path] = ()) -> Source:
    """Parse a header or a .proto file. Only the compiler that it needs is imported."""
    if path.suffix.lower() == ".proto" or (
        path.is_file() and _PROTO_SYNTAX.search(path.read_bytes())
    ):
        from . import proto

        return proto.parse(path, includes)
    from . import header

    return header.parse(path, defines, includes)


def is_library(path: Path) -> bool:
    """Whether a file is a shared library, by its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def is_core_name(name: str) -> bool:
    """Whether the core library goes by this name. A wheel adds a hash to it."""
    return bool(re.fullmatch(r"libtritonserver(-\w+)?\.so[.\d]*", name))


def upstream_name(path: Path) -> str:
    """What Triton calls a header or a .proto file; any other file keeps its name."""
    if path.suffix.lower() in (".h", ".proto") and path.is_file():
        content = path.read_bytes()
        if found := _HEADER_MARK.search(content):
            return f"{found[1].decode().lower()}.h"
        if found := _PROTO_MARK.search(content):
            return PROTO_NAMES[found[1].decode()]
    return path.name


def expand(paths: Iterable[Path], names: Collection[str]) -> Iterator[Path]:
    """Replace each folder with the files below it that have one of these names upstream."""
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := [it for it in walk(path) if it.name in names or upstream_name(it) in names]:
            yield from found
        else:
            raise CodegenError(f"{path}: the folder has none of {', '.join(names)}")


def walk(folder: Path, passing_over: Collection[str] = ()) -> Iterator[Path]:
    """Each file below a folder once, through links too. Hidden files and folders are others'."""
    seen: set[str] = set()

    def visit(path: Path) -> Iterator[Path]:
        if (real := os.path.realpath(path)) in seen:
            return
        seen.add(real)
        if not path.is_dir():
            yield path
        else:
            for each in sorted(path.iterdir()):
                if not each.name.startswith(".") and each.name not in ("lost+found", *passing_over):
                    yield from visit(each)

    return visit(folder)
