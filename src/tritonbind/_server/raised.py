"""Makes what a model raised as it loaded in this process the `__cause__` of the load's error.

Triton loads on threads of its own and carries only text, so the text is what matches them up.
"""

import contextlib
from collections.abc import Iterator

from .. import capi

_watchers: dict[int, dict[str, BaseException]] = {}


def note(message: str, exception: BaseException) -> None:
    """Tell the loads under way which exception a failure's message stands for."""
    for exceptions in _watchers.copy().values():
        exceptions[message] = exception


@contextlib.contextmanager
def watching() -> Iterator[dict[str, BaseException]]:
    """What is noted meanwhile, by message."""
    exceptions: dict[str, BaseException] = {}
    _watchers[id(exceptions)] = exceptions
    try:
        yield exceptions
    finally:
        del _watchers[id(exceptions)]


def attach(error: capi.TritonError, exceptions: dict[str, BaseException]) -> None:
    for message, exception in exceptions.copy().items():
        if message.partition("\n")[0] in str(error):
            error.__cause__ = exception
    exceptions.clear()


@contextlib.contextmanager
def as_cause() -> Iterator[None]:
    """Give the error that the block raises its cause."""
    with watching() as exceptions:
        try:
            yield
        except capi.TritonError as error:
            attach(error, exceptions)
            raise
