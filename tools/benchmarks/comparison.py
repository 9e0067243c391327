"""tritonbind against its baselines, in interleaved rounds."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tools.benchmarks.stacks import Stack, official_env, own_env, write_models

MIB = 2**20 // 4  # In floats.


class Case(NamedTuple):
    key: str
    title: str
    workload: str
    count: int
    arguments: tuple = ()
    baseline: str = "official"
    has_c: bool = True


CASES = [
    Case("window", "64 requests in flight", "requests", 12_800, ("identity", 16, 64)),
    Case("tasks", "64 asyncio tasks", "tasks", 6400, ("identity", 16, 64)),
    Case("map", "map, 64 in flight", "map", 12_800, ("identity", 16, 64)),
    Case("async-map", "async_map, 64 in flight", "async_map", 12_800, ("identity", 16, 64)),
    Case("stream", "Stream of 20,000 responses", "stream", 20_000),
    Case("async-stream", "The same, async", "async_stream", 20_000),
    Case("single", "One request at a time", "requests", 3000, ("identity", 16, 1)),
    Case("encode", "BYTES encode, 100,000", "encode", 100_000, has_c=False),
    Case("decode", "BYTES decode, 100,000", "decode", 100_000, has_c=False),
    Case("large", "64 MiB tensor", "requests", 8, ("identity", 64 * MIB, 1)),
    Case(
        "python",
        "Python model, 64 in flight",
        "requests",
        6400,
        ("python_identity", 16, 64),
        "subprocess",
        False,
    ),
    Case(
        "python-map",
        "Python model, map",
        "map",
        6400,
        ("python_identity", 16, 64),
        "subprocess",
        False,
    ),
    Case(
        "python-large",
        "Python model, 4 MiB",
        "requests",
        200,
        ("python_identity", 4 * MIB, 1),
        "subprocess",
        False,
    ),
    Case("minilm", "MiniLM, 8 threads", "embed", 240, (8,), has_c=False),
]


class Figure(NamedTuple):
    """Microseconds for one unit of work."""

    median: float
    spread: float  # The interquartile range, as a share of the median.
    cpu: float

    def __str__(self):
        digits = 3 if self.median < 1 else 1 if self.median < 1000 else 0
        return f"{self.median:,.{digits}f} ±{self.spread / 2:.0%} ({self.cpu:,.{digits}f})"

    @staticmethod
    def of(samples):
        low, median, high = statistics.quantiles([each["wall"] for each in samples], n=4)
        cpu = statistics.median(each["cpu"] for each in samples)
        return Figure(median * 1e6, (high - low) / median, cpu * 1e6)


def compare(cases, rounds):
    """Yield each case with the figures of "own", "baseline" and perhaps "c"."""
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder), with_minilm=any(case.key == "minilm" for case in cases))
        stacks = {
            "own": Stack("tritonbind", "in_process", folder),
            "subprocess": Stack("tritonbind", "subprocess", folder),
            "official": Stack("tritonserver", "subprocess", folder),
        }
        try:
            for case in cases:
                yield case, interleave(case, stacks, rounds)
        finally:
            for stack in stacks.values():
                stack.close()


def interleave(case, stacks, rounds):
    runners = {"own": (stacks["own"], "python"), "baseline": (stacks[case.baseline], "python")}
    if case.has_c:
        runners["c"] = (stacks["own"], "c")
    samples = {name: [] for name in runners}
    for _ in range(1 + rounds):
        for name, (stack, client) in runners.items():
            samples[name].append(stack.measure(client, case.workload, case.count, case.arguments))
    # The first round only warms up.
    return {name: Figure.of(taken[1:]) for name, taken in samples.items()}


def import_times(rounds):
    """Median milliseconds to import each package, with NumPy already imported."""
    source = (
        "import numpy, time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    )
    environments = {"tritonbind": own_env(), "tritonserver": official_env()}
    samples = {package: [] for package in environments}
    with tempfile.TemporaryDirectory() as cache:
        # Both packages get bytecode, which the first round writes.
        common = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(1 + rounds):
            for package, env in environments.items():
                command = [sys.executable, "-c", source.format(package)]
                samples[package].append(float(subprocess.check_output(command, env=common | env)))
    return {package: 1e3 * statistics.median(taken[1:]) for package, taken in samples.items()}
