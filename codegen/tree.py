"""Compare a directory with the files it should hold, and bring it up to date as a whole."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

State = Literal["missing", "changed", "stale"]


def differences(directory: Path, files: Mapping[str, str]) -> dict[str, State]:
    """Map each relative path that is not as in `files` to what is wrong with it."""
    found: dict[str, State] = {}
    for path in directory.rglob("*"):
        relative = path.relative_to(directory)
        # Hidden files belong to editors and other tools.
        if path.is_file() and not any(part.startswith(".") for part in relative.parts):
            found[relative.as_posix()] = "stale"
    for name, text in files.items():
        if name not in found:
            found[name] = "missing"
        elif (directory / name).read_bytes() != text.encode():
            found[name] = "changed"
        else:
            del found[name]
    return dict(sorted(found.items()))


def synchronise(directory: Path, files: Mapping[str, str]) -> dict[str, State]:
    """Make `directory` hold exactly `files`, or leave every file as it was; return what differed.

    Files that are already right keep their time stamps, so they cause no rebuild.
    """
    found = differences(directory, files)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=directory) as staging:
        moves = []
        for number, (name, state) in enumerate(found.items()):
            if state != "missing":
                moves.append((directory / name, Path(staging, f"{number}.old")))
            if state != "stale":
                staged = Path(staging, f"{number}.new")
                staged.write_bytes(files[name].encode())
                moves.append((staged, directory / name))
        _move_all(moves)
    return found


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise
