"""Ensembles whose steps run side by side, and fail or are refused."""

import contextlib
import datetime
import tempfile
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import tritonbind
from tests.support import wait_until, write_model
from tests.support.isolation import isolated
from tritonbind import _native

X_TO_Y = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}


@contextlib.contextmanager
def started():
    with tempfile.TemporaryDirectory() as folder:
        options = {"model_control_mode": "explicit", "log_error": False, "exit_timeout": 20}
        with tritonbind.Server(model_repository=folder, **options) as server:
            yield server


def ensemble(server, name, *steps):
    """Each step is a model and its input. Its output is named after it. The last ones go out."""
    tensor = lambda name: {"name": name, "data_type": "TYPE_FP32", "dims": [-1]}  # noqa: E731
    last = [model for model, _ in steps if all(source != model for _, source in steps)]
    first_output = lambda model: server.model(model).metadata()["outputs"][0]["name"]  # noqa: E731
    scheduling = [
        {"model_name": model, "model_version": -1}
        | {"input_map": {"x": source}, "output_map": {first_output(model): model}}
        for model, source in steps
    ]
    config = {"platform": "ensemble", "input": [tensor("x")], "output": [*map(tensor, last)]}
    config["ensemble_scheduling"] = {"step": scheduling}
    write_model(Path(server.options.model_repository), name, config)
    return server.load(name)


def picky(x):
    if x[0] < 0:
        raise tritonbind.InvalidArgumentError(f"{x[0]} is negative")
    return x


def lent(*values):
    array = np.array(values, np.float32)
    array.flags.writeable = False
    return array


def assert_nothing_is_kept(server):
    wait_until(lambda: _native.flights_in_progress(server._running()) == 0)
    for name in {name for name, _ in server.models(exclude_not_ready=True)}:
        server.unload(name)
    wait_until(lambda: all(each.state != "UNLOADING" for each in server.models().values()))


@pytest.mark.parametrize("python_backend", ["in_process", "worker"])
@isolated
def test_a_failing_parallel_step_is_an_error_and_keeps_nothing(python_backend):
    with started() as server:
        server.add_model("picky", picky, python_backend=python_backend, **X_TO_Y)
        others = [f"same{number}" for number in range(5)]
        for name in (*others, "after"):
            server.add_model(name, lambda x: x, **X_TO_Y)
        steps = ("picky", "x"), *((name, "x") for name in others), ("after", "picky")
        model = ensemble(server, "both", *steps)
        numbers = [-number if number % 3 else number for number in range(600)]
        rows = ({"x": [number]} for number in numbers)
        for response in model.map(rows, concurrency=4, raise_on_error=False):
            if (number := numbers[response.row]) < 0:
                assert isinstance(response.error, tritonbind.InvalidArgumentError)
                assert "in ensemble 'both', model 'picky' failed" in str(response.error)
                assert f"{number}.0 is negative" in str(response.error)
            else:
                assert {each.as_numpy()[0] for each in response.outputs.values()} == {number}
        wait_until(lambda: _native.flights_in_progress(server._running()) == 0)
        counts = model.statistics()["model_stats"][0]["inference_stats"]
        # Triton r24.10 counts each failure of an ensemble twice.
        assert (counts["success"]["count"], counts["fail"]["count"]) in ((200, 400), (200, 800))
        assert_nothing_is_kept(server)


@isolated
def test_a_full_queue_refuses_the_whole_request():
    with started() as server:
        may_go = threading.Event()
        queue = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 2}}}
        server.add_model("narrow", lambda x: x + (not may_go.wait(20)), config=queue, **X_TO_Y)
        for name in "ab":
            server.add_model(name, lambda x: x, **X_TO_Y)
        model = ensemble(server, "both", ("narrow", "x"), ("a", "x"), ("b", "x"))
        admitted, refused = [], 0
        for target in [model, model, server.model("narrow")] * 20:
            try:
                admitted.append(target.infer(inputs={"x": [1]}))
            except tritonbind.UnavailableError as error:
                assert "Exceeds maximum queue size" in str(error)
                refused += 1
        may_go.set()
        assert len(admitted) >= 2 and refused >= 50
        assert all(each.result(20).outputs for each in admitted)
        wait_until(lambda: _native.flights_in_progress(server._running()) == 0)
        assert model.infer(inputs={"x": [1]}).result(20).outputs
        assert_nothing_is_kept(server)


@isolated
def test_a_sequence_that_a_step_would_refuse_is_refused_first():
    with started() as server:
        idle = {"sequence_batching": {"max_sequence_idle_microseconds": 10**8}}
        server.add_model("stateful", lambda x: x, config=idle, **X_TO_Y)
        server.add_model("picky", picky, **X_TO_Y)
        server.add_model("a", lambda x: x, **X_TO_Y)
        model = ensemble(server, "both", ("picky", "x"), ("stateful", "picky"), ("a", "picky"))

        def error_of(x=1, **options):
            try:
                model.infer(inputs={"x": [x]}, **options).result(20)
            except tritonbind.InvalidArgumentError as error:
                return str(error)
            return None

        assert "correlation ID" in error_of()
        assert "START" in error_of(correlation_id=1)
        assert "negative" in error_of(-1, correlation_id=1, flags=1)
        assert "START" in error_of(correlation_id=1)
        assert error_of(correlation_id=1, flags=1) is None
        assert "negative" in error_of(-1, correlation_id=1)
        assert error_of(correlation_id=1) is None
        assert error_of(correlation_id=1, flags=2) is None
        assert "START" in error_of(correlation_id=1)
        assert_nothing_is_kept(server)


@pytest.mark.parametrize("has_timeout", [False, True])
@isolated
def test_a_request_that_is_given_up_keeps_nothing(has_timeout):
    with started() as server:
        may_go = threading.Event()
        policy = {"allow_timeout_override": True, "default_timeout_microseconds": 10**9}
        config = {"dynamic_batching": {"default_queue_policy": policy}}
        for name in "ab":
            server.add_model(name, lambda x: x + (not may_go.wait(20)), config=config, **X_TO_Y)
        model = ensemble(server, "both", ("a", "x"), ("b", "x"))
        timeout = datetime.timedelta(milliseconds=20 * has_timeout)
        for each in [model.infer(inputs={"x": [1]}, timeout=timeout) for _ in range(10)]:
            if not has_timeout:
                each.cancel()
            with pytest.raises(
                tritonbind.TritonError, match="expired" if has_timeout else "cancelled"
            ):
                each.result(20)
        may_go.set()
        assert_nothing_is_kept(server)


@isolated
def test_a_stream_that_fails_while_the_next_step_runs():
    def stream(x):
        yield x
        yield x
        raise ValueError("no more")

    with started() as server:
        server.add_model("stream", stream, **X_TO_Y)
        server.add_model("slow", lambda x: time.sleep(0.002) or x, **X_TO_Y)
        model = ensemble(server, "both", ("stream", "x"), ("slow", "stream"))
        for _ in range(20):
            *_, last = model.infer(inputs={"x": [1]}, raise_on_error=False)
            assert last.final and "no more" in str(last.error)
        assert_nothing_is_kept(server)


@pytest.mark.parametrize("fault", ["shape", "nested"])
@isolated
def test_a_failure_of_tritons_own_keeps_no_input_and_no_step(fault):
    with started() as server:
        server.add_model("slow", lambda x: time.sleep(0.001) or x, **X_TO_Y)
        server.add_model("a", lambda x: x, **X_TO_Y)
        server.add_model("picky", picky, inputs={"x": ("FP32", [1])}, outputs={"y": "FP32"})
        if fault == "nested":
            ensemble(server, "inner", ("picky", "x"))
            steps, x, cause = [("inner", "x"), ("a", "x")], [-1], "negative"
        else:
            steps, x, cause = [("a", "x"), ("picky", "a")], [1, 2], "unexpected shape"
        model = ensemble(server, "both", *steps, ("slow", "x"))
        inputs = []
        for _ in range(200):
            inputs.append(weakref.ref(array := lent(*x)))
            with pytest.raises(tritonbind.InvalidArgumentError, match=cause):
                model.infer(inputs={"x": array}).result(20)
        del array
        wait_until(lambda: not any(each() is not None for each in inputs))
        for name in "slow", "a", "picky":
            server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
