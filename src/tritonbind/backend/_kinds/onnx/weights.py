"""Keeps a loaded model apart from its files.

ONNX Runtime maps external weights. A write to such a file would change the model's answers, and
`cp`, which truncates it first, would end the process with SIGBUS.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from .... import capi
from ...._server.temporary import TemporaryFolder

# An entry of a tensor's `external_data`, wherever in the graph it is: a key, and a value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_CHUNK_BYTES = 1 << 24
_LONGEST_ENTRY = 1 << 15


@contextlib.contextmanager
def private_copy(file: Path) -> Iterator[Path]:
    """The model to load: `file` itself, unless it has external weights.

    The copies are removed after the block, so only what is still mapped goes on taking space.
    """
    names = _external_files(file)
    if not names:
        yield file
        return
    folder = TemporaryFolder("tritonbind-weights-")
    try:
        try:
            for name in {file.name, *names}:
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.parent / name, folder.path / name)
        except OSError as error:
            raise capi.UnavailableError(
                f"cannot copy the external weights of {file} to {folder.path.parent} ({error}): "
                "set TMPDIR to a folder with room or, if the files never change while they are "
                "served, the model's parameter copy_external_weights to 0"
            ) from None
        yield folder.path / file.name
    finally:
        folder.close()


def _external_files(file: Path) -> set[str]:
    """Those beside the model. One that is missing or lies elsewhere is ONNX Runtime's to refuse."""
    if os.listdir(file.parent) == [file.name]:
        return set()
    names, data = set(), b""
    with open(file, "rb") as opened:
        while chunk := opened.read(_CHUNK_BYTES):
            data = data[-_LONGEST_ENTRY:] + chunk
            for found in _LOCATION.finditer(data):
                size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
                names.add(os.path.normpath(os.fsdecode(data[found.end() : found.end() + size])))
    inside = (name for name in names if not name.startswith(("/", "../")))
    return {name for name in inside if os.path.isfile(file.parent / name)}
