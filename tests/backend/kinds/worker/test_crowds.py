"""Quick requests cross to a worker in crowds, and neither the model nor a client can tell."""

import os
import time

import numpy as np
import pytest

import tritonbind
from tests.support import wait_until
from tritonbind.backend._kinds.worker import dispatch

# Echoes. The first request that has others before and behind it in its crowd runs `act`.
MODEL = """
    def execute(self, requests):
        (request,) = requests
        frame = sys._getframe()
        while "batches" not in frame.f_locals:
            frame = frame.f_back
        crowd = frame.f_locals["batches"]
        number = given(request)[0]
        assert number > self.__dict__.setdefault("last", -1)
        self.last = number
        if len(crowd) > 2 and frame.f_locals.get("requests") is crowd[1] and not mark.exists():
            mark.with_suffix(".new").write_text(str(int(number)))
            mark.with_suffix(".new").rename(mark)
            act()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", given(request))])]
"""


@pytest.fixture
def mark(tmp_path):
    return tmp_path / "mark"


@pytest.fixture
def crowd(load, mark):
    def crowd(action, lengths=(1, 5000)):
        """The model, its requests, and the number of the one that acted. It may still do so."""
        top = f"import pathlib\nmark = pathlib.Path({str(mark)!r})\ndef act():\n    {action}"
        model, sent = load(MODEL, top=top), []

        def send_more():
            for _ in range(200):
                # By default, some are large enough for shared memory.
                length = lengths[len(sent) % len(lengths)]
                inputs = {"IN": np.full(length, len(sent), np.float32)}
                sent.append(model.infer(inputs=inputs, raise_on_error=False))
            wait_until(lambda: mark.exists() or executed(model) == len(sent), 60)
            return mark.exists()

        wait_until(send_more, 120)
        return model, sent, int(mark.read_text())

    return crowd


def executed(model):
    return model.statistics()["model_stats"][0]["execution_count"]


def wrong(sent):
    """The errors among the responses, by number. All others must be echoes."""
    responses = dict(enumerate(each.result(60) for each in sent))
    for number, response in responses.items():
        assert response.error or set(response.outputs["OUT"].as_numpy()) == {number}
    return {number: type(each.error) for number, each in responses.items() if each.error}


@pytest.mark.parametrize("action", ["raise ValueError", "os._exit(1)"])
def test_a_failure_takes_only_its_own_request(crowd, action):
    model, sent, culprit = crowd(action)
    assert wrong(sent) == {culprit: tritonbind.InternalError}
    wait_until(lambda: executed(model) == len(sent))


def test_an_answer_does_not_wait_for_a_slow_request_behind_it(crowd, mark):
    _, sent, slow = crowd("while mark.stat().st_size: time.sleep(0.002)")
    assert wrong(sent[:slow]) == {}
    os.truncate(mark, 0)
    assert wrong(sent) == {}


def test_a_worker_whose_pipe_is_full_does_not_wait_out_the_hold(crowd, monkeypatch):
    monkeypatch.setattr(dispatch, "_SECONDS_TO_HOLD", 70)  # Longer than the test waits.
    _, sent, _ = crowd("pass", lengths=[4000])
    assert wrong(sent) == {}


def test_an_unload_lets_a_crowd_finish(crowd, server, mark):
    model, sent, _ = crowd("while mark.stat().st_size: time.sleep(0.002)")
    server.unload(model)
    os.truncate(mark, 0)
    assert wrong(sent) == {}


def test_the_cancelled_requests_of_a_crowd_do_not_run(crowd, mark):
    _, sent, slow = crowd("while mark.stat().st_size: time.sleep(0.002)")
    for each in sent[slow + 1 :]:
        each.cancel()
    time.sleep(0.05)  # Longer than a whole crowd of quick requests may take.
    os.truncate(mark, 0)
    assert wrong(sent) == dict.fromkeys(range(slow + 1, len(sent)), tritonbind.CancelledError)
