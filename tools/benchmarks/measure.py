"""Measures rows. The sides of a row take turns in every round."""

import contextlib
import math
import sys
import time

from tools.benchmarks.doors import DOORS
from tools.benchmarks.models import MODELS, SMALL
from tools.benchmarks.stacks import OTHER, Unavailable, stacks


class Run:
    """Keeps a stack's processes from the first row that needs them to the last."""

    def __init__(self, other_python):
        self._other_python, self._stacks, self._running = other_python, stacks(other_python), {}

    def python(self, side):
        return self._other_python if side.stack == OTHER else sys.executable

    def process(self, side):
        key = side.stack, side.model
        if key not in self._running:
            cleanup = contextlib.ExitStack()
            process = cleanup.enter_context(self._stacks[side.stack](side.model))
            self._running[key] = process, cleanup
        return self._running[key][0]

    def keep_only(self, sides):
        for key in self._running.keys() - {(side.stack, side.model) for side in sides}:
            self._running.pop(key)[1].close()


def measure(rows, other_python=None):
    """Yield each row's result: what the JSON file holds of it."""
    # Rows that share processes run together, since some peers use CPU time even when idle.
    rows = sorted(rows, key=lambda row: (row.own.model.removeprefix("typed-"), row.table != "web"))
    run = Run(other_python)
    try:
        for number, row in enumerate(rows, 1):
            result, start = {"key": row.key, "aim": row.aim._asdict()}, time.perf_counter()
            later = [side for each in rows[number:] for side in (each.own, *each.peers)]
            try:
                result["sides"] = _take_turns(row, run)
            except Unavailable as error:
                result["skipped"] = str(error)
            except Exception as error:
                result["failed"] = f"{type(error).__name__}: {error}"
                later = []  # A process may be broken.
            run.keep_only(later)
            yield result | {"seconds": time.perf_counter() - start}
    finally:
        run.keep_only([])


def _take_turns(row, run):
    sides = [row.own, *row.peers]
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(DOORS[side.door].open(side, run)) for side in sides]
        counts = [_warm_up(*each, row.seconds) for each in zip(senders, sides, strict=True)]
        results = [side._asdict() | {"rounds": []} for side in sides]
        for _ in range(row.rounds):
            for send, count, result in zip(senders, counts, results, strict=True):
                model = MODELS[result["model"]]
                scale = 1e6 / count / model.responses
                result["rounds"].append({clock: t * scale for clock, t in send(count).items()})
                if model.file:
                    # A library's threads spin on after a run, and would slow the next side.
                    time.sleep(row.seconds / 4)
    return results


def _warm_up(send, side, seconds):
    """Return the number of requests that take about that long."""
    count = side.in_flight
    if side.floats == SMALL:
        send(count)  # The first requests can be far slower than the rest.
    while True:
        wall = send(count)["wall"]
        fitting = math.ceil(count * seconds / wall / side.in_flight) * side.in_flight
        if wall > seconds / 2:
            return fitting
        count = min(fitting, 16 * count)
