"""The deployment on a real Ray. test_ray_serve.py runs these, in order, in a network namespace."""

import asyncio
import collections
import concurrent.futures
import itertools
import os
import re
import signal
import threading
from pathlib import Path

import numpy
import pytest

import tritonbind
from tests import support
from tests.ray_serve.local_ray import local_ray
from tests.serve.clients import ask
from tests.support.paths import ROOT

ONE = {"INPUT0": [1.0]}


@pytest.fixture(scope="module")
def cluster():
    with local_ray() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def serve(cluster):
    return cluster.serve


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@pytest.fixture(scope="module")
def options(tmp_path_factory, backend_directory):
    folder = tmp_path_factory.mktemp("models")
    support.write_repository(folder, "identity", "identity_bytes", "stream", "error")
    return tritonbind.Options(model_repository=folder, backend_directory=backend_directory)


@pytest.fixture(scope="module")
def handle(serve, options, records):
    from tritonbind.ray import TritonReplica

    @serve.deployment(
        num_replicas=2,
        max_ongoing_requests=64,
        health_check_period_s=0.5,
        graceful_shutdown_wait_loop_s=0.2,
    )
    class Observed(TritonReplica):
        async def report(self, event="started", model="identity", request_id=None):
            return os.getpid(), support.event_count(event, model, request_id)

        async def stop_server(self):
            await self.server.async_stop()
            return os.getpid()

        def __del__(self):
            super().__del__()
            (records / str(os.getpid())).write_text(str(support.event_count("finalized", "stream")))

    return serve.run(Observed.bind(options), name="observed", route_prefix=None)


def reports(handle, *arguments):
    """What each replica that answers has seen, by its process id."""
    from ray.exceptions import RayActorError

    answers = {}
    for call in [handle.report.remote(*arguments) for _ in range(16)]:
        try:
            pid, count = call.result(timeout_s=60)
        except RayActorError:
            continue
        answers[pid] = count
    return answers


def wait_for_two_replicas(handle, without=None):
    seen = set()

    def both_answer():
        seen.update(reports(handle).keys() - {without})
        return len(seen) == 2

    support.wait_until(both_answer, timeout=90)
    return seen


def wait_for_event(handle, *event):
    support.wait_until(lambda: sum(reports(handle, *event).values()) == 1, timeout=30)


def test_unary_calls(handle):
    large = numpy.arange(1 << 18, dtype=numpy.float32)
    response = handle.infer.remote("identity", {"INPUT0": large}, request_id="a").result()
    numpy.testing.assert_array_equal(response.outputs["OUTPUT0"], large)
    assert (response.request_id, response.model.name, response.model.version) == (
        "a",
        "identity",
        1,
    )
    response = handle.infer.remote("identity_bytes", {"INPUT0": ["é", b"\xff\0"]}).result()
    assert response.outputs["OUTPUT0"].as_numpy().tolist() == ["é".encode(), b"\xff\0"]


def test_streaming_calls(handle):
    responses = list(handle.options(stream=True).stream.remote("stream", ONE))
    assert [each.outputs["INDEX"].as_numpy()[0] for each in responses if each.outputs] == [0, 1, 2]
    assert responses[-1].final


def test_errors_keep_their_types(handle):
    with pytest.raises(tritonbind.InternalError):
        handle.infer.remote("error", ONE).result()
    with pytest.raises(tritonbind.TritonError, match="absent"):
        handle.infer.remote("absent", ONE).result()
    with pytest.raises(tritonbind.InvalidArgumentError, match="decoupled"):
        handle.infer.remote("stream", ONE).result()
    with pytest.raises(TypeError, match="output_buffers cannot be passed"):
        handle.infer.remote("identity", ONE, output_buffers={"OUTPUT0": bytearray(4)}).result()


def test_cancelling_a_call_reaches_the_model(handle):
    call = handle.infer.remote("identity", ONE, request_id="u", parameters={"delay_ms": 600_000})
    wait_for_event(handle, "started", "identity", "u")
    call.cancel()
    wait_for_event(handle, "cancelled", "identity", "u")


def test_cancelling_a_stream_reaches_the_model(handle):
    endless = {"responses": 100_000, "delay_ms": 50}
    call = handle.options(stream=True).stream.remote(
        "stream", ONE, request_id="s", parameters=endless
    )
    next(call)
    call.cancel()
    wait_for_event(handle, "cancelled", "stream", "s")


def test_a_replica_that_is_killed_under_traffic_comes_back(handle):
    from ray.exceptions import RayActorError

    victim, survivor = wait_for_two_replicas(handle)
    numbers, done, outcomes = itertools.count(), threading.Event(), []

    def send():
        while not done.is_set():
            number = next(numbers)
            call = handle.infer.remote(
                "identity", {"INPUT0": [number]}, parameters={"delay_ms": 40}
            )
            try:
                output = call.result(timeout_s=60).outputs["OUTPUT0"]
            except RayActorError as error:
                outcomes.append(type(error).__name__)
            else:
                assert output.as_numpy().tolist() == [number]
                outcomes.append("right")

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        senders = [pool.submit(send) for _ in range(6)]
        try:
            support.wait_until(lambda: len(outcomes) > 30, timeout=60)
            os.kill(victim, signal.SIGKILL)
            assert survivor in wait_for_two_replicas(handle, without=victim)
            recovered = len(outcomes) + len(senders)
            support.wait_until(lambda: len(outcomes) > recovered + 30, timeout=60)
        finally:
            done.set()
    for sender in senders:
        sender.result()
    assert len(outcomes) == next(numbers)
    assert set(outcomes[recovered:]) == {"right"}
    print(collections.Counter(outcomes))


def test_a_replica_that_fails_its_health_check_is_replaced(handle):
    before = wait_for_two_replicas(handle)
    sick = handle.stop_server.remote().result()
    assert len(wait_for_two_replicas(handle, without=sick) - before) == 1


def test_shutdown_finishes_requests_and_unloads_the_models(serve, handle, records):
    replicas = wait_for_two_replicas(handle)
    call = handle.infer.remote("identity", ONE, request_id="last", parameters={"delay_ms": 3000})
    wait_for_event(handle, "started", "identity", "last")
    serve.delete("observed")
    assert call.result().outputs["OUTPUT0"].as_numpy().tolist() == [1]
    assert [(records / str(pid)).read_text() for pid in replicas] == ["1", "1"]
    support.wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in replicas), 30)


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs the Python of a page of the manual, and gives its names."""
    (tmp_path / "models").symlink_to(ROOT / "tools/demo_models")
    monkeypatch.chdir(tmp_path)

    def run(page):
        names = {"__name__": "manual"}
        for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            exec(block, names)
        return names

    return run


def test_kserve_behind_the_proxy(cluster, run_page):
    cluster.serve.run(run_page("docs/ray.md")["kserve_app"], name="kserve", route_prefix="/triton")
    model, body = "/triton/v2/models/softmax", {"logits": [2, 2]}
    assert ask(cluster, f"{model}/generate", body).json()["probabilities"] == [0.5, 0.5]
    assert len(ask(cluster, f"{model}/generate_stream", body).events()) == 1
    assert ask(cluster, "/triton/v2/models/absent").status == 404
    cluster.serve.delete("kserve")


def test_the_manual(serve, run_page):
    manual = run_page("docs/ray.md")
    plain = serve.run(manual["app"], name="manual", route_prefix=None)
    assert asyncio.run(manual["classify"](plain, [2.0, 2.0])).tolist() == [0.5, 0.5]
    serve.delete("manual")
    extended = serve.run(manual["counting_app"], name="counting", route_prefix=None)
    assert asyncio.run(manual["first_three"](extended)) == [0, 1, 2]
