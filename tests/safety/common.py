"""What the safety tests share."""

import concurrent.futures
import os
import time

import tritonbind
from tests import support

# tools/stress sets this.
STRESS = bool(os.environ.get("TRITONBIND_STRESS"))
REPEATS = 1000 if STRESS else 100
FEW_REPEATS = 1000 if STRESS else 20  # For a race that shows at once, or has a surer test too.
TIME_LIMIT = 3600 if STRESS else 400  # Ample under ThreadSanitizer too.


DEFAULTS = {
    "model_control_mode": "explicit",
    "exit_timeout": 20,
    "metrics_interval": 100,
    "pinned_memory_pool_size": 0,
}


def start(*models, repository=None, python_backend="in_process", **options):
    return tritonbind.Server(
        model_repository=repository or support.model_repository(),
        backend_directory=support.backend_directory(python_backend),
        startup_models=models,
        **DEFAULTS | options,
    ).start()


def poisoning_freed_memory():
    return {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=85"}


def output(response):
    return response.outputs["OUTPUT0"].as_numpy().tolist()


def jitter(turn, longest=300e-6):
    """Wait for a time that sweeps from 0 to `longest`, letting other threads run."""
    end = time.perf_counter() + longest * (turn * 37 % 101) / 100
    while time.perf_counter() < end:
        os.sched_yield()


def repeat_in_threads(function, count, threads):
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, range(count)))
