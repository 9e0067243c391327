"""A worker that dies takes only its own open requests with it, and is replaced."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

import tritonbind
from _tritonbind_model.error_text import split_error
from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, is_running, pid_of, run, submit
from tests.backend.writing import DECOUPLED, ask, settings, write_python_model
from tests.support import wait_for_event, wait_until

START, END = 1, 2
PATIENT = {"max_sequence_idle_microseconds": 10**8}
DEATHS = {
    "ctypes.string_at(0)": r'killed by SIGSEGV\n\n[^$]*model\.py", line \d+ in execute',
    "os.abort()": r'killed by SIGABRT\n\n[^$]*model\.py", line \d+ in execute',
    "os.kill(os.getpid(), signal.SIGKILL)": "killed by SIGKILL$",
    "os._exit(3)": "exited with status 3$",
}


def gated_start(gate):
    """Code for the top of a model, which runs what the file `gate` says, if there is one."""
    return f"{IMPORTS}\nif os.path.exists({str(gate)!r}): exec(open({str(gate)!r}).read())"


HOLD = "while os.path.exists({!r}): time.sleep(0.002)".format


@pytest.mark.unsanitized  # The sanitizer would report the worker's own fault.
def test_a_death_is_reported_and_the_next_request_is_served(load):
    model = load(
        OBEYS, top=f"{IMPORTS}, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    )
    pids = {pid_of(model)}
    for code, message in DEATHS.items():
        with pytest.raises(tritonbind.InternalError, match=message) as caught:
            run(model, code)
        assert "in listen" not in str(caught.value)
        assert re.fullmatch(r"the worker of model '\w+' [\w ]+", split_error(str(caught.value))[0])
        pids.add(pid_of(model))
    assert [is_running(pid) for pid in pids].count(True) == 1 and len(pids) == len(DEATHS) + 1


def test_a_death_ends_open_streams_calls_and_children(load):
    model = load(
        """
        def execute(self, requests):
            self.sender = requests[0].get_response_sender()
            if not (child := os.fork()):
                time.sleep(1000)
            endless = {"responses": 10**6, "delay_ms": 2}
            self.call = call("stream", request_id="orphan", parameters=endless).exec(decoupled=True)
            self.sender.send(out(os.getpid(), child))
        """,
        DECOUPLED,
    )
    responses = model.infer(inputs={"IN": [0]})
    pid, child = map(int, next(responses).outputs["OUT"].as_numpy())
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(tritonbind.InternalError, match="killed by SIGKILL"):
        next(responses)
    wait_for_event("cancelled", "stream", "orphan")
    wait_until(lambda: not is_running(child))


def test_readiness_follows_the_live_instances(load, server, tmp_path):
    gate = tmp_path / "gate"
    two = {"instance_group": [{"count": 2, "kind": "KIND_CPU"}]}
    model = load(OBEYS, two, top=gated_start(gate))
    gate.write_text(HOLD(str(gate)))
    with pytest.raises(tritonbind.InternalError):
        run(model, "os._exit(1)")
    assert model.ready()
    assert len({each.result(60).parameters["result"] for each in burst(model)}) == 1
    with pytest.raises(tritonbind.InternalError):
        run(model, "os._exit(1)")
    assert not model.ready() and server.model("identity").ready()
    waiting, cancelled = submit(model, ""), submit(model, "")
    cancelled.cancel()
    with pytest.raises(tritonbind.CancelledError):
        cancelled.result(timeout=60)
    gate.unlink()
    assert waiting.result(timeout=60).outputs and model.ready()


def test_a_server_is_not_ready_while_a_model_has_no_worker(tmp_path):
    gate, models = tmp_path / "gate", tmp_path / "models"
    write_python_model(models, "model", OBEYS, top=gated_start(gate))
    with tritonbind.Server(model_repository=models, python_backend="worker") as server:
        gate.write_text(HOLD(str(gate)))
        with pytest.raises(tritonbind.InternalError):
            run(server.model("model"), "os._exit(1)")
        assert server.live() and not server.ready()
        gate.unlink()
        wait_until(server.ready, timeout=60)


def burst(model):
    return [submit(model, "result = os.getpid()") for _ in range(20)]


def test_a_crash_loop_is_reported_and_can_end(load, tmp_path):
    gate = tmp_path / "gate"
    model = load(OBEYS, top=gated_start(gate))
    gate.write_text("raise OSError('no licence')")
    with pytest.raises(tritonbind.InternalError):
        run(model, "os._exit(1)")
    with pytest.raises(tritonbind.UnavailableError, match=r"crash loop: 5 workers[^$]*no licence"):
        run(model, "")
    assert not model.ready()
    gate.unlink()
    wait_until(model.ready, timeout=60)
    assert run(model, "result = 1") == 1


@pytest.mark.parametrize(
    "top, body", [("os._exit(4)", "pass"), ("", "def initialize(*_): os._exit(4)")]
)
def test_a_death_while_loading_fails_the_load(load, top, body):
    with pytest.raises(tritonbind.TritonError, match="exited with status 4"):
        load(body, top=top)


@pytest.mark.parametrize(
    "code, where",
    [("time.sleep(1000)", r"model\.py"), ("os.kill(os.getpid(), signal.SIGSTOP)", "")],
)
def test_a_time_limit_ends_a_stuck_worker(load, code, where):
    model = load(OBEYS, {"parameters": settings(execute_timeout_seconds=1)}, top=IMPORTS)
    first = pid_of(model)
    with pytest.raises(tritonbind.UnavailableError, match=f"ran for more than 1 s[^$]*{where}"):
        run(model, code)
    assert pid_of(model) != first and not is_running(first)


@pytest.mark.parametrize("strategy", ["direct", "oldest"])
def test_a_sequence_that_lost_its_state_fails(load, strategy):
    scheduler = {"max_candidate_sequences": 4} if strategy == "oldest" else {}
    model = load(
        """
        def execute(self, requests):
            responses = []
            for request in requests:
                if request.correlation_id() and given(request).item() < 0:
                    os._exit(1)
                key = request.correlation_id()
                totals[key] = totals.get(key, 0) + given(request)
                responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("OUT", totals[key])]))
            return responses
        """,
        {"max_batch_size": 4, "sequence_batching": {strategy: scheduler} | PATIENT},
        top="totals = {}",
    )

    def step(sequence, value, flags=0):
        return ask(model, [value], correlation_id=sequence, flags=flags)[0][0]

    assert [step(1, 1, START), step(1, 2), step(2, 5, START)] == [1, 3, 5]
    with pytest.raises(tritonbind.InternalError):
        step(2, -1)
    assert step(3, 7, START) == 7
    for sequence, flags in [(1, 0), (1, END), (2, END)]:
        with pytest.raises(tritonbind.UnavailableError, match=r"state was lost.*status 1"):
            step(sequence, 1, flags)
    assert [step(3, 1, END), step(1, 4, START), step(1, 1, END)] == [8, 4, 5]


@pytest.mark.parametrize("name", ["model.py", "weights"])
def test_a_worker_is_not_restarted_from_other_files(load, server, repository, name):
    model = load(OBEYS, top=IMPORTS, files={"1/weights": "1"})
    staged = repository / model.name / "1" / name
    staged.write_text(staged.read_text() + "\n")
    with pytest.raises(tritonbind.InternalError):
        run(model, "os._exit(1)")
    with pytest.raises(tritonbind.UnavailableError, match=f"1/{name} has changed since"):
        run(model, "")
    assert not model.ready()
    assert run(server.load(model.name), "result = 1") == 1


def test_a_late_import_never_runs_a_newer_file(load, repository):
    model = load(OBEYS, top=IMPORTS, files={"1/same.py": "X = 1", "edited.py": "X = 1"})
    (repository / model.name / "edited.py").write_text("X = 22")
    assert run(model, "import same; result = same.X") == 1
    with pytest.raises(tritonbind.InternalError, match=r"edited\.py has changed since"):
        run(model, "import edited")


def test_a_request_that_a_dying_worker_never_read_goes_to_the_next(load):
    model = load(OBEYS, top=IMPORTS)
    for length in 1, 1000:  # The second is more than the pipe holds.
        os.kill(first := pid_of(model), signal.SIGSTOP)
        wait_until(lambda pid=first: ") T " in Path(f"/proc/{pid}/stat").read_text())
        responses = submit(model, "result = os.getpid() #" + "#" * 100 * length)
        time.sleep(0.05)
        os.kill(first, signal.SIGKILL)
        assert int(responses.result(60).parameters["result"]) != first
