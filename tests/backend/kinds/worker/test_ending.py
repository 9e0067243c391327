"""However the host or the model ends, no process is left."""

import concurrent.futures
import signal
import textwrap

import pytest

from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, is_running
from tests.backend.writing import settings, write_python_model
from tests.support import run_script, wait_until

PRELUDE = """
import os, signal, sys, time, tritonbind
from tests.backend.kinds.worker.watching import is_running, pid_of, run, submit
from tests.support import wait_until

options = {"model_control_mode": "explicit", "python_backend": "worker", "exit_timeout": 1000}
if len(sys.argv) > 1:
    options["exit_timeout"] = int(sys.argv[1])
server = tritonbind.Server(model_repository="models", log_error=False, **options).start()
model = server.load("model")
child = run(model, "result = subprocess.Popen(['sleep', '1000']).pid")
print(pid_of(model), child, flush=True)

def hang():
    # In C, with the GIL held, so that no thread of the worker can act.
    code = "open('hung', 'w').close(); ctypes.PyDLL(None).sleep(1000)"
    responses = submit(model, code, raise_on_error=False)
    wait_until(lambda: os.path.exists("hung"), 60)
    return responses
"""


def ends(folder, script, *arguments, body="", config=None, **options):
    """What the script printed, once its worker and that worker's child have gone."""
    write_python_model(folder / "models", "model", OBEYS + body, config, top=IMPORTS)
    finished = run_script(
        PRELUDE + textwrap.dedent(script), *arguments, cwd=folder, timeout=100, **options
    )
    pids, *lines = finished.stdout.splitlines()
    wait_until(lambda: not any(map(is_running, pids.split())))
    return lines


def test_a_hung_worker_holds_up_neither_a_stop_nor_an_unload(tmp_path):
    report = "; print(type(hung.result(60).error).__name__)"
    scripts = {
        f"hung = hang(); server.stop(cancel=True){report}": ["CancelledError"],
        f"hung = hang(); server.stop(){report}": ["UnavailableError"],
        f"hung = hang(); server.unload(model, wait_until_unloaded=True){report}": [
            "UnavailableError"
        ],
        "hung = hang()": [],
        "run(model, 'self.finalize = lambda: time.sleep(1000)'); server.stop()": [],
        "run(model, 'threading.Thread(target=time.sleep, args=[1000]).start()')": [],
    }
    # Side by side, since most of them only wait.
    with concurrent.futures.ThreadPoolExecutor(len(scripts)) as pool:
        results = pool.map(ends, (tmp_path / str(n) for n in range(len(scripts))), scripts)
    assert dict(zip(scripts, results, strict=True)) == scripts


def test_the_exit_timeout_bounds_the_patience_with_a_worker(tmp_path):
    patient = {"parameters": settings(execute_timeout_seconds=1000)}
    script = "hung = hang(); server.stop(); print(type(hung.result(60).error).__name__)"
    assert ends(tmp_path, script, "1", config=patient) == ["UnavailableError"]


def test_a_stop_ends_a_worker_that_hangs_in_initialize(tmp_path):
    body = """
    def initialize(self, args):
        if os.path.exists("hang"):
            open("hang", "w").write(str(os.getpid()))
            os.rename("hang", "hung")
            time.sleep(1000)
    """
    script = """
        open("hang", "w").close()
        submit(model, "os._exit(1)", raise_on_error=False).result(60)
        wait_until(lambda: os.path.exists("hung"), 60)
        server.stop()
        print(is_running(open("hung").read()))
    """
    assert ends(tmp_path, script, body=body) == ["False"]


@pytest.mark.forks
def test_killing_the_host_kills_its_workers(tmp_path):
    script = """
        hung = hang()
        if not os.fork():  # It has copies of the host's descriptors, and outlives it.
            wait_until(lambda: not is_running(child), 60)
            print("gone", flush=True)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert ends(tmp_path, script, returncode=-signal.SIGKILL) == ["gone"]


def test_ctrl_c_reaches_only_the_host_and_exit_finalizes(tmp_path):
    finalize = """
    def finalize(self):
        pb_utils.Logger.log_info("finalized")
        print("finalized")
    """
    script = """
        before = pid_of(model)
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            print(pid_of(model) == before, flush=True)
    """
    assert ends(tmp_path, script, body=finalize) == ["True", "finalized"]
