"""What Triton's ensembles would get wrong, or make a caller wait for."""

import asyncio
import itertools

import numpy as np
import pytest

import tritonbind
from tests.models import ensemble_config, fixture_config
from tests.support import event_count, wait_until, write_model, write_repository
from tests.support.isolation import isolated

ROW = {"INPUT0": np.ones(1, np.float32)}


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend_directory):
    folder = tmp_path_factory.mktemp("ensembles")
    write_repository(folder, "identity", "error", "stream")
    chain = [("identity", "INPUT0", "OUTPUT0"), ("identity", "OUTPUT0", "OUTPUT1")]
    write_model(folder, "chain", ensemble_config(*chain, ("identity", "OUTPUT1", "OUTPUT2")))
    branches = [*chain, ("error", "INPUT0", "OUTPUT2"), ("identity", "INPUT0", "OUTPUT3")]
    write_model(folder, "branches", ensemble_config(*branches))
    write_model(folder, "streaming", ensemble_config(("stream", "INPUT0", "OUTPUT0"), chain[1]))
    write_model(folder, "step", fixture_config())
    with tritonbind.Server(
        model_repository=folder,
        backend_directory=backend_directory,
        model_control_mode="explicit",
        startup_models="*",
    ) as server:
        yield server


@pytest.mark.parametrize(
    "numbers", [each for size in (1, 2, 3) for each in itertools.combinations(range(3), size)]
)
def test_any_of_the_outputs_can_be_requested_though_they_feed_steps(server, numbers):
    names = {f"OUTPUT{number}" for number in numbers}
    response = server.model("chain").infer(inputs=ROW, requested_outputs=names).result(10)
    assert {name: list(each.as_numpy()) for name, each in response.outputs.items()} == {
        name: [1] for name in names
    }


def test_steps_are_still_skipped_where_triton_can(server):
    response = server.model("branches").infer(inputs=ROW, requested_outputs="OUTPUT3").result(10)
    assert list(response.outputs) == ["OUTPUT3"]


def test_a_stream_has_only_the_requested_outputs(server):
    responses = server.model("streaming").infer(inputs=ROW, requested_outputs="OUTPUT1")
    assert [list(each.outputs) for each in responses if not each.final or each.outputs] == [
        ["OUTPUT1"]
    ] * 3


@pytest.fixture(scope="module", params=["limited", "around_limited"])
def limited(request, server):
    """A core before r25.11 has no such limit, and the same must hold there without it."""
    config = ensemble_config(("step", "INPUT0", "OUTPUT0"))
    version = tuple(map(int, server.metadata()["version"].split(".")[:2]))
    if version >= (2, 63):
        config["ensemble_scheduling"]["max_inflight_requests"] = 1
    folder = server.options.model_repository
    if not (folder / "limited").exists():
        write_model(folder, "limited", config)
        write_model(folder, "around_limited", ensemble_config(("limited", "INPUT0", "OUTPUT0")))
    return server.load(request.param)


def test_an_ensemble_at_its_limit_never_makes_its_caller_wait(limited, gate):
    traces = []

    async def main():
        options = {"parameters": {"gate": gate.name}, "max_buffered": 1, "trace": traces.append}
        # The gate opens only after the last submit has returned.
        pending = [limited.async_infer(inputs={"INPUT0": [n]}, **options) for n in range(6)]
        pending.append(limited.async_infer(inputs={"INPUT0": [6]}))
        gate.open()
        return await asyncio.gather(*pending)

    responses = asyncio.run(main())
    assert [each.outputs["OUTPUT0"].as_numpy()[0] for each in responses] == list(range(7))
    wait_until(lambda: len(traces) == 6)


def test_a_request_that_waits_its_turn_can_be_cancelled(limited, gate, request_id):
    options = {"inputs": ROW, "parameters": {"gate": gate.name}}
    first = limited.infer(**options, request_id=request_id)
    wait_until(lambda: event_count("started", "step", request_id))
    *others, last = [limited.infer(**options) for _ in range(3)]
    last.cancel()
    gate.open()
    assert all(each.result(10).outputs for each in (first, *others))
    # Without a limit it had reached the step, which may have answered.
    if "max_inflight_requests" in str(limited._owner.model("limited").config()):
        with pytest.raises(tritonbind.CancelledError):
            last.result(10)


@pytest.mark.core_since(2, 63)
@isolated
def test_a_stop_waits_for_the_requests_that_wait_their_turn(tmp_path, backend_directory):
    write_model(tmp_path, "step", fixture_config(options={"delay_ms": 20}))
    config = ensemble_config(("step", "INPUT0", "OUTPUT0"))
    config["ensemble_scheduling"]["max_inflight_requests"] = 1
    write_model(tmp_path, "limited", config)
    with tritonbind.Server(
        model_repository=tmp_path, backend_directory=backend_directory
    ) as server:
        pending = [server.model("limited").infer(inputs=ROW) for _ in range(20)]
    assert all(each.result(0).outputs for each in pending)


def test_a_request_that_a_limited_ensemble_refuses_gets_its_error(limited):
    with pytest.raises(tritonbind.InvalidArgumentError, match="shape"):
        limited.infer(inputs={"INPUT0": np.ones((1, 1), np.float32)}, trace=print).result(10)
