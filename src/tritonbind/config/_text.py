"""Reads configs and labels as people save them. Triton would drop or keep the odd bytes."""

import re
import unicodedata
from pathlib import Path

from .. import capi

_STRING = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
# Only a comment may hold anything, and only a string may hold more than ASCII.
_CONFIG_PART = re.compile(rf"#.*|(?P<string>{_STRING})|(?P<stray>[^\t\n\v\f -~])")
_UNDECODED = re.compile("[\0\udc80-\udcff]")


def read_config(path: Path) -> str:
    """The text of a `config.pbtxt`. Bytes in comments that are not UTF-8 are escaped."""
    text = _read(path)
    for part in _CONFIG_PART.finditer(text):
        if part.lastgroup:
            _require_utf8(path, text, *part.span())
        if part.lastgroup == "stray":
            name = unicodedata.name(part[0], "control character").lower()
            raise capi.InvalidArgumentError(
                f"{_place(path, text, part.start())}: a {name} (U+{ord(part[0]):04X}) cannot stand "
                "outside a string; retype it in ASCII"
            )
    return text


def read_labels(path: Path) -> str:
    """A file of labels, one a line. Blanks after a label are dropped, but a blank may be one."""
    text = _read(path)
    _require_utf8(path, text, 0, len(text))
    return "\n".join(line.rstrip(" \t") or line for line in text.split("\n"))


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")


def _require_utf8(path: Path, text: str, start: int, end: int) -> None:
    if found := _UNDECODED.search(text, start, end):
        likely = "UTF-16" if "\0" in text else "a legacy encoding, such as Windows-1252"
        raise capi.InvalidArgumentError(
            f"{_place(path, text, found.start())}: the file is not UTF-8, and looks like {likely}; "
            "save it as UTF-8"
        )


def _place(path: Path, text: str, position: int) -> str:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return f"{path}: line {line}, column {column}"
