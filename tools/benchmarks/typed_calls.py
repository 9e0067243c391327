"""What a typed call costs beyond `infer`: python -m tools.benchmarks.typed_calls"""

import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

import tritonbind
from tests.support import backend_directory, model_repository

_CALLS, _ROUNDS = 500, 201


def main():
    repository, backends = model_repository(), backend_directory()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "typed.py")
        command = [sys.executable, "-m", "tritonbind", "types", repository, "identity", "-o", path]
        subprocess.run([*command, "--backend-directory", backends], check=True, capture_output=True)
        module = runpy.run_path(str(path))
    with tritonbind.Server(model_repository=repository, backend_directory=backends) as server:
        plain, typed = server.model("identity"), module["Models"](server).identity
        array = numpy.zeros(16, numpy.float32)

        def by_name():
            return plain.infer(inputs={"INPUT0": array}).result().outputs["OUTPUT0"].as_numpy()

        def with_types():
            return typed.infer(INPUT0=array).OUTPUT0

        # The second `by_name` shows how large a difference is only noise.
        rounds = [[_cost(each) for each in (by_name, with_types, by_name)] for _ in range(_ROUNDS)]
    print(
        f"infer: {statistics.median(each[0] for each in rounds):.1f} µs of this thread's CPU time"
    )
    for title, column in ("typed, less infer", 1), ("infer, less infer", 2):
        low, middle, high = statistics.quantiles(each[column] - each[0] for each in rounds)
        print(f"{title}: {middle:+.2f} µs (quartiles {low:+.2f} and {high:+.2f})")


def _cost(call):
    start = time.thread_time()
    for _ in range(_CALLS):
        call()
    return (time.thread_time() - start) / _CALLS * 1e6


if __name__ == "__main__":
    main()
