"""Our workers beside NVIDIA's, in one run: `python -m tools.benchmarks.workers`."""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy

import tritonbind
from tests.support import write_model
from tools.benchmarks.comparison import MIB, Case, interleave
from tools.benchmarks.stacks import Stack, python_config, write_models

CASES = [
    Case("window", "64 small requests in flight", "requests", 6400, ("python_identity", 16, 64)),
    Case("single", "One small request at a time", "requests", 2000, ("python_identity", 16, 1)),
    Case("large", "4 MiB each way", "requests", 200, ("python_identity", 4 * MIB, 1)),
    Case("load", "Loading a model", "loads", 1, ("python_spare",)),
]
_IDENTITY = Path(__file__).with_name("identity_model.py").read_text()
# About 2 ms of pure Python for each request.
_BUSY = _IDENTITY.replace("responses = []", "responses = [i for i in range(10**5) if i < 0]")
_MORTAL = _IDENTITY.replace(
    "responses = []",
    'responses = [] if requests[0].request_id() != "die" else __import__("os")._exit(1)',
)


def beside_nvidia(folder, cases, rounds):
    options = {"model_control_mode": "explicit", "startup_models": ["python_identity"]}
    stacks = {
        "own": Stack("tritonbind", "worker", folder, **options),
        "subprocess": Stack("tritonbind", "subprocess", folder, **options),
    }
    yield "| Work | Our worker | NVIDIA's | Speed-up |"
    yield "|---|--:|--:|--:|"
    try:
        for case in cases:
            figures = interleave(case._replace(baseline="subprocess", has_c=False), stacks, rounds)
            own, other = figures["own"], figures["baseline"]
            yield f"| {case.title} | {own} | {other} | {other.median / own.median:.1f}x |"
    finally:
        for stack in stacks.values():
            stack.close()
    yield ""


def ask(model, count, length=16):
    """Seconds for `count` requests, 50 at a time."""
    inputs, start = {"INPUT0": numpy.ones(length, numpy.float32)}, time.perf_counter()
    for _ in range(count // 50):
        for responses in [model.infer(inputs=inputs) for _ in range(50)]:
            assert responses.result().outputs["OUTPUT0"].shape == (length,)
    return time.perf_counter() - start


def write_busy_models(folder):
    for count in (1, 2):
        config = python_config(instances=count)
        write_model(folder, f"busy_{count}", config, files={"1/model.py": _BUSY})


def two_instances(server, rounds):
    one, two = server.load("busy_1"), server.load("busy_2")
    ratio = statistics.median(ask(one, 200) / ask(two, 200) for _ in range(rounds))
    return f"Two instances of a pure-Python model: {ratio:.2f} times the throughput of one"


def usage():
    """Resident MiB of this process and of its workers, and its descriptors."""

    def resident(pid):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    time.sleep(2.5)  # Free shared memory is given back within two seconds.
    gc.collect()
    stats = (path.read_text() for path in Path("/proc/self/task").glob("*/children"))
    workers = sum(map(resident, " ".join(stats).split()))
    return numpy.array([resident("self"), workers, len(os.listdir("/proc/self/fd"))])


def growth(what, before):
    host, workers, descriptors = usage() - before
    return (
        f"Over {what}: {host:+.1f} MiB in the host, {workers:+.1f} MiB in the worker, "
        f"{descriptors:+.0f} descriptors"
    )


def endurance(server, requests, crashes):
    model = server.load("mortal")

    def crash():
        inputs = {"INPUT0": [0]}
        assert model.infer(inputs=inputs, request_id="die", raise_on_error=False).result().error
        ask(model, 50, 5000)

    crash()
    ask(model, 2000)
    before = usage()
    ask(model, requests // 2)
    ask(model, requests // 2, 5000)
    yield growth(f"{requests:,} requests", before)
    before = usage()
    for _ in range(crashes):
        crash()
    yield growth(f"{crashes} crashes", before)


def main():
    everything = [*(case.key for case in CASES), "instances", "endurance"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--rounds", type=int, default=7, help="measured rounds, at least 2")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--crashes", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{os.cpu_count()} cores. Median µs, ± half the interquartile range (CPU µs).\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_models(folder, with_minilm=False)
        write_busy_models(folder)
        for model, source in {"python_spare": _IDENTITY, "mortal": _MORTAL}.items():
            write_model(folder, model, python_config(), files={"1/model.py": source})
        if cases := [case for case in CASES if case.key in arguments.only]:
            for line in beside_nvidia(folder, cases, arguments.rounds):
                print(line)
        options = {"model_control_mode": "explicit", "python_backend": "worker", "log_error": False}
        with tritonbind.Server(model_repository=folder, **options) as server:
            if "instances" in arguments.only:
                print(f"- {two_instances(server, arguments.rounds)}")
            if "endurance" in arguments.only:
                for line in endurance(server, arguments.requests, arguments.crashes):
                    print(f"- {line}")


if __name__ == "__main__":
    main()
