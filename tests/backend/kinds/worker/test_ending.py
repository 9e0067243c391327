"""However the host or the model ends, no process is left."""

import concurrent.futures
import itertools
import signal
import textwrap

import pytest

from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, is_running
from tests.backend.writing import write_python_model
from tests.support import run_script, wait_until

PRELUDE = """
import os, signal, sys, time, tritonbind
from tests.backend.kinds.worker.watching import is_running, pid_of, run, submit
from tests.support import wait_until

options = {"model_control_mode": "explicit", "python_backend": "worker", "exit_timeout": 1000}
if len(sys.argv) > 1:
    options["exit_timeout"] = int(sys.argv[1])
logged = []
options["log_callback"] = lambda *record: logged.append(record[-1])
server = tritonbind.Server(model_repository="models", log_error=True, **options).start()
model = server.load("model")
child = run(model, "result = subprocess.Popen(['sleep', '1000']).pid")
print(worker := pid_of(model), child, flush=True)

# By default in C, with the GIL held, so that no thread of the worker can act.
def hang(how="ctypes.PyDLL(None).sleep(1000)"):
    code = f"open('hung', 'w').close(); {how}"
    responses = submit(model, code, raise_on_error=False)
    wait_until(lambda: os.path.exists("hung"), 60)
    return responses

def was_reported():
    return any("was ended" in message for message in logged)

def stop():
    try:
        server.stop()
    except tritonbind.InternalError:
        print("failed" if not is_running(worker) else "left running")
"""
QUICK = "# The exit timeout is 1 s.\n"


def ends(folder, script, *arguments, body="", config=None, **options):
    """What the script printed, once its worker and that worker's child have gone."""
    write_python_model(folder / "models", "model", OBEYS + body, config, top=IMPORTS)
    finished = run_script(
        PRELUDE + textwrap.dedent(script), *arguments, cwd=folder, timeout=100, **options
    )
    pids, *lines = finished.stdout.splitlines()
    wait_until(lambda: not any(map(is_running, pids.split())))
    return lines


def side_by_side(folder, scripts, **options):
    """What each script printed. Most of them only wait."""

    def run(number, script):
        return ends(folder / str(number), script.removeprefix(QUICK), *arguments(script), **options)

    def arguments(script):
        return ["1"] if script.startswith(QUICK) else []

    with concurrent.futures.ThreadPoolExecutor(len(scripts)) as pool:
        return dict(zip(scripts, pool.map(run, itertools.count(), scripts), strict=True))


def test_a_hung_worker_is_ended_and_reported(tmp_path):
    show = "print(type(hung.result(60).error).__name__)"
    report = f"; {show}; wait_until(was_reported)"
    reload = "open('models/model/1/model.py', 'a').write('#'); server.load('model')"
    scripts = {
        f"hung = hang(); server.stop(cancel=True); {show}": ["CancelledError"],
        "hung = hang()": [],
        f"{QUICK}hung = hang(); stop(); {show}": ["failed", "UnavailableError"],
        f"{QUICK}hung = hang(); server.unload(model){report}": ["UnavailableError"],
        f"{QUICK}hung = hang(); {reload}{report}; print(run(model, 'result = 1'))": [
            "UnavailableError",
            "1",
        ],
        f"{QUICK}run(model, 'self.finalize = lambda: time.sleep(1000)'); stop()": ["failed"],
        f"{QUICK}run(model, 'threading.Timer(1000, print).start()'); stop()": ["failed"],
        f"{QUICK}import warnings; warnings.showwarning = lambda *seen: print(seen[1].__name__)"
        "; run(model, 'self.finalize = lambda: time.sleep(1000)')"
        "; server.unload(model, wait_until_unloaded=True)": ["RuntimeWarning"],
    }
    assert side_by_side(tmp_path, scripts) == scripts


def test_healthy_work_is_never_cut_short(tmp_path):
    body = """
    def finalize(self):
        import atexit

        time.sleep(1.5)
        atexit.register(lambda: time.sleep(1.5) or print("saved"))
    """
    slow = "slow = hang('time.sleep(1.5)'); {}; print(slow.result(60).error, was_reported())".format
    reload = "open('models/model/1/model.py', 'a').write('#'); server.load('model')"
    scripts = {
        slow("server.stop()"): ["saved", "None False"],
        slow(reload) + "; server.stop()": ["None False", "saved", "saved"],
        "hang('time.sleep(1.5)'); server.stop(cancel=True)": ["saved"],
    }
    assert side_by_side(tmp_path, scripts, body=body) == scripts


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
