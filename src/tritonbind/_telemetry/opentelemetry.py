"""Turns traces into OpenTelemetry spans. Imported only when a request is given a tracer."""

import json
import time
from collections.abc import Callable
from typing import cast

from opentelemetry.context import Context, get_current
from opentelemetry.trace import Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .tracing import Trace

_STAGES = {"queue": ("QUEUE_START", "COMPUTE_START"), "compute": ("COMPUTE_START", "COMPUTE_END")}


def span_exporter(tracer: object) -> Callable[[Trace], None]:
    """Return a function that records a trace under the span that is current now."""
    context = get_current()
    clock_offset = time.time_ns() - time.monotonic_ns()
    return lambda trace: _export(cast(Tracer, tracer), trace, context, clock_offset)


def current_context() -> str:
    """The headers that continue the current span's trace, as the JSON that NVIDIA's models read."""
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return json.dumps(headers) if headers else ""


def _export(tracer: Tracer, trace: Trace, context: Context, clock_offset: int) -> None:
    times = {name: moment + clock_offset for name, moment in trace.timestamps.items()}
    attributes: dict[str, str | int] = {
        "triton.model_name": trace.model_name,
        "triton.model_version": trace.model_version,
        "triton.request_id": trace.request_id,
    }
    span = tracer.start_span(
        trace.model_name, context, attributes=attributes, start_time=min(times.values())
    )
    for name in sorted(times, key=times.__getitem__):
        span.add_event(name, timestamp=times[name])
    inside = set_span_in_context(span, context)
    for stage, (start, end) in _STAGES.items():
        if start in times and end in times:
            tracer.start_span(stage, inside, start_time=times[start]).end(times[end])
    for child in trace.children:
        _export(tracer, child, inside, clock_offset)
    span.end(max(times.values()))
