"""Random sequences of operations leave every value right and nothing behind."""

import gc
import os

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from tests.safety.common import STRESS, TIME_LIMIT
from tests.safety.machine import FIXED, LOADABLE, WORKER, Lifetimes, World, resources
from tests.support import wait_until, write_repository
from tests.support.isolation import isolated

STEPS = 100_000 if STRESS else 2500
SEED = int(os.environ.get("TRITONBIND_SEED", "0"))


@isolated(timeout=TIME_LIMIT)
def test_random_lifetimes(tmp_path):
    world = World(write_repository(tmp_path, *FIXED, *LOADABLE, WORKER))
    # Shrinking would replay races, and a replay need not end as the first run did.
    settings = hypothesis.settings(
        max_examples=20,
        stateful_step_count=100,
        phases=[hypothesis.Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    gc.freeze()  # Keeps full collections quick.
    baseline, rounds = None, 0
    while world.counts["steps"] < STEPS or rounds < 2:
        rounds += 1
        machine = hypothesis.seed(SEED * 1_000_000 + rounds)(lambda: Lifetimes(world))
        run_state_machine_as_test(machine, settings=settings)
        world.settle()
        # The first round starts what lasts: the threads of the metrics, the log and the queues.
        baseline = baseline or resources()
        wait_until(lambda limits=baseline: all(map(int.__le__, resources(), limits)))
    assert min(world.counts[name] for name in ["values", "cancelled", "refusals", "kills"]) > 0
    print(f"seed {SEED}: {dict(world.counts)}; threads and descriptors {baseline}, {resources()}")
