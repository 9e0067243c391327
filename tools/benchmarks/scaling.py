"""How tritonbind's cost and memory grow with load, and what it uses when idle."""

import asyncio
import collections
import contextlib
import gc
import os
import statistics
import time
from pathlib import Path

import tritonbind
from tests.support import backend_directory, model_repository
from tools.benchmarks.worker import measure
from tools.benchmarks.workloads import PythonClient, floats

_WARM_UP_SHARE = 0.2


def report(rounds, requests):
    """Yield lines of text."""
    options = {"model_repository": model_repository(), "backend_directory": backend_directory()}
    with tritonbind.Server(**options) as server:
        client = PythonClient(tritonbind, server)
        for title, small, large in (
            (
                "request, 1,000 and 10,000 in flight",
                ("requests", 50_000, ("identity", 16, 1000)),
                ("requests", 50_000, ("identity", 16, 10_000)),
            ),
            (
                "response, streams of 20,000 and 200,000",
                ("stream", 20_000, ()),
                ("stream", 200_000, ()),
            ),
        ):
            pairs = [
                [measure(client, *load)["wall"] * 1e6 for load in (small, large)]
                for _ in range(rounds)
            ]
            first, second = map(statistics.median, zip(*pairs, strict=True))
            yield f"Cost of a {title}: {first:.1f} and {second:.1f} µs ({second / first:.2f}x)"
        for title, share in _idle_cpu(server):
            yield f"CPU use {title}: {share:.3%}"
    with tritonbind.Server(**options) as server:
        growth = _memory_growth(server, requests)
        yield f"Memory growth over {requests:,} mixed requests: {growth / 1e6:.2f} MB"


def _idle_cpu(server, seconds=3):
    def share(wait):
        time.sleep(0.2)
        start = time.process_time()
        wait()
        return (time.process_time() - start) / seconds

    yield "when idle", share(lambda: time.sleep(seconds))

    # The fixture backend polls while it waits, which would be counted too.
    def sleep(x):
        time.sleep(seconds)
        return x

    model = server.add_model("sleep", sleep, inputs={"x": "FP32"}, outputs={"y": "FP32"})
    options = {"inputs": {"x": floats(16)}}
    yield "in a blocked read", share(lambda: model.infer(**options).result())
    yield "in an awaited read", share(lambda: asyncio.run(model.async_infer(**options).result()))


def _resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _memory_growth(server, requests):
    identity, stream = server.model("identity"), server.model("stream")
    traces = collections.deque(maxlen=1)

    def ten_requests():
        inputs = {"INPUT0": floats(16)}
        with contextlib.suppress(tritonbind.InvalidArgumentError):
            identity.infer(inputs={"INPUT0": floats(16).reshape(4, 4)}, trace=traces.append)
            raise AssertionError("Triton accepted the wrong rank")
        identity.infer(inputs=inputs)
        next(stream.infer(inputs=inputs))
        cancelled = identity.infer(inputs=inputs, raise_on_error=False)
        cancelled.cancel()
        pending = [identity.infer(inputs=inputs) for _ in range(5)]
        pending += [cancelled, identity.infer(inputs=inputs, trace=traces.append)]
        for each in pending:
            each.result()

    for _ in range(int(requests * _WARM_UP_SHARE) // 10):
        ten_requests()
    before = _resident_bytes()
    for _ in range(requests // 10):
        ten_requests()
    return _resident_bytes() - before
