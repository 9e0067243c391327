"""Continues a caller's trace. Imported only when the endpoints have a tracer."""

import contextlib
from collections.abc import Iterator

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, use_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .._protocol.calls import InferCall
from .._protocol.headers import Headers

_propagator = TraceContextTextMapPropagator()


def start_span(tracer: Tracer, headers: Headers) -> Span:
    """The request's span: under its `traceparent`, or else under the span that is current."""
    names = (b"traceparent", b"tracestate")
    carrier = {name.decode(): headers[name].decode("latin-1") for name in names if name in headers}
    parent = _propagator.extract(carrier) if carrier else None
    return tracer.start_span("InferRequest", parent, SpanKind.SERVER)


@contextlib.contextmanager
def tracing(span: Span, tracer: Tracer, call: InferCall) -> Iterator[None]:
    """Have Triton's timings recorded under `span`, if that was sampled."""
    if span.is_recording():
        call.options["trace"] = tracer
    with use_span(span, record_exception=False, set_status_on_exception=False):
        yield


def end_span(span: Span, error: BaseException | None) -> None:
    if error is not None:
        span.set_status(StatusCode.ERROR, type(error).__name__)
    span.end()
