"""Two in-process instances of a pure-Python model against one.

Run `python -m tools.benchmarks.instances` on free-threaded CPython. With a GIL, expect no gain.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import tritonbind
from tools.benchmarks.workers import two_instances, write_busy_models


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    options = {"model_control_mode": "explicit", "python_backend": "in_process", "log_error": False}
    with tempfile.TemporaryDirectory() as folder:
        write_busy_models(Path(folder))
        with tritonbind.Server(model_repository=folder, **options) as server:
            result = two_instances(server, rounds)
    # Asked last, since any import could have turned it on.
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print(f"{os.cpu_count()} cores, in process, GIL {'on' if has_gil else 'off'}.\n\n- {result}")


if __name__ == "__main__":
    main()
