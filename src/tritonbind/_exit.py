"""The end of the process. It runs before the interpreter finalises, while models can still run."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable

from . import _native

after_servers_stop: list[Callable[[], object]] = []
"""Called once the servers have stopped, and before Triton's threads are shut out of Python."""

idle_threads: list[threading.Thread] = []
"""Daemon threads that hold nothing of a user's, and so do not excuse a leak."""


def _reports_leaks() -> bool:
    # Only on request: a debugger, or any library, may hold our objects past the end.
    if not os.environ.get("TRITONBIND_REPORT_LEAKS"):
        return False
    # Python never frees what a daemon thread holds.
    harmless = {threading.get_ident(), *(thread.ident for thread in idle_threads)}
    return sys._current_frames().keys() <= harmless


@atexit.register
def _shut_down() -> None:
    # Each step runs, last first, whatever the one before it raised.
    with contextlib.ExitStack() as steps:
        steps.callback(lambda: _native.close_interpreter(_reports_leaks()))
        try:
            _native.stop_servers()
        finally:
            for step in after_servers_stop:
                steps.callback(step)
