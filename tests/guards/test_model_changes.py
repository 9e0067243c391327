"""Loads and unloads beside each other, where Triton's own bookkeeping would crash."""

import collections
import concurrent.futures
import contextlib
import os
import random
import signal
import threading

import pytest

import tritonbind
from tests.backend import writing
from tests.capi import client
from tests.capi.client import floats
from tests.guards.test_parallel_steps import X_TO_Y, assert_nothing_is_kept, ensemble, started
from tests.models import ensemble_config, fixture_config
from tests.safety.common import (
    FEW_REPEATS,
    REPEATS,
    TIME_LIMIT,
    output,
    poisoning_freed_memory,
    repeat_in_threads,
    start,
)
from tests.server.test_stopping import ANSWERS, NOTES_FINALIZE, share
from tests.support import Gate, event_count, wait_until, write_model, write_repository
from tests.support.isolation import isolated
from tritonbind import _native, capi

# Its load lasts until the test says so.
WAITS_TO_LOAD = """
import pathlib, time

class TritonPythonModel:
    def initialize(self, args):
        folder = pathlib.Path(args["model_repository"])
        (folder / "loading").touch()
        while not (folder / "go").exists():
            time.sleep(0.002)
"""
SLOW_TO_FINALIZE = """
import pathlib, time

class TritonPythonModel:
    def finalize(self):
        repository = pathlib.Path(__file__).parents[2]
        while not (repository / "go").exists():
            time.sleep(0.002)
        (repository / "finalized").touch()
"""
# The threads that destroy these models finish together, and last of all threads.
ENDS_IDLY = """
import os, shared

class TritonPythonModel:
    def finalize(self):
        shared.barrier.wait()
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
"""
LOADS_OTHERS = """
import concurrent.futures
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        pb_utils.load_model("pair")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(lambda: pb_utils.load_model("echo")).result()
"""


def write_python_model(repository, name, source):
    write_model(repository, name, fixture_config(backend="python"), {"1/model.py": source})


def metric_count(server, name):
    return server.metrics().formatted(capi.MetricFormat.PROMETHEUS).count(f'model="{name}"')


@isolated(timeout=TIME_LIMIT)
def test_load_against_the_end_of_an_unload(tmp_path):
    """Unguarded, the new model loses metrics to the old one, and then writes to freed memory."""

    def race(number):
        name = f"m{number}"
        for _ in range(FEW_REPEATS * 3):
            server.load_model(name)
            assert metric_count(server, name) == complete
            server.unload_model(name)

    threads = 12
    for number in range(threads):
        write_model(tmp_path, f"m{number}", fixture_config())
    with client.start("m0", repository=tmp_path) as server:
        complete = metric_count(server, "m0")
        assert complete > 0
        repeat_in_threads(race, threads, threads)


@isolated(timeout=TIME_LIMIT)
@pytest.mark.parametrize("ending", ["unload", "stop"])
def test_a_load_waits_for_the_unloads_of_another_server(tmp_path, ending):
    """The two models share their metrics, which the first would free under the second."""
    write_python_model(tmp_path, "m", SLOW_TO_FINALIZE)
    with start("m", repository=tmp_path) as first, start(repository=tmp_path) as second:
        core = first._running()
        end = first.stop if ending == "stop" else lambda: first.unload("m")
        threading.Thread(target=end).start()
        wait_until(lambda: "UNLOADING" in core.model_index().serialize_to_json())
        second.load("m")
        assert _native.guard_timeouts()["adopted_metrics"] == 1
        (tmp_path / "go").touch()


@isolated(env=poisoning_freed_memory, timeout=TIME_LIMIT)
def test_a_server_is_freed_against_the_end_of_its_unloads(tmp_path):
    """Unguarded, the heap is corrupted about once in 500 stops, on a busy machine."""

    def hold_the_records(core):
        with contextlib.suppress(capi.TritonError):
            while core.model_index():
                pass

    names = [f"m{number}" for number in range(16)]
    for name in names:
        write_python_model(tmp_path, name, ENDS_IDLY)
    share(barrier=threading.Barrier(len(names)))
    for _ in range(REPEATS // 3):
        server = start(*names, repository=tmp_path)
        reader = threading.Thread(target=hold_the_records, args=[server._running()])
        reader.start()
        server.stop()
        reader.join()
    with start(*names, repository=tmp_path) as server:
        assert len(server.models(exclude_not_ready=True)) == len(names)


@isolated(timeout=TIME_LIMIT)
def test_a_load_begins_once_an_unload_has_ended(tmp_path):
    shared = share(finalized=0, seen=[])
    notes = "def initialize(self, args): shared.seen.append(shared.finalized)"
    writing.write_python_model(tmp_path, "m", NOTES_FINALIZE + notes)
    with start("m", repository=tmp_path) as server:
        server.unload("m")
        server.load("m")
        assert (shared.seen, _native.guard_timeouts()["adopted_metrics"]) == ([0, 1], 0)


@isolated(timeout=TIME_LIMIT)
def test_a_load_waits_for_an_unload_but_not_for_ever(tmp_path):
    write_python_model(tmp_path, "m", SLOW_TO_FINALIZE)
    with start("m", repository=tmp_path) as server:
        server.unload("m")
        server.load("m")
        assert _native.guard_timeouts()["adopted_metrics"] == 1
        assert not (tmp_path / "finalized").exists()
        (tmp_path / "go").touch()
        server.unload("m", wait_until_unloaded=True)
        server.load("m")
        assert _native.guard_timeouts()["adopted_metrics"] == 1


@isolated(timeout=TIME_LIMIT)
def test_a_load_does_not_wait_for_the_requests_of_the_unloaded_model():
    with client.start("identity") as server, Gate() as gate:
        inbox = client.submit(server, client.make_request(server, gate=gate.name))
        complete = metric_count(server, "identity")
        server.unload_model("identity")
        server.load_model("identity")
        assert client.values(client.infer(server)) == [1, 2, 3]
        gate.open()
        assert client.values(inbox.one()) == [1, 2, 3]
        wait_until(lambda: event_count("finalized", "identity") == 1)
        assert metric_count(server, "identity") == complete


@isolated(timeout=TIME_LIMIT)
def test_the_index_against_repositories_that_come_and_go(tmp_path):
    def race(number):
        folder = tmp_path / str(number)
        write_model(folder, "folder", fixture_config())
        for _ in range(REPEATS * 10):
            if number % 2:
                assert "identity" in [row["name"] for row in client.parsed(server.model_index())]
            else:
                server.register_model_repository(folder, [capi.Parameter("folder", f"m{number}")])
                server.unregister_model_repository(folder)

    with client.start() as server:
        repeat_in_threads(race, 8, 8)


@isolated(timeout=TIME_LIMIT)
@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize("with_ensemble", [True, False])
def test_any_calls_on_models_from_many_threads(tmp_path, threads, with_ensemble):
    def infer(name):
        answer = output(server.model(name).infer(inputs={"INPUT0": floats()}).result())
        assert answer == [1, 2, 3]

    def run(number):
        choose, done = random.Random(number), collections.Counter()
        for turn in range((REPEATS if with_ensemble else FEW_REPEATS) * 20 // threads):
            action = choose.choice([*actions, "load", "reload"])
            try:
                actions[action](choose.choice(names), turn)
                done[action] += 1
            except tritonbind.TritonError:
                pass  # Another call has unloaded the model, or loaded it again.
        return done

    actions = {
        "load": lambda name, _: server.load(name),
        "reload": lambda _, n: server.load("identity", config=fixture_config(options={"n": n})),
        "unload": lambda name, n: server.unload(name, unload_dependents=n % 2 == 0),
        "infer": lambda name, _: infer(name),
        "list": lambda *_: (server.models(), server.metrics()),
    }
    names = ["identity", "cached", *["ensemble"] * with_ensemble]
    with start(*names, repository=write_repository(tmp_path, *names)) as server:
        done = sum(repeat_in_threads(run, threads, threads), collections.Counter())
        assert done.keys() == actions.keys()
        for name in names:
            infer(server.load(name).name)


@isolated(timeout=TIME_LIMIT)
def test_without_an_ensemble_a_slow_load_holds_up_no_other_change(tmp_path):
    write_python_model(write_repository(tmp_path, "identity", "echo"), "slow", WAITS_TO_LOAD)
    with start("identity", repository=tmp_path) as server:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            loading = pool.submit(server.load, "slow")
            wait_until((tmp_path / "slow/loading").exists)
            try:
                assert server.load("echo").ready()
                server.unload("identity", wait_until_unloaded=True, timeout=20)
            finally:
                (tmp_path / "slow/go").touch()
        assert loading.result().ready()


@isolated(timeout=TIME_LIMIT)
def test_beside_an_ensemble_a_loading_model_can_load_others(tmp_path):
    write_repository(tmp_path, "identity", "ensemble", "pair", "echo")
    write_python_model(tmp_path, "loader", LOADS_OTHERS)
    with start("ensemble", repository=tmp_path) as server:
        server.load("loader")
        assert server.model("pair").ready() and server.model("echo").ready()


@isolated(timeout=TIME_LIMIT)
def test_ctrl_c_is_not_lost_while_a_load_waits_for_an_unload():
    with client.start("identity") as server, Gate() as gate:
        inbox = client.submit(server, client.make_request(server, gate=gate.name))
        server.unload_model("identity")
        interrupt = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            server.load_model("identity")
            interrupt.join()
        gate.open()
        assert client.values(inbox.one()) == [1, 2, 3]


@isolated(timeout=TIME_LIMIT)
def test_a_poll_that_reloads_a_trivial_step_and_its_ensemble(tmp_path):
    folder = write_model(tmp_path, "step", fixture_config())
    write_model(tmp_path, "whole", ensemble_config(("step", "INPUT0", "OUTPUT0")))
    with start(repository=tmp_path, model_control_mode="poll") as server:
        for turn in range(REPEATS // 5):
            (folder / "1/weights").write_text(str(turn))
            server.poll_model_repository(raise_on_error=True)
            assert output(server.model("whole").infer(inputs={"INPUT0": [1]}).result()) == [1]


@isolated
def test_a_models_own_load_takes_its_turn_once_there_is_an_ensemble(tmp_path):
    shared = share(loading=threading.Event(), may_end=threading.Event())
    waits = "def initialize(self, args):\n    pb_utils.load_model('pair')\n    shared.loading.set()"
    writing.write_python_model(tmp_path, "slow", f"{waits}\n    shared.may_end.wait()\n{ANSWERS}")
    body = "def execute(self, requests):\n    pb_utils.load_model('echo')\n    return [out(1)]"
    writing.write_python_model(tmp_path, "caller", body)
    write_repository(tmp_path, "identity", "ensemble", "pair", "echo")
    with start("ensemble", "caller", repository=tmp_path) as server:
        threading.Thread(target=server.load, args=["slow"]).start()
        assert shared.loading.wait(30)
        responses = server.model("caller").infer(inputs={"IN": [0]})
        with pytest.raises(TimeoutError):
            responses.result(timeout=0.2)
        shared.may_end.set()
        assert responses.result().outputs and server.model("echo").ready()


@isolated
def test_a_sequence_ends_with_the_step_that_a_load_replaces():
    def add_stateful():
        idle = {"sequence_batching": {"max_sequence_idle_microseconds": 10**8}}
        server.add_model("stateful", lambda x: x, config=idle, **X_TO_Y)

    with started() as server:
        add_stateful()
        server.add_model("a", lambda x: x, **X_TO_Y)
        model = ensemble(server, "both", ("stateful", "x"), ("a", "x"))
        model.infer(inputs={"x": [1]}, correlation_id=1, flags=1).result(20)
        server.load("both")
        model.infer(inputs={"x": [1]}, correlation_id=1).result(20)
        add_stateful()
        for _ in range(20):
            with pytest.raises(tritonbind.InvalidArgumentError, match="START"):
                model.infer(inputs={"x": [1]}, correlation_id=1).result(20)
        assert_nothing_is_kept(server)
