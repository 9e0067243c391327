"""Temporary folders that go with the process, however it ends."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from .. import _exit, capi

# It outlives us, and the signals that a supervisor sends to all of our processes.
_SWEEPER = 'exec 3<&0; { trap "" HUP INT TERM; read _ <&3; rm -rf "$1"; } &'
_open: "weakref.WeakSet[TemporaryFolder]" = weakref.WeakSet()


class TemporaryFolder:
    """A private folder, removed when this is closed or dropped, or by a shell if we are killed."""

    def __init__(self, prefix: str, *, is_large: bool = False) -> None:
        """A large one is left to the shell, so that nobody waits for its removal."""
        try:
            self.path = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
        except FileNotFoundError:  # A container whose file system is read-only.
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir="/dev/shm")).resolve()
        theirs, ours = os.pipe()
        held = os.open(self.path, os.O_RDONLY)
        self._is_closed = False
        self._users: set[object] = set()
        self._remove = weakref.finalize(
            self, _remove, None if is_large else self.path, ours, held, os.getpid()
        )
        self._remove.atexit = False
        _open.add(self)
        with contextlib.suppress(OSError):
            # systemd's cleaner spares a folder that is locked.
            fcntl.flock(held, fcntl.LOCK_SH)
        # An image may have no shell.
        with contextlib.suppress(OSError):
            subprocess.run(
                ["/bin/sh", "-c", _SWEEPER, "-", self.path],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        os.close(theirs)

    def close(self) -> None:
        """The last user removes it. There is no lock, since a signal handler may close it."""
        self._is_closed = True
        if not self._users:
            self._remove()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Around writes. It is made again if a cleaner has removed it, and outlasts a `close`."""
        self._users.add(user := object())
        try:
            if self._is_closed:
                raise capi.UnavailableError("the server was stopped")
            self.path.mkdir(0o700, exist_ok=True)
            if self.path.lstat().st_uid != os.geteuid():
                raise PermissionError(f"{self.path} was removed, and is now another user's")
            yield
        finally:
            self._users.remove(user)
            if self._is_closed:
                self.close()


def _remove(path: Path | None, sweeper: int, held: int, owner: int) -> None:
    if os.getpid() == owner:
        if path is not None:
            shutil.rmtree(path, ignore_errors=True)
        os.close(held)
        os.close(sweeper)


def _close_all() -> None:
    for folder in list(_open):
        folder.close()


_exit.after_servers_stop.append(_close_all)
