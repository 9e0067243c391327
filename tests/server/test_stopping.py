"""Stops that must not wait. Each server's exit timeout is far beyond its test's time limit."""

import asyncio
import sys
import threading
import types

import pytest

import tritonbind
from tests.backend.writing import ask, write_python_model
from tests.capi.client import floats
from tests.models import ensemble_config
from tests.safety.common import start
from tests.support import (
    Gate,
    event_count,
    run_script,
    wait_for_event,
    wait_until,
    write_model,
    write_repository,
)
from tests.support.isolation import isolated

FOR_EVER = 3600
ANSWERS = "def execute(self, requests): return [out(1)]"
NOTES_FINALIZE = f"""
{ANSWERS}
def finalize(self):
    time.sleep(0.05)
    shared.finalized += 1
"""
ANSWERS_LATE = """
import shared
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        shared.may_answer.wait()
        values = requests[0].inputs()[0].as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", values)])]

    def finalize(self):
        shared.finalized += 1
"""


def share(**values):
    sys.modules["shared"] = module = types.SimpleNamespace(**values)
    return module


@isolated
@pytest.mark.parametrize("mode", ["none", "explicit"])
def test_an_idle_server_stops_without_tritons_sleep(tmp_path, mode):
    """Triton logs what it found before each of its sleeps."""
    write_python_model(write_repository(tmp_path, "identity", "ensemble"), "m", ANSWERS)
    log, models = [], ["*"] * (mode == "explicit")
    options = {"log_info": True, "log_callback": lambda *record: log.append(record)}
    start(*models, repository=tmp_path, model_control_mode=mode, **options).stop()
    [look] = [record[-1] for record in log if "live models" in record[-1]]
    assert "Found 0 live models" in look
    assert not [record for record in log if record[0] is tritonbind.LogLevel.ERROR]


@isolated
@pytest.mark.parametrize("mode", ["none", "explicit", "poll"])
def test_models_are_finalised_when_stop_returns(tmp_path, mode):
    shared = share(finalized=0)
    write_python_model(write_repository(tmp_path, "identity", "ensemble"), "m", NOTES_FINALIZE)
    for turn in range(1, 3):
        server = start(*["*"] * (mode == "explicit"), repository=tmp_path, model_control_mode=mode)
        assert ask(server.model("m")) == [1]
        server.stop()
        assert (shared.finalized, event_count("finalized", "identity")) == (turn, turn)


@isolated
@pytest.mark.parametrize(
    ("mode", "is_ready", "has_namespaces"),
    [("explicit", False, False), ("poll", True, False), ("poll", False, True)],
)
def test_a_stop_after_a_failed_reload_is_prompt(tmp_path, mode, is_ready, has_namespaces):
    """With namespaces the poll is Triton's own, and only its stop can unload."""

    def reload(body):
        write_python_model(tmp_path, "m", body)
        try:
            server.poll_model_repository() if mode == "poll" else server.load("m")
        except tritonbind.TritonError as error:
            assert "SyntaxError" in str(error)

    shared = share(finalized=0)
    good = f"{NOTES_FINALIZE}def is_ready(self): return {is_ready}"
    write_python_model(tmp_path, "m", good)
    models = ["m"] * (mode == "explicit")
    options = {"model_control_mode": mode, "model_namespacing": has_namespaces}
    server = start(*models, repository=tmp_path, exit_timeout=FOR_EVER, **options)
    reload("def execute(")
    assert ask(server.model("m")) == [1]
    reload(good)
    wait_until(lambda: shared.finalized == 1)
    server.stop()
    assert shared.finalized == 2


@isolated
def test_a_cancelling_stop_does_not_wait_for_an_open_sequence(tmp_path):
    shared = share(finalized=0)
    batching = {"max_sequence_idle_microseconds": FOR_EVER * 10**6}
    write_python_model(tmp_path, "m", NOTES_FINALIZE, {"sequence_batching": batching})
    server = start("m", repository=tmp_path, exit_timeout=FOR_EVER)
    assert server.model("m").sequence().infer({"IN": [0]}).result().outputs
    server.stop(cancel=True)
    assert shared.finalized == 1


@isolated
@pytest.mark.parametrize("cancel", [False, True])
def test_a_stop_does_not_wait_for_a_cancelled_parallel_ensemble(tmp_path, cancel):
    shared = share(finalized=0, may_answer=threading.Event())
    write_repository(tmp_path, "identity", "echo", "add_one")
    (tmp_path / "add_one/1/model.py").write_text(ANSWERS_LATE)
    steps = [
        ("identity", "INPUT0", "half"),
        ("echo", "half", "OUTPUT0"),
        ("add_one", "INPUT0", "OUTPUT1"),
    ]
    write_model(tmp_path, "fork", ensemble_config(*steps))
    server = start("fork", repository=tmp_path, exit_timeout=FOR_EVER)
    with Gate() as gate:
        parameters = {"gate": gate.name}
        pending = server.model("fork").infer(inputs={"INPUT0": floats()}, parameters=parameters)
        wait_for_event("started", "identity")
        pending.cancel()
    if tuple(map(int, server.metadata()["version"].split(".")[:2])) >= (2, 66):
        shared.may_answer.set()  # From r26.02, the error waits for the other step.
    with pytest.raises(tritonbind.CancelledError):
        pending.result()
    shared.may_answer.set()
    server.stop(cancel=cancel)
    assert (event_count("finalized", "identity"), shared.finalized) == (1, 1)


@isolated
def test_a_stop_gives_up_on_a_load_that_hangs(tmp_path):
    shared = share(loading=threading.Event())
    body = "def initialize(self, args): shared.loading.set(); time.sleep(3600)"
    write_python_model(tmp_path, "stuck", body)
    server = start(repository=tmp_path, exit_timeout=1)
    threading.Thread(target=server.load, args=["stuck"], daemon=True).start()
    assert shared.loading.wait(30)
    with pytest.raises(tritonbind.InternalError, match="model 'stuck' is still loading"):
        server.stop(cancel=True)


@isolated
def test_a_stop_that_times_out_names_the_model(tmp_path):
    write_python_model(tmp_path, "stuck", f"{ANSWERS}\ndef finalize(self): time.sleep(3600)")
    server = start("stuck", repository=tmp_path, exit_timeout=1)
    with pytest.raises(tritonbind.InternalError, match=r"timeout expired.*'stuck'"):
        server.stop()


def test_a_stop_that_times_out_at_exit_is_reported_and_fails_the_exit(tmp_path):
    write_python_model(tmp_path, "stuck", f"{ANSWERS}\ndef finalize(self): time.sleep(3600)")
    program = """
        import sys
        from tests.safety.common import start
        server = start("stuck", repository=sys.argv[1], exit_timeout=0)
    """
    assert "'stuck'" in run_script(program, tmp_path, returncode=1).stderr


@isolated
@pytest.mark.parametrize("how", ["stop", "async_stop", "thread"])
def test_a_model_that_stops_its_server_still_answers(tmp_path, how):
    calls = {
        "stop": "shared.server.stop()",
        "async_stop": "await shared.server.async_stop()",
        "thread": "await asyncio.to_thread(lambda: shared.server.stop())",
    }
    body = f"async def execute(self, requests):\n    {calls[how]}\n    return [out(7)]"
    write_python_model(tmp_path, "m", body)
    shared = share()
    server = shared.server = start("m", repository=tmp_path, exit_timeout=FOR_EVER)
    assert ask(server.model("m")) == [7]
    assert "not running" in repr(server)


@isolated
def test_an_async_function_that_stops_its_server_still_answers():
    async def last_words(IN):
        await asyncio.sleep(0)
        server.stop()
        return IN

    server = tritonbind.Server(exit_timeout=FOR_EVER).start()
    model = server.add_model("m", last_words, inputs={"IN": "FP32"}, outputs={"OUT": "FP32"})
    assert ask(model, 3) == [3]
