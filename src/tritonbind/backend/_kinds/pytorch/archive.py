"""Tells PyTorch's formats apart, and finds damage before PyTorch's native reader meets it."""

import dataclasses
import enum
import re
import zipfile
from pathlib import Path

from ....capi import InvalidArgumentError

_CHUNK_BYTES = 1 << 20
_CODE = re.compile(r".*(\.py|\.json|\.cpp)")
# The names of the kernels that the compiler makes for those layers in training mode.
_TRAINING_KERNELS = re.compile(rb"native_dropout|batch_norm_legit_functional")
_PICKLE_START = b"\x80"


class Format(enum.Enum):
    SCRIPT = enum.auto()
    GRAPH = enum.auto()
    COMPILED = enum.auto()
    PICKLE = enum.auto()
    """What `torch.save` writes: a state dict, or a module without its code."""


@dataclasses.dataclass(frozen=True)
class Archive:
    file: Path
    format: Format
    needs_torchvision: bool = False
    has_training_kernels: bool = False


def read_archive(file: Path) -> Archive:
    """Raises unless the file is PyTorch's, and whole."""
    try:
        with file.open("rb") as opened:
            if opened.read(1) == _PICKLE_START:
                return Archive(file, Format.PICKLE)
        with zipfile.ZipFile(file) as archive:
            code = b"".join(_checked_code(archive, each) for each in archive.infolist())
            found = _format(archive.namelist())
    except Exception as error:  # Damage to the directory of a zip file raises all sorts.
        raise InvalidArgumentError(
            f"{file} is damaged, or not a file of PyTorch's ({error}): copy or save it again"
        ) from None
    is_training = found is Format.COMPILED and bool(_TRAINING_KERNELS.search(code))
    return Archive(file, found, b"ops.torchvision." in code, is_training)


def _checked_code(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """To read a member to its end compares its checksum, which PyTorch does not."""
    if not member.CRC:  # PyTorch can be told to write none.
        return b""
    with archive.open(member) as opened:
        if _CODE.fullmatch(member.filename):
            return opened.read()
        while opened.read(_CHUNK_BYTES):
            pass
    return b""


def _format(names: list[str]) -> Format:
    inner = {name.partition("/")[2] or name for name in names}
    if any("data/aotinductor/" in name for name in names):
        return Format.COMPILED
    if inner & {"archive_format", "serialized_exported_program.json"}:
        return Format.GRAPH
    if "data.pkl" not in inner:
        raise ValueError("it holds no model")
    return Format.SCRIPT if "constants.pkl" in inner else Format.PICKLE
