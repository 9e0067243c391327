"""Read a .proto file into a schema, with protobuf's own compiler."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import grpc_tools  # type: ignore[import-untyped]  # noqa: F401  (a child runs it; fail here if it is missing)
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from ..errors import CodegenError
from ..facts.source import Place, Source
from .descriptor import declarations, schema
from .sources import upstream_name


def parse(path: Path, includes: Sequence[Path] = ()) -> Source:
    """Parse a .proto file. The files that it imports lie beside it, or in `includes`."""
    file = _compile(path, includes)
    if file.syntax != "proto3" or file.extension:
        raise CodegenError(f"{path}: only proto3 without extensions can be read")
    lines = {tuple(each.path): each.span[0] + 1 for each in file.source_code_info.location}
    places = {name: Place(path, lines[key]) for name, key, _ in declarations(file) if key in lines}
    return Source(schema(file, path.name), places)


def _compile(path: Path, includes: Sequence[Path]) -> FileDescriptorProto:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise CodegenError(f"{path}: the file is UTF-16; save it as UTF-8")
    # The compiler gives a meaning to ":", "=" and "-" in paths, so it sees none of the user's.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "input.proto").write_bytes(source)
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I."]
        for number, folder in enumerate([path.parent, *includes]):
            Path(directory, str(number)).symlink_to(folder.absolute())
            command.append(f"-I{number}")
        # What it imports may have been renamed too.
        siblings = (each for each in path.parent.iterdir() if each.suffix.lower() == ".proto")
        for name, sibling in {upstream_name(each): each for each in siblings}.items():
            if name != sibling.name and not (path.parent / name).exists():
                Path(directory, name).symlink_to(sibling.absolute())
        command += ["--include_source_info", "--descriptor_set_out=descriptors", "input.proto"]
        done = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
        if done.returncode:
            lines = done.stderr.splitlines() or ["protobuf's compiler failed"]
            own = [line for line in lines if line.startswith("input.proto:")]
            raise CodegenError(f"{path}:{(own or lines)[0].removeprefix('input.proto:')}")
        return FileDescriptorSet.FromString(Path(directory, "descriptors").read_bytes()).file[0]
