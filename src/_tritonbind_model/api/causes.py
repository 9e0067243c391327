"""Shows a client the exception that a model in its own process has raised."""

from __future__ import annotations

from collections.abc import Iterator


class Cause:
    """Lives for as long as a client's error does, so that an unload can find the exception."""

    def __init__(self, exception: BaseException) -> None:
        self._exception = exception

    def __call__(self, error: Exception) -> None:
        error.__cause__ = self._exception
        vars(error)["_cause"] = self

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled error has no cause."""
        return type(None), ()

    def drop_frames(self) -> None:
        """They hold the model and its weights."""
        for each in _chain(self._exception):
            each.__traceback__ = None
            if isinstance(each, AttributeError):
                each.obj = None


def _chain(exception: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while exception is not None and id(exception) not in seen:
        seen.add(id(exception))
        yield exception
        exception = exception.__cause__ or exception.__context__
