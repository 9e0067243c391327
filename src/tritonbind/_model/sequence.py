"""Requests that a stateful model sees as one conversation."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, SupportsIndex, TypeVar

from ..capi import DataType, InvalidArgumentError, RequestFlag
from .request import RequestOptions, shows_request_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .._tensor.tensor import TensorLike
    from .model import Model
    from .streams import AsyncResponseIterator, ResponseIterator

_Responses = TypeVar("_Responses")

# Far from the small numbers that people choose, yet within the 32 bits that some models take.
_correlation_ids = itertools.count(2**29 + int.from_bytes(os.urandom(3), "little"))


class Sequence:
    """Gives each request the sequence's id and flags. Make one with `Model.sequence`.

    Triton ends a sequence only with a request, so pass `end=True` with the last one. A sequence
    that is abandoned holds its slot until the model's idle timeout.
    """

    def __init__(self, model: Model, correlation_id: str | SupportsIndex | None = None) -> None:
        if correlation_id is None:
            correlation_id = next(_correlation_ids)
            if DataType.BYTES in model._signature().scheduling.sequence_id_types:
                correlation_id = str(correlation_id)
        if not correlation_id:
            raise InvalidArgumentError("a sequence's correlation_id cannot be 0 or empty")
        self.model = model
        self.correlation_id: str | SupportsIndex = correlation_id
        self._lock = threading.Lock()
        self._started = False
        self._ended = False

    @property
    def ended(self) -> bool:
        """Whether the last request has been submitted."""
        return self._ended

    @shows_request_options
    def infer(
        self,
        inputs: Mapping[str, TensorLike],
        *,
        end: bool = False,
        raise_on_error: bool = True,
        **options: Unpack[RequestOptions],
    ) -> ResponseIterator:
        """Submit the next request, as `Model.infer` does."""
        return self._next(self.model.infer, inputs, end, raise_on_error, options)

    @shows_request_options
    def async_infer(
        self,
        inputs: Mapping[str, TensorLike],
        *,
        end: bool = False,
        raise_on_error: bool = True,
        **options: Unpack[RequestOptions],
    ) -> AsyncResponseIterator:
        """Submit the next request, as `Model.async_infer` does."""
        return self._next(self.model.async_infer, inputs, end, raise_on_error, options)

    def _next(
        self,
        infer: Callable[..., _Responses],
        inputs: Mapping[str, TensorLike],
        end: bool,
        raise_on_error: bool,
        options: RequestOptions,
    ) -> _Responses:
        if "flags" in options or "correlation_id" in options:
            raise TypeError("a sequence sets flags and correlation_id itself")
        with self._lock:
            if self._ended:
                raise InvalidArgumentError(f"sequence {self.correlation_id!r} has ended")
            flags = (not self._started) * RequestFlag.SEQUENCE_START
            flags |= bool(end) * RequestFlag.SEQUENCE_END
            options.update({"flags": flags, "correlation_id": self.correlation_id})
            responses = infer(None, raise_on_error, inputs=inputs, **options)
            self._started, self._ended = True, bool(end)
        return responses
