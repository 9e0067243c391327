"""Catches Triton's log, which the C API can only send to a file.

The file is in memory, and is not a pipe: a thread that logs while it holds the GIL must never wait
for a reader that needs it.
"""

import contextlib
import ctypes
import os
import select
import time

from .. import _native
from .._memory_file import memory_file
from .records import Record, parse

_IN_MODIFY = 2
_POLL_SECONDS = 0.2
MAX_BATCH_BYTES = 16 << 20


class Spool:
    """Two files, of which Triton writes one while the other is read."""

    def __init__(self) -> None:
        libc = ctypes.CDLL(None)
        self._writing, self._spare = memory_file("triton-log"), memory_file("triton-log")
        self._changes: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        watches = [
            libc.inotify_add_watch(self._changes, _path(file).encode(), _IN_MODIFY)
            for file in (self._writing, self._spare)
        ]
        self._is_watched = min(watches) >= 0

    @property
    def path(self) -> str:
        """The name under which Triton opens the spool."""
        return _path(self._writing)

    def wait(self) -> None:
        """Sleep until there may be something to take."""
        if not self._is_watched:
            # A user has only so many inotify instances.
            return time.sleep(_POLL_SECONDS)
        changes = select.poll()
        changes.register(self._changes, select.POLLIN)
        changes.poll()
        with contextlib.suppress(BlockingIOError):
            os.read(self._changes, 1 << 16)

    def take(self, then_write_to: str | None = None) -> list[Record]:
        """Remove the records so far. Triton goes on writing here, or to `then_write_to`."""
        # The spare has text only if Ctrl-C interrupted a swap, which a further swap puts right.
        has_text = os.fstat(self._writing).st_size or os.fstat(self._spare).st_size
        if then_write_to is None and not has_text:
            return []
        # Triton changes files between messages, so the old file holds only whole ones.
        with _native.bare_server_options() as options:
            options.set_log_file(_path(self._spare) if then_write_to is None else then_write_to)
        full = self._writing
        self._writing, self._spare = self._spare, full
        size = os.fstat(full).st_size
        skipped = max(0, size - MAX_BATCH_BYTES)
        text = os.pread(full, size - skipped, skipped)
        os.ftruncate(full, 0)
        loss = [Record.warning(f"{skipped} bytes of the log came too fast and were dropped")]
        return (loss if skipped else []) + parse(text)


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
