"""The OpenTelemetry exporter that `tritonbind serve --trace-config` describes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import CommandError
from .flags import UsageError

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

# As in NVIDIA's program, a level is needed to turn tracing on, and the rate is 1 in 1000.
_DEFAULTS = {"mode": "triton", "level": "OFF", "rate": "1000", "count": "-1"}
_BATCHING = {
    "bsp_max_queue_size": "max_queue_size",
    "bsp_schedule_delay": "schedule_delay_millis",
    "bsp_max_export_batch_size": "max_export_batch_size",
}


@contextlib.contextmanager
def exporting(config: Sequence[tuple[str, ...]]) -> Iterator[Tracer | None]:
    """A tracer, if the flags ask for one. Leaving sends the spans that are left."""
    settings, url, resource = dict(_DEFAULTS), None, {"service.name": "triton-inference-server"}
    batching: dict[str, Any] = {}
    for group, name, value in config:
        if not group and name in settings:
            settings[name] = value
        elif (group, name) == ("opentelemetry", "url"):
            url = value
        elif (group, name) == ("opentelemetry", "resource") and "=" in value:
            resource.update([value.partition("=")[::2]])
        elif group == "opentelemetry" and name in _BATCHING and value.isdecimal():
            batching[_BATCHING[name]] = int(value)
        # Those of Triton's own trace files matter only in that mode, which is refused below.
        elif group != "triton":
            raise UsageError(f"tritonbind does not support --trace-config {group},{name}")
    if settings["level"].upper() == "OFF":
        yield None
        return
    for name, only in (("mode", "opentelemetry"), ("level", "TIMESTAMPS"), ("count", "-1")):
        if settings[name].lower() != only.lower():
            raise UsageError(f"of --trace-config {name}, tritonbind supports only {name}={only}")
    if not settings["rate"].isdecimal():
        raise UsageError("--trace-config rate must be a whole number")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, sampling
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        remedy = "pip install opentelemetry-exporter-otlp-proto-http"
        raise CommandError(f"--trace-config needs another package: {remedy}") from None
    rate = int(settings["rate"])
    sampler = sampling.ParentBasedTraceIdRatio(1 / rate if rate else 0)
    provider = TracerProvider(sampler, Resource.create(resource), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url), **batching))
    try:
        yield provider.get_tracer("tritonbind")
    finally:
        provider.shutdown()
