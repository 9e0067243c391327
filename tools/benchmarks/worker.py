"""One stack in a process of its own. It runs each workload that it is sent, and times it."""

import gc
import importlib
import json
import os
import sys
import time
from pathlib import Path

from tools.benchmarks.workloads import CClient, PythonClient


def cpu_of_children():
    """NVIDIA's Python backend runs its models in child processes."""
    total = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == os.getpid():
            total += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return total


def measure(client, workload, count, arguments):
    steps = getattr(client, workload)(count, *arguments)
    next(steps)
    gc.collect()
    children, cpu, start = cpu_of_children(), time.process_time(), time.perf_counter()
    right = next(steps)
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    cpu += cpu_of_children() - children
    if right != count:
        raise AssertionError(f"{workload}: only {right} of {count} results were right")
    return {"wall": wall / count, "cpu": cpu / count}


def main():
    settings = json.loads(sys.argv[1])
    # Triton and its workers may print, so answers go through a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    package = importlib.import_module(settings["package"])
    server = package.Server(**settings["options"]).start(wait_until_ready=True)
    clients = {"python": PythonClient(package, server)}
    if settings["package"] == "tritonbind":
        clients["c"] = CClient(settings["c_loop"], package._runtime.open_library(), server)
    for line in sys.stdin:
        client, workload, count, arguments = json.loads(line)
        print(json.dumps(measure(clients[client], workload, count, arguments)), file=answers)
    gc.collect()
    server.stop()


if __name__ == "__main__":
    main()
