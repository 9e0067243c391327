"""Reading the responses of one request, by iterating or as a single result."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, NoReturn

from typing_extensions import Self

from .._aio.wakeup import readable
from .._native import Stream
from ..capi import InvalidArgumentError
from .response import InferenceResponse, renewed

if TYPE_CHECKING:
    from .model import Model

# A reader that never has to wait would otherwise starve the rest of its event loop.
_RESPONSES_BETWEEN_YIELDS = 128


class _Responses:
    __slots__ = (
        "__weakref__",
        "_is_decoupled",
        "_model",
        "_raise_on_error",
        "_result",
        "_stream",
        "_unbroken",
    )

    def __init__(self, model: Model, stream: Stream, raise_on_error: bool) -> None:
        self._model = model
        self._stream = stream
        self._raise_on_error = raise_on_error
        self._is_decoupled = False
        self._result: InferenceResponse | None = None
        self._unbroken = 0

    def cancel(self) -> None:
        """Ask the model to stop. What it has sent can still be read, and then its verdict."""
        self._stream.cancel()

    def close(self) -> None:
        """Cancel the request if it has not ended, and discard what is unread."""
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    def _refuse_result(self) -> NoReturn:
        raise InvalidArgumentError(
            f"model {self._model.name!r} is decoupled and may send any number of responses: "
            "iterate over them"
        )

    def _only(self, timeout: float | None) -> InferenceResponse:
        if self._result is None:
            if self._stream.finished:
                raise InvalidArgumentError("the response was already read, or the stream closed")
            raise TimeoutError(f"model {self._model.name!r} did not answer within {timeout} s")
        if self._result.error is not None and self._raise_on_error:
            raise renewed(self._result.error)
        return self._result


class ResponseIterator(_Responses):
    """The responses of `Model.infer`. Any number of threads may read; each response comes once.

    Closing it, or dropping it after reading from it, cancels a request that has not ended.
    """

    __slots__ = ()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InferenceResponse:
        response = self._stream.take(self._model._responses, None)
        if response is None:
            raise StopIteration
        if response.error is not None and self._raise_on_error:
            raise renewed(response.error)
        return response

    def result(self, timeout: float | None = None) -> InferenceResponse:
        """The one response of a model that is not decoupled.

        After `timeout` seconds it raises `TimeoutError`; the request goes on and can be read later.
        """
        if self._result is None:
            if self._is_decoupled:
                self._refuse_result()
            if response := self._stream.take(self._model._responses, timeout):
                self._result = response
        return self._only(timeout)


class AsyncResponseIterator(_Responses):
    """The responses of `Model.async_infer`. Awaiting it gives `result()`.

    A read that is cancelled loses nothing. Closing the iterator, or dropping it after reading from
    it, cancels a request that has not ended.
    """

    __slots__ = ()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> InferenceResponse:
        try:
            self._unbroken += 1
            if self._unbroken > _RESPONSES_BETWEEN_YIELDS:
                self._unbroken = 0
                await asyncio.sleep(0)
            while (response := self._stream.take(self._model._responses, 0.0)) is None:
                if self._stream.finished:
                    raise StopAsyncIteration
                self._unbroken = 0
                await readable(self._stream)
            if response.error is not None and self._raise_on_error:
                raise renewed(response.error)
            return response
        finally:
            # A traceback would keep this object, and so put off cancelling the request.
            del self

    async def result(self, timeout: float | None = None) -> InferenceResponse:
        """The one response of a model that is not decoupled.

        After `timeout` seconds it raises `TimeoutError`; the request goes on and can be read later.
        """
        try:
            if self._result is None:
                if self._is_decoupled:
                    self._refuse_result()
                if (response := self._stream.take(self._model._responses, 0.0)) is None:
                    await (
                        readable(self._stream)
                        if timeout is None
                        else _readable_within(self._stream, timeout)
                    )
                    response = self._stream.take(self._model._responses, 0.0)
                if response:
                    self._result = response
            return self._only(timeout)
        finally:
            del self

    def __await__(self) -> Generator[object, None, InferenceResponse]:
        return self.result().__await__()

    async def aclose(self) -> None:
        """The same as `close`, for `contextlib.aclosing`."""
        self._stream.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stream.close()


async def _readable_within(stream: Stream, timeout: float) -> None:
    waiting = asyncio.ensure_future(readable(stream))
    del stream
    try:
        await asyncio.wait([waiting], timeout=timeout)
    finally:
        waiting.cancel()
