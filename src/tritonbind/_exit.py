"""The end of the process. It runs before the interpreter finalises, while models can still run."""

import atexit
import contextlib
import sys
import threading
from collections.abc import Callable

from . import _native

after_servers_stop: list[Callable[[], object]] = []
"""Called once the servers have stopped, and before Triton's threads are shut out of Python."""

idle_threads: list[threading.Thread] = []
"""Daemon threads that hold nothing of a user's, and so do not excuse a leak."""


def _has_other_threads() -> bool:
    harmless = {threading.get_ident(), *(thread.ident for thread in idle_threads)}
    return not sys._current_frames().keys() <= harmless


@atexit.register
def _shut_down() -> None:
    # Each step runs, last first, whatever the one before it raised.
    with contextlib.ExitStack() as steps:
        steps.callback(lambda: _native.close_interpreter(_has_other_threads()))
        try:
            _native.stop_servers()
        finally:
            for step in after_servers_stop:
                steps.callback(step)
