"""Waiting for a native call that nothing can interrupt, by making it on another thread."""

import asyncio
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from .. import _native

_Result = TypeVar("_Result")

# The signal may be delivered to another thread, and then does not end our wait.
_SIGNAL_SECONDS = 0.1


def interruptibly(function: Callable[[], _Result]) -> _Result:
    """Run a function to its end. Ctrl-C ends only the wait for it."""
    is_main = threading.current_thread() is threading.main_thread()
    # Before Python 3.12, a thread that is started during finalisation is waited for in vain.
    if not is_main or _native.in_callback() or sys.is_finalizing():
        return function()
    results: list[_Result] = []
    errors: list[BaseException] = []
    # An interrupted Thread.join takes its thread for finished, before Python 3.13.
    running = threading.Lock()

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        running.release()

    running.acquire()
    thread = threading.Thread(target=run, name="tritonbind-call", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # No thread can start while the interpreter exits.
        return function()
    while not running.acquire(timeout=_SIGNAL_SECONDS):
        pass
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


async def in_thread(function: Callable[[], _Result]) -> _Result:
    """Run a function to its end, even if the task that waits for it is cancelled."""
    future = asyncio.get_running_loop().run_in_executor(None, function)
    # Nobody is left to hear of a failure after a cancellation.
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(future)
