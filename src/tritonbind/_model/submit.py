"""Submitting a request that has more than inputs."""

from __future__ import annotations

import datetime
import warnings
from collections.abc import Mapping
from typing import TypeVar

from .. import _native
from .._arguments import to_flags, to_integer
from .._telemetry.tracing import begin_trace
from ..capi import DataType, InvalidArgumentError, RequestFlag
from .ensemble import prunes_wrongly
from .outputs import Buffers, allocator_for, buffers_of
from .request import InferenceRequest
from .response_queue import feeder
from .signature import Signature

_Value = TypeVar("_Value")


def submit(
    request: InferenceRequest, signature: Signature, burst: _native.Burst | None = None
) -> _native.Stream:
    """Check every field, then submit. Nothing reaches the model if a field is refused."""
    model = request.model
    server = model._running()
    buffers = buffers_of(request, signature)
    settings = settings_for(request, signature, buffers)
    allocator = allocator_for(request, buffers)
    feed = None
    if request.response_queue is not None:
        feed = feeder(request.response_queue, model)
    # A model that calls another gives the request that it serves, whose trace becomes the parent.
    parent = request.trace if isinstance(request.trace, _native.TraceParent) else None
    return _native.submit(
        server,
        model.name,
        model.version,
        _to_dict(request.inputs, "inputs"),
        signature.convert,
        settings,
        burst,
        allocator,
        None if request.trace is None or parent else begin_trace(request.trace),
        parent,
        feed,
    )


def settings_for(
    request: InferenceRequest, signature: Signature, buffers: Buffers
) -> _native.RequestSettings:
    request_id, correlation_id, timeout = (
        request.request_id,
        request.correlation_id,
        request.timeout,
    )
    if not isinstance(request_id, str | None):
        request_id = str(to_integer(request_id, "request_id", -(2**63)))
    if not isinstance(correlation_id, str | None):
        correlation_id = to_integer(correlation_id, "correlation_id")
    if correlation_id:
        signature.scheduling.require_sequence_id(correlation_id)
    if isinstance(timeout, datetime.timedelta):
        timeout = timeout // datetime.timedelta(microseconds=1)
    timeout = to_integer(timeout, "timeout, in microseconds,")
    top_k = _top_k(request, signature)
    outputs = _outputs(request, signature, top_k)
    limit = request.max_buffered
    return _native.RequestSettings(
        request_id=request_id or "",
        flags=to_flags(RequestFlag, request.flags, "flags"),
        correlation_id=correlation_id or 0,
        priority=_priority(request, signature),
        timeout=timeout,
        has_deadline=timeout > 0 and timeout >= signature.scheduling.queue_timeout,
        lends_inputs=signature.lends_inputs,
        buffer_types={
            name: view.data_type
            for name, view in buffers.items()
            if view.data_type is not DataType.UINT8
        },
        parameters=_to_dict(request.parameters, "parameters"),
        outputs=outputs,
        computes_all=bool(outputs) and prunes_wrongly(signature.steps, outputs),
        top_k=top_k,
        is_batched=signature.is_batched,
        max_buffered=0 if limit is None else to_integer(limit, "max_buffered", 1),
        **signature.scheduling.guards,
    )


def _to_dict(mapping: Mapping[str, _Value] | None, what: str) -> dict[str, _Value]:
    if type(mapping) is dict:
        return mapping
    if not isinstance(mapping, Mapping | None):
        raise TypeError(f"{what} must map names to values, not be a {type(mapping).__name__}")
    return dict(mapping or {})


def _priority(request: InferenceRequest, signature: Signature) -> int:
    """Triton would silently use the default in place of a priority that the model lacks."""
    priority, levels = to_integer(request.priority, "priority"), signature.priority_levels
    if levels and priority > levels:
        raise InvalidArgumentError(f"priority is {priority}, but the model has {levels} levels")
    if priority and levels == 0:
        message = f"priority has no effect: model {request.model.name!r} has no priority levels"
        warnings.warn(message, RuntimeWarning, stacklevel=6)
    return priority


def _top_k(request: InferenceRequest, signature: Signature) -> dict[str, int]:
    counts = {}
    for name, count in _to_dict(request.top_k, "top_k").items():
        signature.require_output(name, "top_k")
        if signature.outputs[name] is DataType.BYTES:
            raise InvalidArgumentError(f"top_k names {name!r}, which is not numeric")
        counts[name] = to_integer(count, f"top_k[{name!r}]", 1)
    return counts


def _outputs(request: InferenceRequest, signature: Signature, top_k: dict[str, int]) -> list[str]:
    given = request.requested_outputs
    if given is None:
        return []
    names = [given] if isinstance(given, str) else list(given)
    if not names:
        raise InvalidArgumentError("requested_outputs is empty: pass None for all outputs")
    for name in names:
        signature.require_output(name, "requested_outputs")
    return list(dict.fromkeys([*names, *top_k, *(request.output_buffers or ())]))
