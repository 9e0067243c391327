"""Measures `tritonbind serve` beside NVIDIA's server program, and prints Markdown.

    python -m tools.benchmarks.serving

The load comes from h2load (Debian's nghttp2-client). The figure is the CPU time that the server's
processes spend on one request. The two servers take turns, and each figure is a median of rounds.
"""

import argparse
import contextlib
import json
import os
import platform
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

import numpy

from tests.support import nvidia_backend_env
from tests.support.environments import nvidia_frontend_env
from tests.support.serving import nvidia_program, own_program
from tools.benchmarks.stacks import _backends, write_models
from tritonbind.config._protos import message_class

MODELS = {"python": "python_identity", "native": "identity"}
SMALL, LARGE = 16, 1 << 20
LEGEND = """CPU is µs for a request, and the ratio is NVIDIA's over ours.
Latency is in ms, median / 99%.
"""


class Case(NamedTuple):
    model: str
    wire: str
    elements: int
    in_flight: int
    requests: int

    @property
    def key(self):
        suffix = "-large" if self.elements == LARGE else "-alone" if self.in_flight == 1 else ""
        return f"{self.model}-{self.wire}{suffix}"


CASES = [
    *(Case(model, wire, SMALL, 32, 3200) for model in MODELS for wire in ("binary", "json")),
    *(Case(model, "grpc", SMALL, 32, 1920) for model in MODELS),
    *(Case("python", wire, SMALL, 1, 1000) for wire in ("binary", "grpc")),
    *(Case(model, wire, LARGE, 32, 64) for model in MODELS for wire in ("binary", "grpc")),
]


class Figure(NamedTuple):
    cpu: float
    median: float
    p99: float


def request_of(case):
    """The body and the headers, as tritonclient would send them."""
    array = numpy.random.default_rng(0).random(case.elements, numpy.float32)
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [case.elements]}
    if case.wire == "json":
        body = json.dumps({"inputs": [{**tensor, "data": array.tolist()}]})
        return body.encode(), ["content-type: application/json"]
    if case.wire == "binary":
        tensor["parameters"] = {"binary_data_size": array.nbytes}
        text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        return text + array.tobytes(), [f"inference-header-content-length: {len(text)}"]
    message = message_class("ModelInferRequest")(
        model_name=MODELS[case.model], inputs=[tensor], raw_input_contents=[array.tobytes()]
    ).SerializeToString()
    frame = struct.pack(">BI", 0, len(message)) + message
    return frame, ["content-type: application/grpc", "te: trailers"]


def cpu_seconds(session):
    """Of every process in a session: NVIDIA's backend runs models in children."""
    seconds = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(pid := int(process.name)) == session:
                seconds += time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid makes it.
    return seconds


def successes(program, model):
    address = f"http://127.0.0.1:{program.http_port}/v2/models/{model}/stats"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        return json.load(reply)["model_stats"][0]["inference_stats"]["success"]["count"]


def measure(program, case, folder):
    model, (body, headers) = MODELS[case.model], request_of(case)
    (folder / "body").write_bytes(body)
    (folder / "log").unlink(missing_ok=True)
    if case.wire == "grpc":
        path = f"{program.grpc_port}/inference.GRPCInferenceService/ModelInfer"
        connections = min(4, case.in_flight)
        load = [f"-c{connections}", f"-m{case.in_flight // connections}"]
    else:
        path = f"{program.http_port}/v2/models/{model}/infer"
        load = ["--h1", f"-c{case.in_flight}"]
    command = ["h2load", *load, f"-n{case.requests}", f"--data={folder / 'body'}"]
    command += [f"--log-file={folder / 'log'}", *(f"--header={each}" for each in headers)]
    answered, spent = successes(program, model), cpu_seconds(program.process.pid)
    subprocess.run(
        [*command, f"http://127.0.0.1:{path}"], check=True, capture_output=True, timeout=120
    )
    spent = cpu_seconds(program.process.pid) - spent
    rows = [line.split() for line in (folder / "log").read_text().splitlines()]
    # h2load takes any gRPC status for a success, so the server is asked too.
    answered = successes(program, model) - answered
    if answered < case.requests - case.in_flight or {row[1] for row in rows} != {"200"}:
        sys.exit(f"{case.key}: requests failed\n{program.output}")
    median, p99 = numpy.percentile([int(row[2]) / 1000 for row in rows], [50, 99])
    return Figure(spent / case.requests * 1e6, median, p99)


def compare(programs, case, rounds, folder):
    for program in programs:
        measure(program, case._replace(requests=max(case.in_flight, case.requests // 8)), folder)
    figures = [[measure(program, case, folder) for program in programs] for _ in range(rounds)]
    return [
        Figure(*map(statistics.median, zip(*each, strict=True)))
        for each in zip(*figures, strict=True)
    ]


def main():
    keys = [case.key for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=keys, default=keys)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frontend", choices=["tritonbind", "nvidia"], default="tritonbind")
    arguments = parser.parse_args()
    if shutil.which("h2load") is None:
        parser.error("h2load is not on PATH: on Debian, install nghttp2-client")
    sys.stdout.reconfigure(line_buffering=True)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = folder / "models"
        write_models(models, with_minilm=False)
        own = own_program(
            models,
            "--python-backend=in_process",
            f"--frontend={arguments.frontend}",
            env=nvidia_frontend_env() if arguments.frontend == "nvidia" else None,
        )
        nvidia = nvidia_program(
            f"--model-repository={models}",
            backends=_backends("subprocess"),
            env=nvidia_backend_env(),
        )
        programs = [stack.enter_context(own), stack.enter_context(nvidia)]
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}.", LEGEND)
        print("| Model | Wire | Tensor | In flight | CPU | NVIDIA's | Ratio | Latency | NVIDIA's |")
        print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
        for case in (case for case in CASES if case.key in arguments.only):
            ours, theirs = compare(programs, case, arguments.rounds, folder)
            size = "4 MiB" if case.elements == LARGE else "64 B"
            cells = [case.model, case.wire, size, case.in_flight]
            cells += [f"{ours.cpu:,.0f}", f"{theirs.cpu:,.0f}", f"{theirs.cpu / ours.cpu:.2f}"]
            cells += [f"{each.median:.2f} / {each.p99:.2f}" for each in (ours, theirs)]
            print(f"| {' | '.join(map(str, cells))} |")
        for program in programs:
            program.terminate()


if __name__ == "__main__":
    main()
