"""A data set through a model, with a number of its rows in flight."""

from __future__ import annotations

import copy
import time
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from .. import _native
from .._arguments import to_integer, to_switch
from .._tensor.tensor import TensorLike
from ..capi import InvalidArgumentError, TritonError
from .outputs import allocator_for
from .request import InferenceRequest, MapOptions
from .response import InferenceResponse
from .submit import settings_for

if TYPE_CHECKING:
    import asyncio

    from .model import Model

Row: TypeAlias = "Mapping[str, TensorLike]"

# Rows that never have to wait would otherwise starve the rest of the event loop.
_SECONDS_BETWEEN_YIELDS = 0.001


def iter_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Refuses what is iterable but holds no rows."""
    if isinstance(rows, Mapping | str | bytes):
        raise TypeError(f"rows must be an iterable of dicts, not one {type(rows).__name__}")
    if isinstance(rows, AsyncIterable) and not isinstance(rows, Iterable):
        raise TypeError("rows is an async iterable: use async_map()")
    return iter(rows)


class Bulk:
    """One run of `Model.map` or `Model.async_map`. It checks its arguments at once."""

    def __init__(
        self,
        model: Model,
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
            settings_for(request, signature),
            allocator_for(request, signature),
            self._concurrency,
            to_switch(ordered, "ordered"),
            signature.can_relay,
        )

    def responses(self, rows: Iterator[Row]) -> Generator[InferenceResponse, None, None]:
        take, factory = self._window.take, self._factory
        try:
            while response := take(factory, rows, True):
                yield response if response.error is None else self._failed(response, response.error)
        finally:
            self._window.close()

    async def async_responses(self, rows: Iterator[Row]) -> AsyncGenerator[InferenceResponse, None]:
        import asyncio

        from .._aio.wakeup import readable

        window, factory, now = self._window, self._factory, time.monotonic
        turn_ends = now() + _SECONDS_BETWEEN_YIELDS
        try:
            while (response := window.take(factory, rows, False)) or len(window):
                if response is None:
                    if await readable(window):
                        turn_ends = now() + _SECONDS_BETWEEN_YIELDS
                    continue
                yield response if response.error is None else self._failed(response, response.error)
                if now() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = now() + _SECONDS_BETWEEN_YIELDS
        finally:
            window.close()

    async def responses_to_async_rows(
        self, rows: AsyncIterable[Row]
    ) -> AsyncGenerator[InferenceResponse, None]:
        """A task reads the rows, since the next one may come only after a response."""
        import asyncio

        from .._aio.wakeup import readable

        window, has_room = self._window, asyncio.Event()
        feeder = asyncio.create_task(self._feed(rows, has_room))
        feeder.add_done_callback(lambda _: window.end())
        try:
            while len(window) or not feeder.done():
                if (response := window.take(self._factory, None, False)) is None:
                    await readable(window)
                    continue
                has_room.set()
                yield response if response.error is None else self._failed(response, response.error)
            feeder.result()
        finally:
            window.close()
            feeder.cancel()
            # The source may not be used again until its task has left it.
            await asyncio.gather(feeder, return_exceptions=True)

    async def _feed(self, rows: AsyncIterable[Row], has_room: asyncio.Event) -> None:
        import asyncio

        window, loop = self._window, asyncio.get_running_loop()
        turn_ends: float | None = None

        def flush() -> None:
            nonlocal turn_ends
            turn_ends = None
            window.flush()

        async for row in rows:
            window.add(row)
            if turn_ends is None:
                turn_ends = time.monotonic() + _SECONDS_BETWEEN_YIELDS
                # It runs when this task waits, whether for room or for a row.
                loop.call_soon(flush)
            if len(window) >= self._concurrency:
                has_room.clear()
                await has_room.wait()
            elif time.monotonic() > turn_ends:
                await asyncio.sleep(0)

    def _failed(self, response: InferenceResponse, error: TritonError) -> InferenceResponse:
        error.args = (f"row {response.row}: {error}",)
        error.row = response.row
        if self._raise_on_error:
            # A copy, since its traceback holds these frames and would form a cycle with them.
            raise copy.copy(error) from error.__cause__
        return response
