"""A data set through a model, with a number of its rows in flight."""

from __future__ import annotations

import copy
import threading
from collections.abc import AsyncIterable, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from .. import _native
from .._arguments import to_integer, to_switch
from .._tensor.tensor import TensorLike
from ..capi import InvalidArgumentError
from .outputs import allocator_for
from .request import InferenceRequest, MapOptions
from .response import InferenceResponse
from .submit import settings_for

if TYPE_CHECKING:
    from .model import Model

Row: TypeAlias = "Mapping[str, TensorLike]"


def iter_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Refuses what is iterable but holds no rows."""
    if isinstance(rows, Mapping | str | bytes):
        raise TypeError(f"rows must be an iterable of dicts, not one {type(rows).__name__}")
    if isinstance(rows, AsyncIterable) and not isinstance(rows, Iterable):
        raise TypeError("rows is an async iterable: use async_map()")
    return iter(rows)


class Bulk:
    """One run of `Model.map` or `Model.async_map`. It checks its arguments at once.

    It is not written as a generator, which a timeout or Ctrl-C would end as if it were complete.
    """

    def __init__(
        self,
        model: Model,
        rows: Any,
        concurrency: object,
        ordered: object,
        raise_on_error: object,
        options: MapOptions,
    ) -> None:
        if unknown := sorted(options.keys() - MapOptions.__optional_keys__):
            raise TypeError(f"map() takes no {unknown[0]!r}")
        self._factory, signature = model._responses, model._signature()
        if signature.is_decoupled:
            raise InvalidArgumentError(
                f"model {model.name!r} is decoupled, and map() needs one response for each row"
            )
        request = InferenceRequest(model, **options)  # type: ignore[arg-type]
        self._raise_on_error = to_switch(raise_on_error, "raise_on_error")
        self._concurrency = to_integer(concurrency, "concurrency", 1)
        self._window = _native.Window(
            model._running(),
            model.name,
            model.version,
            signature.convert,
            settings_for(request, signature, {}),
            allocator_for(request, {}),
            self._concurrency,
            to_switch(ordered, "ordered"),
            signature.can_relay,
            signature.largest_merge,
        )
        self._rows = rows
        self._is_closed = False
        # The window is for one thread at a time.
        self._in_use = threading.Lock()

    def _end(self) -> None:
        self._is_closed, self._rows = True, None
        self._window.close()

    def _checked(self, response: InferenceResponse) -> InferenceResponse:
        if (error := response.error) is None:
            return response
        error.args = (f"row {response.row}: {error}",)
        error.row = response.row
        if self._raise_on_error:
            self._end()
            # A copy, since its traceback holds these frames and would form a cycle with them.
            raise copy.copy(error) from error.__cause__
        return response


class Responses(Bulk, Generator[InferenceResponse, None, None]):
    """What `Model.map` gives."""

    def __next__(self) -> InferenceResponse:
        if not self._in_use.acquire(False):
            raise ValueError("generator already executing")
        try:
            if self._is_closed or not (
                response := self._window.take(self._factory, self._rows, True)
            ):
                self._end()
                raise StopIteration
            return response if response.error is None else self._checked(response)
        finally:
            self._in_use.release()
            # A traceback would keep this object, and so put off cancelling its requests.
            del self

    def send(self, value: None) -> InferenceResponse:
        return next(self)

    def throw(self, error: Any, *_: Any) -> NoReturn:
        self.close()
        raise error

    def close(self) -> None:
        if not self._in_use.acquire(False):
            raise ValueError("generator already executing")
        try:
            self._end()
        finally:
            self._in_use.release()
