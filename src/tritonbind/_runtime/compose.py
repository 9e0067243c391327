"""Builds directories of links, named after their contents and shared between processes.

Nothing is ever changed or removed, and each caller makes every entry that is missing, so no lock
is needed and a directory stays valid after the process that made it has gone.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .cache import cache_root
from .errors import RuntimeSetupError

# NVIDIA's Python backend puts its directory on a shell command line, unquoted.
_SHELL_SAFE = re.compile(r"/[\w@%+=:,./-]*", re.ASCII)


class File(NamedTuple):
    """A text file that may be executed."""

    text: str


class Copy(NamedTuple):
    """A copy of a file. Its time tells one version of the file from the next."""

    source: Path
    modified_ns: int


Entry = Path | File | Copy
"""A plain path is the target of a symbolic link."""


def compose(entries: Mapping[str, Entry]) -> Path:
    """Return a directory that holds `entries`, which are keyed by relative path."""
    digest = hashlib.sha256(ascii(sorted(entries.items())).encode()).hexdigest()[:20]
    cache = cache_root() / "backends"
    if _SHELL_SAFE.fullmatch(str(cache)):
        with contextlib.suppress(OSError):  # A read-only or full home.
            return _fill(cache / digest, entries)
    try:
        return _fill(_private_temporary_directory() / digest, entries)
    except OSError as error:
        raise RuntimeSetupError(
            f"cannot make a backend directory in {cache} or among temporary files: {error}. "
            "Set XDG_CACHE_HOME or TMPDIR to a writable directory."
        ) from error


def _private_temporary_directory() -> Path:
    path = Path(tempfile.gettempdir(), f"tritonbind-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
    status = path.lstat()
    # Triton runs code from here, and anyone can guess the name.
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{path} is not a directory that only this user can change")
    return path


def _fill(directory: Path, entries: Mapping[str, Entry]) -> Path:
    for name, entry in entries.items():
        path = directory / name
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                _create(path, entry)
    return directory


def _create(path: Path, entry: Entry) -> None:
    if isinstance(entry, Path):
        path.symlink_to(entry)
        return
    content = os.fsencode(entry.text) if isinstance(entry, File) else entry.source.read_bytes()
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "wb") as file:
        file.write(content)
    os.chmod(draft, 0o755)
    os.replace(draft, path)
