"""The threads and the readiness of model instances."""

import concurrent.futures
import os
import threading

import pytest

import tritonbind
from tests.backend.writing import ask, write_python_model
from tests.capi.client import floats
from tests.models import ensemble_config, fixture_config
from tests.safety.common import REPEATS, TIME_LIMIT, output, poisoning_freed_memory, start
from tests.server.test_stopping import ANSWERS, share
from tests.support import write_model, write_repository
from tests.support.isolation import isolated
from tritonbind import _native

ZEROS = {"key": "IN", "value": {"data_type": "TYPE_FP32", "dims": [1], "zero_data": True}}
FAILURES = {
    "raises": "raise KeyError('cold')",
    "returns": "return [pb_utils.InferenceResponse(error=pb_utils.TritonError('cold'))]",
}
STARTS_BUSY_THREAD = f"""
{ANSWERS}
def initialize(self, args):
    def spin():
        while not shared.done:
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2_000_000)  # It releases the GIL.
    threading.Thread(target=spin, daemon=True).start()
"""


@isolated(timeout=TIME_LIMIT)
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_warm_up_is_a_load_error(tmp_path, failure):
    config = {"model_warmup": [{"name": "zeros", "batch_size": 1, "inputs": [ZEROS]}]}
    write_python_model(tmp_path, "m", f"def execute(self, requests): {FAILURES[failure]}", config)
    with start(repository=tmp_path) as server:
        for _ in range(REPEATS // 10):
            with pytest.raises(tritonbind.TritonError, match=r"(?s)warmup sample 'zeros'.*cold"):
                server.load("m")
        write_python_model(tmp_path, "m", ANSWERS, config)
        assert ask(server.load("m")) == [1]


@isolated
def test_a_load_does_not_wait_for_a_models_busy_thread(tmp_path):
    shared = share(done=False)
    write_python_model(tmp_path, "m", STARTS_BUSY_THREAD, top="import hashlib")
    with start(repository=tmp_path) as server:
        server.load("m")
        shared.done = True
        assert _native.guard_timeouts()["last_steps"] == 0


@isolated(timeout=TIME_LIMIT)
def test_readiness_against_a_change_of_the_instance_count(tmp_path):
    def keep_asking(question):
        answers = set()
        while not done.is_set():
            answers.add(question())
        return answers

    done = threading.Event()
    write_repository(tmp_path, "identity")
    with (
        start("identity", repository=tmp_path) as server,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        questions = [server.model("identity").ready, server.model("identity").ready, server.ready]
        askers = [pool.submit(keep_asking, question) for question in questions]
        try:
            for turn in range(REPEATS):
                group = {"kind": "KIND_CPU", "count": 1 + 7 * (turn % 2)}
                server.load("identity", config=fixture_config(instance_group=[group]))
        finally:
            done.set()
        assert [asker.result() for asker in askers] == [{True}] * 3
    assert _native.guard_timeouts()["readiness_gate"] == 0


@isolated
@pytest.mark.parametrize("is_strict", [True, False])
def test_each_question_asks_the_model_once(tmp_path, is_strict):
    shared = share(asked=0, answer=True)
    body = f"{ANSWERS}\ndef is_ready(self):\n    shared.asked += 1\n    return shared.answer"
    write_python_model(tmp_path, "m", body)
    with start("m", repository=tmp_path, strict_readiness=is_strict) as server:
        shared.asked = 0
        assert (server.model("m").ready(), shared.asked) == (True, 1)
        shared.answer = False
        assert (server.model("m").ready(), shared.asked) == (False, 2)
        assert (server.ready(), shared.asked) == (not is_strict, 2 + is_strict)


@isolated(env=poisoning_freed_memory, timeout=TIME_LIMIT)
@pytest.mark.parametrize("is_in_flight", [False, True])
@pytest.mark.parametrize("end", ["unload", "reload", "stop"])
def test_a_model_goes_as_its_last_request_ends(tmp_path, end, is_in_flight):
    """Triton reads a freed block of a deque if that request is an instance's 64th."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    # The instance's thread then has 1 ms of work left, and lets every other go first.
    config = fixture_config(parameters={"yields": {"string_value": "20"}})
    write_model(tmp_path, "m", config)
    inputs = {"INPUT0": floats(1)}
    for _ in range(REPEATS // 20):
        with start("m", repository=tmp_path) as server:
            model = server.model("m")
            for _ in range(63):
                next(model.infer(inputs=inputs))
            last = model.infer(inputs=inputs, parameters={"delay_ms": 20 * is_in_flight})
            responses = [] if is_in_flight else [next(last)]
            if end == "unload":
                server.unload("m", wait_until_unloaded=True)
            elif end == "reload":
                server.load("m", config=config | {"max_batch_size": 1})
            else:
                server.stop()
            assert [output(response) for response in responses or last] == [[1]]
    assert _native.guard_timeouts()["last_steps"] == 0


@isolated(env=poisoning_freed_memory, timeout=TIME_LIMIT)
@pytest.mark.parametrize("end", ["unload", "reload", "shrink"])
def test_a_step_goes_as_its_ensembles_last_request_ends(tmp_path, end):
    """As above, for the requests that tritonbind did not make, and an instance that goes alone."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    config = fixture_config(options={"yields": 20})
    write_model(tmp_path, "m", config)
    write_model(tmp_path, "whole", ensemble_config(("m", "INPUT0", "OUTPUT0")))
    inputs = {"INPUT0": floats(1)}
    for _ in range(REPEATS // 50):
        with start("whole", repository=tmp_path) as server:
            model = server.model("whole")
            for _ in range(63):
                next(model.infer(inputs=inputs))
            last = model.infer(inputs=inputs, parameters={"delay_ms": 100})
            if end == "unload":
                server.unload("m", wait_until_unloaded=True)
            elif end == "reload":
                server.load("m", config=config | {"default_model_filename": "other"})
            else:
                server.load("m", config=config | {"instance_group": [{"kind": "KIND_MODEL"}]})
            assert [output(response) for response in last] == [[1]]
    assert _native.guard_timeouts()["last_steps"] == 0
