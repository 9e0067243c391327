"""Trace each request, and publish its time in the queue beside Triton's Prometheus metrics."""

import queue
import time

import tritonbind


def slow_double(x):
    time.sleep(0.05)
    return 2 * x


with tritonbind.Server() as server:
    model = server.add_model("double", slow_double, inputs={"x": "FP32"}, outputs={"y": "FP32"})
    family = tritonbind.MetricFamily(
        tritonbind.MetricKind.HISTOGRAM, "queue_seconds", "Time spent waiting for a model"
    )
    waiting = tritonbind.Metric(family, {"model": model.name}, buckets=[0.01, 0.1, 1])

    # A trace is delivered on one of Triton's threads, and may come after the response.
    traces = queue.SimpleQueue()
    calls = [model.infer(inputs={"x": [n]}, request_id=n, trace=traces.put) for n in range(3)]
    for call in calls:
        call.result()
        trace = traces.get()
        waiting.observe(trace.queue_ns / 1e9)
        print(
            f"request {trace.request_id}: "
            f"queued {trace.queue_ns / 1e6:.0f} ms, computed {trace.compute_ns / 1e6:.0f} ms"
        )

    # A web service would return the whole text from its /metrics route.
    for line in server.metrics().splitlines():
        if line.startswith(("nv_inference_request_success", "queue_seconds")):
            print(line)
