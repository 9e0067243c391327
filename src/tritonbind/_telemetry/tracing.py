"""Per-request traces, for `infer(trace=...)`."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from .. import capi
from ..capi import InferenceTraceActivity


@dataclass
class Trace:
    """What one model did for one request."""

    id: int
    parent_id: int
    """The `id` of the trace whose model made this request, or 0."""
    model_name: str
    model_version: int
    request_id: str
    timestamps: dict[str, int] = field(default_factory=dict)
    """When each stage, such as `QUEUE_START`, was reached, on the clock of `time.monotonic_ns`."""
    children: list["Trace"] = field(default_factory=list)
    """The steps of an ensemble, or the requests that a Python model made, as they began."""

    @property
    def duration_ns(self) -> int:
        """The time from the first timestamp to the last."""
        return max(self.timestamps.values()) - min(self.timestamps.values())

    @property
    def queue_ns(self) -> int | None:
        """The time spent waiting for the model, or None if it never ran."""
        return self._between("QUEUE_START", "COMPUTE_START")

    @property
    def compute_ns(self) -> int | None:
        """The time spent in the model, or None if the backend reported none."""
        return self._between("COMPUTE_START", "COMPUTE_END")

    def _between(self, start: str, end: str) -> int | None:
        times = self.timestamps
        return times[end] - times[start] if start in times and end in times else None


class _OpenTelemetryTracer(Protocol):
    def start_span(self, name: str) -> object: ...


TraceTarget: TypeAlias = Callable[[Trace], object] | _OpenTelemetryTracer
"""A function that gets the finished `Trace`, or an OpenTelemetry tracer that gets its spans."""


def begin_trace(target: TraceTarget) -> capi.InferenceTrace:
    """Make the trace of one request. Call it on the thread that submits the request."""
    deliver: Callable[[Trace], object]
    context = ""
    if hasattr(target, "start_span"):
        from .opentelemetry import current_context, span_exporter

        deliver, context = span_exporter(target), current_context()
    elif callable(target):
        deliver = target
    else:
        raise TypeError(
            f"trace must be a function that takes a Trace, or an OpenTelemetry tracer, "
            f"not {target!r}"
        )
    tree = _Tree(deliver, context)
    level = capi.InferenceTraceLevel.TIMESTAMPS
    return capi.InferenceTrace(level, 0, tree.on_activity, tree.on_release, None)


class _Tree:
    """Gathers a root trace and its descendants, which Triton releases in any order."""

    def __init__(self, deliver: Callable[[Trace], object], context: str) -> None:
        self._deliver = deliver
        self._context = context
        self._lock = threading.Lock()
        self._records: dict[int, Trace] = {}
        self._unreleased: set[int] = set()
        self._root: Trace | None = None

    def on_activity(
        self, trace: capi.InferenceTrace, activity: InferenceTraceActivity, time_ns: int, _: object
    ) -> None:
        name = activity.name
        # Here, since the trace of a step or of a call does not inherit it.
        if self._context and activity == InferenceTraceActivity.REQUEST_START:
            trace.context = self._context
        if activity == InferenceTraceActivity.CUSTOM_ACTIVITY:
            # Triton keeps the names of these in the context, by their timestamps.
            name = json.loads(trace.context or "{}").get(str(time_ns), name)
        new = Trace(
            trace.id, trace.parent_id, trace.model_name, trace.model_version, trace.request_id
        )
        with self._lock:
            record = self._records.setdefault(new.id, new)
            record.timestamps[name] = time_ns
            if record is new:
                self._unreleased.add(new.id)
                if new.parent_id == 0:
                    self._root = new
                elif parent := self._records.get(new.parent_id, self._root):
                    parent.children.append(new)

    def on_release(self, trace: capi.InferenceTrace, _: object) -> None:
        trace_id = trace.id
        with self._lock:
            self._unreleased.discard(trace_id)
            if self._unreleased or self._root is None:
                return
            root, self._root = self._root, None
            self._records.clear()
        self._deliver(root)
