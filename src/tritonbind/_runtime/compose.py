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

from .cache import cache_root
from .errors import RuntimeSetupError

# NVIDIA's Python backend puts its directory on a shell command line, unquoted.
_SHELL_SAFE = re.compile(r"/[\w@%+=:,./-]*", re.ASCII)

Entry = Path | None
"""The target of a symbolic link; None for an empty file."""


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
                if entry is None:
                    path.touch()
                else:
                    path.symlink_to(entry)
    return directory
