"""What is asked of a model."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, SupportsIndex, TypeAlias, TypedDict, TypeVar

if TYPE_CHECKING:
    from datetime import timedelta

    import numpy

    from .._native import TensorSource
    from .._telemetry.tracing import TraceTarget
    from .._tensor.memory import Device, MemoryAllocator
    from .._tensor.tensor import TensorLike
    from ..capi import RequestFlag, ResponseAllocator
    from .model import Model
    from .response import InferenceResponse

ParameterValue: TypeAlias = "str | int | float | bool | numpy.generic"

_Method = TypeVar("_Method", bound=Callable[..., object])


class ResponseQueue(Protocol):
    """A `queue.SimpleQueue`, `queue.Queue` or `asyncio.Queue`."""

    def put_nowait(self, item: InferenceResponse, /) -> object: ...


@dataclass
class InferenceRequest:
    """A reusable description of a request. Each submit takes its fields as they are then."""

    model: Model
    request_id: str | SupportsIndex | None = None
    """Returned in each response, as text."""
    flags: RequestFlag | SupportsIndex = 0
    """The request's place in its sequence. `Model.sequence` sets this for you."""
    correlation_id: str | SupportsIndex | None = None
    """The sequence that the request belongs to."""
    priority: SupportsIndex = 0
    """1 is the highest; 0 is the model's default."""
    timeout: SupportsIndex | timedelta = 0
    """Microseconds until the first response, or in the queue if its policy allows an override."""
    inputs: dict[str, TensorLike] = field(default_factory=dict)
    """Writable arrays are copied. A `Tensor` is lent: do not change it before the request ends."""
    parameters: dict[str, ParameterValue] = field(default_factory=dict)
    output_memory_type: Device | None = None
    """Where outputs are allocated, such as `"gpu:0"`. The default is host memory."""
    response_queue: ResponseQueue | None = None
    """Receives every response, errors too, whether or not the iterator is read."""
    requested_outputs: Iterable[str] | None = None
    """The outputs to compute. The default is all."""
    top_k: Mapping[str, SupportsIndex] | None = None
    """How many of each named output's best classes to put in `response.classifications`."""
    output_buffers: Mapping[str, TensorSource] | None = None
    """Writable arrays that the named outputs are written into."""
    output_memory_allocator: MemoryAllocator | ResponseAllocator | None = None
    """Provides the memory of the other outputs."""
    max_buffered: SupportsIndex | None = None
    """How many unread responses may pile up before the model is made to wait."""
    trace: TraceTarget | None = None
    """Receives the request's timings."""


class MapOptions(TypedDict, total=False):
    """The fields of `InferenceRequest` that many rows can share, as keywords."""

    priority: SupportsIndex
    timeout: SupportsIndex | timedelta
    parameters: Mapping[str, ParameterValue]
    output_memory_type: Device | None
    requested_outputs: Iterable[str] | None
    top_k: Mapping[str, SupportsIndex] | None
    output_memory_allocator: MemoryAllocator | ResponseAllocator | None


class RequestOptions(TypedDict, total=False):
    """The fields of `InferenceRequest`, as keywords."""

    request_id: str | SupportsIndex | None
    flags: RequestFlag | SupportsIndex
    correlation_id: str | SupportsIndex | None
    priority: SupportsIndex
    timeout: SupportsIndex | timedelta
    parameters: Mapping[str, ParameterValue]
    output_memory_type: Device | None
    response_queue: ResponseQueue | None
    requested_outputs: Iterable[str] | None
    top_k: Mapping[str, SupportsIndex] | None
    output_buffers: Mapping[str, TensorSource] | None
    output_memory_allocator: MemoryAllocator | ResponseAllocator | None
    max_buffered: SupportsIndex | None
    trace: TraceTarget | None


def shows_request_options(method: _Method) -> _Method:
    """Spell out `**options` for `help()` and notebooks, which do not read `Unpack`."""
    signature = inspect.signature(method)
    *named, options = signature.parameters.values()
    kind = MapOptions if "MapOptions" in options.annotation else RequestOptions
    keywords = [
        inspect.Parameter(
            each.name,
            inspect.Parameter.KEYWORD_ONLY,
            default={} if each.default is dataclasses.MISSING else each.default,
            annotation=each.type,
        )
        for each in dataclasses.fields(InferenceRequest)
        if each.name in kind.__optional_keys__
    ]
    method.__dict__["__signature__"] = signature.replace(parameters=named + keywords)
    return method
