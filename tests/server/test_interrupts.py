"""Ctrl-C while a model loads or is finalised, and a crash inside one."""

import os
import signal
import threading

import pytest

import tritonbind
from tests.backend.writing import ask, write_python_model
from tests.safety.common import start
from tests.server.test_stopping import ANSWERS, share
from tests.support import run_script, wait_until
from tests.support.environments import IS_FREE_THREADED
from tests.support.isolation import isolated

PRESSES_CTRL_C = "shared.interrupt(); shared.go.wait()"
COUNTS_FINALIZE = "def finalize(self): shared.finalized += 1"


def write_waiting_model(repository, body):
    write_python_model(repository, "m", f"{ANSWERS}\n{body}")
    return share(
        interrupt=lambda: os.kill(os.getpid(), signal.SIGINT), go=threading.Event(), finalized=0
    )


@isolated
def test_ctrl_c_ends_the_wait_in_start(tmp_path):
    body = f"def initialize(self, args): {PRESSES_CTRL_C}\n{COUNTS_FINALIZE}"
    shared = write_waiting_model(tmp_path, body)
    server = tritonbind.Server(model_repository=tmp_path, python_backend="in_process")
    with pytest.raises(KeyboardInterrupt):
        server.start()
    server.stop()
    shared.go.set()
    wait_until(lambda: shared.finalized == 1)
    assert "not running" in repr(server)


@isolated
def test_ctrl_c_ends_the_wait_in_load(tmp_path):
    body = f"def initialize(self, args): {PRESSES_CTRL_C}\n{COUNTS_FINALIZE}"
    shared = write_waiting_model(tmp_path, body)
    server = start(repository=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        server.load("m")
    shared.go.set()
    wait_until(server.model("m").ready)
    assert ask(server.model("m")) == [1]
    server.stop()
    assert shared.finalized == 1


@isolated
def test_ctrl_c_ends_the_wait_in_stop(tmp_path):
    body = f"def finalize(self): {PRESSES_CTRL_C}; shared.finalized += 1"
    shared = write_waiting_model(tmp_path, body)
    server = start("m", repository=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        server.stop()
    shared.go.set()
    server.stop()
    assert shared.finalized == 1


HANGS = """
import os, signal
def initialize(self, args):
    for _ in range({presses}):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(1)
    time.sleep(3600)
"""


@pytest.mark.parametrize("call", ["start('m', **options)", "start(**options).load('m')"])
@pytest.mark.parametrize(("presses", "exit_timeout"), [(1, 1), (60, 3600)])
def test_exit_gives_up_on_a_hung_model_in_time_or_on_ctrl_c(tmp_path, call, presses, exit_timeout):
    top, _, body = HANGS.format(presses=presses).strip().partition("\n")
    write_python_model(tmp_path, "m", body, top=top)
    program = f"""
        import sys
        from tests.safety.common import start
        options = dict(repository=sys.argv[1], exit_timeout={exit_timeout})
        try:
            {call}
        except KeyboardInterrupt:
            sys.exit(5)
    """
    run_script(program, tmp_path, returncode=5)


@pytest.mark.unsanitized
def test_a_native_crash_shows_the_model(tmp_path):
    write_python_model(
        tmp_path, "m", "def execute(self, _): ctypes.string_at(1)", top="import ctypes"
    )
    program = """
        import faulthandler, sys
        from tests.safety.common import start
        faulthandler.disable()
        start("m", repository=sys.argv[1]).model("m").infer(inputs={"IN": [0]}).result()
    """
    stderr = run_script(program, tmp_path, returncode=-signal.SIGSEGV).stderr
    heading = "Stack (most recent call first)" if IS_FREE_THREADED else "Current thread"
    assert f'{tmp_path}/m/1/model.py", line' in stderr.partition(heading)[2]


def test_a_finalizer_can_use_a_server_while_the_interpreter_exits():
    finished = run_script("""
        import tritonbind

        class Owner:
            def __del__(self):
                try:
                    self.server.load("any")
                except tritonbind.TritonError:
                    self.server.stop()
                    print("stopped")

        owner = Owner()
        owner.server = tritonbind.Server().start()
    """)
    assert finished.stdout == "stopped\n"
