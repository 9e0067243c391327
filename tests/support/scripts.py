"""Runs Python in a subprocess, with a time limit."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

from .paths import ROOT

_LEAK_WARNING = "nanobind: leaked"
# For this process and its children.
os.environ.update(
    TRITONBIND_REPORT_LEAKS="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
)


def run_script(source, *args, **options):
    """Run dedented `source`, with `args` as sys.argv[1:]. The options are those of `run_python`."""
    return run_python("-c", textwrap.dedent(source), *args, **options)


def run_python(*args, timeout=60, env=None, cwd=None, returncode=0):
    """Run Python and return the `CompletedProcess`. The child can import `tests.support`.

    Fail on a timeout, a nanobind leak warning or an exit status other than `returncode` (None
    accepts any but a signal). `env` adds to the environment; a value of None removes a variable.
    """
    command = [sys.executable, "-X", "faulthandler", *map(str, args)]
    with subprocess.Popen(
        command,
        env=child_environment(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            stdout, stderr = _end_with_traceback(process)
            raise AssertionError(f"timed out after {timeout} s\n{stdout}\n{stderr}") from None
        except BaseException:
            _kill_group(process)
            raise
    status = process.returncode
    if status < 0 if returncode is None else status != returncode:
        raise AssertionError(f"exit status {status}\n{stdout}\n{stderr}")
    if _LEAK_WARNING in stderr:
        raise AssertionError(f"objects leaked\n{stderr}")
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def child_environment(changes=None):
    merged = {**os.environ, **(changes or {})}
    merged["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [merged.get("PYTHONPATH"), ROOT])))
    return {name: str(value) for name, value in merged.items() if value is not None}


def _end_with_traceback(process):
    process.send_signal(signal.SIGABRT)  # faulthandler prints where each thread is.
    try:
        return process.communicate(timeout=2)
    except subprocess.TimeoutExpired:
        _kill_group(process)
        return process.communicate()


def _kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, timeout=10):
    """Poll until `condition()` is true; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.002)
