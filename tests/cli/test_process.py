"""What only a process of its own can show."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios
import threading

import pytest

from tests.support import run_python, write_model

ENDLESS = ["stream", "-i", "INPUT0=1", "-p", "responses=100000", "-p", "delay_ms=200"]


@pytest.fixture
def infer(shell_repository, backend_directory):
    return ["-m", "tritonbind", "infer", shell_repository, "--backend-directory", backend_directory]


def test_only_what_is_needed_is_loaded_and_only_results_reach_stdout(infer):
    result = run_python(*infer, "odd_names", "--load", "ensemble", "-i", "INPUT0=1", "--json", "-v")
    assert json.loads(result.stdout)["outputs"]["/root"]["data"] == [2]
    assert "chatter" in result.stderr
    loaded = {
        line.split("'")[1] for line in result.stderr.splitlines() if "successfully loaded" in line
    }
    assert loaded == {"odd_names", "ensemble", "identity"}


@contextlib.contextmanager
def started(*arguments):
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A suite that runs in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        limit = threading.Timer(20, process.kill)
        limit.start()
        try:
            yield process
        finally:
            limit.cancel()
            process.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGPIPE], ids=lambda each: each.name)
def test_a_stream_is_printed_as_it_comes_and_ends_quietly(infer, ending):
    with started(*infer, *ENDLESS) as process:
        assert process.stdout.readline() == b"INDEX INT32 [1]: [0]\n"
        if ending == signal.SIGINT:
            process.send_signal(ending)
        else:
            process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + ending)


def test_a_terminal_gets_a_progress_bar_and_the_results_stay_clean(infer, tmp_path):
    (tmp_path / "rows").write_text('{"INPUT0": 1}\n\n' * 3)
    screen, terminal = os.openpty()
    # Rows and columns: a terminal of no size has no room for a bar.
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        command = [sys.executable, *infer, "identity", "--requests", tmp_path / "rows", "--json"]
        results = subprocess.check_output(command, stderr=stderr, timeout=60)
        stderr.write(b"\n")
        stderr.flush()
        assert b"3/3" in shown.read(4096)
    assert [json.loads(line)["line"] for line in results.splitlines()] == [1, 3, 5]


def test_ctrl_c_does_not_wait_for_a_load(tmp_path):
    source = "import time; print('loading', flush=True); time.sleep(600)"
    write_model(tmp_path, "slow", 'backend: "python"', {"1/model.py": source})
    with started("-m", "tritonbind", "models", tmp_path) as process:
        assert process.stderr.readline() == b"loading\n"
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)
