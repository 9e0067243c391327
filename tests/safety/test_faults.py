"""Each fault ends in bounded time, with a right result or a clear error."""

import concurrent.futures
import multiprocessing
import os
import resource
import signal
import threading
from pathlib import Path

import numpy
import pytest

import tritonbind
from tests.capi.client import floats
from tests.models import ensemble_config, fixture_config
from tests.safety.common import output, repeat_in_threads, start
from tests.support import (
    Gate,
    nvidia_backend_env,
    run_script,
    write_model,
    write_repository,
)
from tests.support.isolation import isolated

Flag = tritonbind.RequestFlag
INPUTS = {"INPUT0": floats()}


def answer(server, model, **options):
    return output(server.model(model).infer(inputs=INPUTS, **options).result(20))


class Allocator:
    def __init__(self, allocate):
        self.allocate = allocate


@isolated
def test_a_failing_allocator_fails_only_its_request(tmp_path):
    def exhausted(*_):
        raise MemoryError("the pool is empty")

    faults = {
        "the pool is empty": exhausted,
        "needs 12 bytes": lambda *_: bytearray(4),
        "read-only": lambda size, *_: bytes(size),
        "NoneType": lambda *_: None,
    }
    models = ["identity", "ensemble", "stream", "add_one"]
    with start(*models, repository=write_repository(tmp_path, *models)) as server:
        for model in map(server.model, models):
            for message, allocate in faults.items():
                with pytest.raises(tritonbind.TritonError, match=message):
                    list(model.infer(inputs=INPUTS, output_memory_allocator=Allocator(allocate)))
            assert output(next(model.infer(inputs=INPUTS))) in ([1, 2, 3], [2, 3, 4])


@pytest.mark.unsanitized
@isolated
def test_running_out_of_memory_is_an_error(tmp_path):
    models = ["identity", "add_one"]
    with start(*models, repository=write_repository(tmp_path, *models)) as server:
        assert answer(server, "add_one") == [2, 3, 4]
        large = numpy.zeros(2**28, numpy.float32)  # Never touched, so it costs no memory.
        large.flags.writeable = False
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, resource.RLIM_INFINITY))
        with pytest.raises(tritonbind.UnavailableError, match="out of memory: output 'OUTPUT0'"):
            server.model("identity").infer(inputs={"INPUT0": large}).result(20)
        with pytest.raises(tritonbind.TritonError, match=r"out of memory|Unable to allocate"):
            server.model("add_one").infer(inputs={"INPUT0": large}).result(20)
        with pytest.raises(MemoryError):
            server.model("identity").infer(inputs={"INPUT0": large[::-1]})
        assert (answer(server, "identity"), answer(server, "add_one")) == ([1, 2, 3], [2, 3, 4])


@isolated
def test_sigint_interrupts_a_wait_and_loses_nothing():
    with start("identity") as server, Gate() as gate:
        stream = server.model("identity").infer(inputs=INPUTS, parameters={"gate": gate.name})
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            stream.result()
        gate.open()
        assert output(stream.result(20)) == [1, 2, 3]


SIGNALLED = """
import atexit, os, signal, sys, threading
atexit.register(lambda: print("finalized", event_count("finalized", "identity")))
from tests.safety.common import start
from tests.support import event_count

number, handler = int(sys.argv[1]), sys.argv[2]
server = start("identity")
if handler == "stop":
    signal.signal(number, lambda *_: server.stop(cancel=True))
elif handler == "exit":
    signal.signal(number, lambda *_: sys.exit(4))
model = server.model("identity")
stream = model.infer(inputs={"INPUT0": [1]}, parameters={"gate": "shut"}, raise_on_error=False)
threading.Timer(0.05, os.kill, [os.getpid(), number]).start()
print(type(stream.result().error).__name__)
"""


def test_a_signal_ends_a_program_that_is_waiting():
    cases = [
        (signal.SIGINT, "default", -signal.SIGINT, "finalized 1\n"),
        (signal.SIGTERM, "default", -signal.SIGTERM, ""),
        (signal.SIGTERM, "exit", 4, "finalized 1\n"),
        (signal.SIGTERM, "stop", 0, "CancelledError\nfinalized 1\n"),
    ]

    def run(index):
        number, handler, status, printed = cases[index]
        assert run_script(SIGNALLED, int(number), handler, returncode=status).stdout == printed

    repeat_in_threads(run, len(cases), len(cases))


@pytest.mark.forks
@isolated
def test_forking_under_load_harms_neither_side(tmp_path):
    def child():
        assert output(response) == [2, 3, 4]
        with pytest.raises(tritonbind.UnavailableError, match="forked"):
            answer(server, "identity")
        server.stop()

    def work():
        while not done.is_set():
            assert answer(server, "add_one") == [2, 3, 4]

    models, done = ["identity", "add_one"], threading.Event()
    server = start(*models, repository=write_repository(tmp_path, *models))
    response = server.model("add_one").infer(inputs=INPUTS).result()
    with server, concurrent.futures.ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(work) for _ in range(2)]
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(10)]
        for process in children:
            process.start()
        done.set()
    for process in children:
        process.join()
    assert [process.exitcode for process in children] == [0] * 10
    assert [worker.result() for worker in workers] == [None, None]


@pytest.mark.needs_gil  # Without one, nanobind counts no leaks.
def test_a_leak_is_reported_at_exit_only_on_request():
    """Every other test relies on the report. A user who quits a debugger must not get it."""
    script = """
        import ctypes
        from tritonbind import capi
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(capi.Message("{}")))
    """
    with pytest.raises(AssertionError, match="leaked 1 instances"):
        run_script(script)
    assert run_script(script, env={"TRITONBIND_REPORT_LEAKS": None}).stderr == ""


DIES = """
import os, signal

class TritonPythonModel:
    def execute(self, requests):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.nvidia_python_backend
@isolated(env=nvidia_backend_env)
def test_a_worker_process_that_dies_fails_its_request(tmp_path):
    write_model(tmp_path, "dies", fixture_config(backend="python"), {"1/model.py": DIES})
    write_repository(tmp_path, "identity")
    server = start("*", repository=tmp_path, python_backend="subprocess", exit_timeout=1)
    with pytest.raises(tritonbind.InternalError, match="not healthy"):
        answer(server, "dies")
    assert answer(server, "identity") == [1, 2, 3]
    # NVIDIA's backend never lets go of that model.
    with pytest.raises(tritonbind.InternalError, match="timeout"):
        server.stop()


@isolated
def test_servers_stop_and_fail_to_start_under_the_ensemble_of_another():
    def work(index):
        if index == 0:
            others.pop().stop()
            for _ in range(5):
                with pytest.raises(tritonbind.TritonError, match="missing"):
                    start("missing")
            done.set()
        while not done.is_set():
            assert answer(server, "ensemble") == [1, 2, 3]

    others, done = [start("ensemble")], threading.Event()
    with start("ensemble") as server:
        repeat_in_threads(work, 2, 2)
        assert answer(server, "ensemble") == [1, 2, 3]


CALLS_LATE = """
import time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.6)
        call = pb_utils.InferenceRequest(
            model_name="identity", requested_output_names=["OUTPUT0"], inputs=requests[0].inputs()
        )
        return [call.exec()]
"""


@isolated
def test_a_stop_finishes_ensembles_calls_and_sequences_but_takes_no_new_work(tmp_path):
    steps = [("late", "INPUT0", "half"), ("identity", "half", "OUTPUT0")]
    write_repository(tmp_path, "identity", "sequence")
    write_model(tmp_path, "late", fixture_config(backend="python"), {"1/model.py": CALLS_LATE})
    write_model(tmp_path, "both", ensemble_config(*steps))
    server, row = start("*", repository=tmp_path), {"INPUT0": floats().reshape(1, 3)}
    identity, sequence = server.model("identity"), server.model("sequence")
    sequence.infer(inputs=row, correlation_id=1, flags=Flag.SEQUENCE_START).result(20)
    running = server.model("both").infer(inputs=INPUTS)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        stop = pool.submit(server.stop)
        with pytest.raises(tritonbind.UnavailableError, match="the server was stopped"):
            while True:
                identity.infer(inputs=INPUTS).result(20)
        last = sequence.infer(inputs=row, correlation_id=1, flags=Flag.SEQUENCE_END)
    stop.result()
    assert (output(running.result()), output(last.result())) == ([1, 2, 3], [[1, 2, 3]])


@isolated
def test_a_parallel_ensemble_reports_its_failing_step():
    server = start("ensemble_failing", "identity", exit_timeout=1)
    with pytest.raises(tritonbind.InternalError, match="the fixture model failed"):
        answer(server, "ensemble_failing")
    assert answer(server, "identity") == [1, 2, 3]
    server.stop(cancel=True)
