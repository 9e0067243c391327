import asyncio
import gc
import pickle
import queue
import sys
import time
import weakref

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tritonbind
from tests.support import wait_until

INPUTS = {"INPUT0": [1.0]}


def test_a_trace_has_the_requests_timings(server):
    traces = queue.SimpleQueue()
    before = time.monotonic_ns()
    model = server.model("identity")
    model.infer(inputs=INPUTS, request_id="é", parameters={"delay_ms": 20}, trace=traces.put)
    trace = traces.get(timeout=10)
    assert (trace.model_name, trace.model_version, trace.request_id) == ("identity", 1, "é")
    assert before <= trace.timestamps["REQUEST_START"] <= time.monotonic_ns()
    assert trace.duration_ns >= trace.queue_ns + trace.compute_ns >= 20_000_000
    assert pickle.loads(pickle.dumps(trace)) == trace


def test_every_ensemble_trace_comes_once_with_its_finished_steps(server):
    traces = []
    model = server.model("ensemble")
    held = [model.infer(inputs=INPUTS, request_id=n, trace=traces.append) for n in range(200)]
    wait_until(lambda: len(traces) >= len(held))
    assert sorted(int(trace.request_id) for trace in traces) == list(range(200))
    for trace in traces:
        first, second = trace.children
        assert first.parent_id == second.parent_id == trace.id
        assert first.timestamps["COMPUTE_START"] < second.timestamps["COMPUTE_START"]
        assert "REQUEST_END" in first.timestamps and "REQUEST_END" in second.timestamps
        assert trace.compute_ns is None


@pytest.mark.parametrize("name", ["error", "stream"])
def test_failed_and_decoupled_requests_are_traced(server, name):
    traces = queue.SimpleQueue()
    server.model(name).infer(inputs=INPUTS, trace=traces.put)
    assert traces.get(timeout=10).model_name == name


def test_the_target_is_let_go_of_after_served_and_refused_requests(server):
    def target(trace):
        pass

    gone = weakref.ref(target)
    server.model("ensemble").infer(inputs=INPUTS, trace=target).result()
    with pytest.raises(tritonbind.InvalidArgumentError):
        server.model("identity").infer(inputs={}, trace=target)
    del target
    wait_until(lambda: (gc.collect(), gone())[1] is None)


def test_a_target_that_raises_does_no_harm(server, monkeypatch):
    errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda args: errors.append(args.exc_type))
    assert server.model("identity").infer(inputs=INPUTS, trace=lambda _: 1 / 0).result().outputs
    wait_until(lambda: errors == [ZeroDivisionError])


def test_other_targets_are_refused(server):
    with pytest.raises(TypeError, match="OpenTelemetry tracer"):
        server.model("identity").infer(inputs=INPUTS, trace=True)


def test_spans_lie_under_each_tasks_own_span(server):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")

    async def call(name):
        with tracer.start_as_current_span(name):
            await server.model("ensemble").async_infer(inputs=INPUTS, request_id=name, trace=tracer)

    async def main():
        await asyncio.gather(call("a"), call("b"))

    asyncio.run(main())
    wait_until(lambda: len(exporter.get_finished_spans()) == 2 * 8)
    spans = exporter.get_finished_spans()

    def children(parent):
        return [s for s in spans if s.parent and s.parent.span_id == parent.context.span_id]

    for caller in (span for span in spans if span.parent is None):
        (ensemble,) = children(caller)
        assert ensemble.attributes["triton.request_id"] == caller.name
        assert caller.start_time - 1e6 <= ensemble.start_time <= caller.end_time
        assert [step.name for step in children(ensemble)] == ["identity", "identity"]
        assert [stage.name for stage in children(children(ensemble)[0])] == ["queue", "compute"]
