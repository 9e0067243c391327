import inspect
import logging
import queue
import threading
import time

import pytest

import tritonbind
from tests.support import wait_until
from tritonbind import LogLevel
from tritonbind._logging import delivery, spool

MESSAGES = [
    "plain",
    "",
    "100% %s héllo \U0001f600",
    'two\nlines, "quoted", a \\ and a\ttab\n',
    '"quoted"',
    "first\nE0101 00:00:00.000000 1 forged.cc:1] second",
    "x" * 200_000,
]


def ours(records):
    return [record for record in records if record[1] == "test_logging.py"]


@pytest.mark.parametrize("log_format", ["default", "iso8601"])
def test_a_callback_and_a_file_get_the_same_records(make_server, tmp_path, capfd, log_format):
    records, path = [], tmp_path / "le journal.log"
    with make_server(
        log_info=True,
        log_format=log_format,
        log_file=path,
        log_callback=lambda *r: records.append(r),
    ):
        before = time.time()
        for message in MESSAGES:
            tritonbind.log("warn", message)
        line = inspect.currentframe().f_lineno - 1
    assert [(r[0], r[2], r[4]) for r in ours(records)] == [
        (LogLevel.WARN, line, m) for m in MESSAGES
    ]
    assert before - 1 <= ours(records)[0][3] / 1e6 <= time.time()
    (table,) = [r[4] for r in records if "server_id" in r[4]]
    assert table.count("\n") > 10
    text = path.read_text()
    assert text.count("test_logging.py") == len(MESSAGES) and table in text
    assert text[0].isdigit() == (log_format == "iso8601")
    assert "Waiting for in-flight requests" in text
    assert capfd.readouterr() == ("", "")


def test_a_logger_gets_records_at_its_own_level(make_server, caplog):
    caplog.set_level(logging.WARNING, "triton")
    with make_server(logger=logging.getLogger("triton")):
        tritonbind.log("info", "unwanted")
        tritonbind.log("error", "100% wanted")
        line = inspect.currentframe().f_lineno - 1
        wait_until(lambda: "wanted" in caplog.text)
    # Triton adds warnings of its own if another server is running.
    (record,) = [each for each in caplog.records if "memory_manager" not in each.filename]
    assert (record.name, record.levelno) == ("triton", logging.ERROR)
    assert (record.filename, record.lineno) == ("test_logging.py", line)
    assert record.getMessage() == "100% wanted"


def test_each_server_gets_the_levels_it_asked_for(make_server, tmp_path):
    records = []
    with (
        make_server(log_warn=True, log_callback=lambda *r: records.append(r)),
        make_server(log_error=True, log_file=tmp_path / "errors"),
        make_server(),
    ):
        for level in ("info", "warn", "error"):
            tritonbind.log(level, f"some {level}")
    assert [record[4] for record in ours(records)] == ["some warn", "some error"]
    (line,) = (tmp_path / "errors").read_text().splitlines()
    assert "some error" in line


def test_start_is_silent_and_real_errors_show_when_asked_for(run_program):
    finished = run_program("""
        with Server("ensemble"):
            tritonbind.log("error", "unwanted")
        with Server(log_warn=True) as server:
            server.load("ensemble")
            tritonbind.log("error", "direct")
            try:
                server.load("pair", config={"bakend": 1})
            except tritonbind.TritonError:
                pass
    """)
    assert finished.stdout == ""
    direct, from_load = finished.stderr.splitlines()[:2]
    assert "direct" in direct and "bakend" in from_load


def test_unescaped_messages_stay_whole(run_program):
    finished = run_program(
        """
        with Server(log_error=True, log_callback=lambda *record: print(repr(record[-1]))):
            tritonbind.log("error", '"two" \\\\n\\nlines')
        """,
        env={"TRITON_SERVER_ESCAPE_LOG_MESSAGES": "0"},
    )
    assert finished.stdout == repr('"two" \\n\nlines') + "\n"


def test_the_last_records_arrive_at_exit(run_program):
    finished = run_program("""
        server = Server("identity", log_info=True, log_callback=lambda *r: print(r[-1])).start()
    """)
    assert "successfully unloaded 'identity'" in finished.stdout


def test_logging_with_the_gil_held_does_not_wait_for_the_reader(run_program):
    finished = run_program("""
        import ctypes
        from tritonbind import _runtime

        sizes = []
        with Server(log_error=True, log_callback=lambda *record: sizes.append(len(record[-1]))):
            log = ctypes.PyDLL(str(_runtime.current().library)).TRITONSERVER_LogMessage
            log(int(tritonbind.LogLevel.ERROR), b"file", 1, b"x" * (4 << 20))
        print(sizes)
    """)
    assert finished.stdout == f"[{4 << 20}]\n"


def test_a_callback_that_raises_goes_on(make_server, monkeypatch):
    errors = []
    monkeypatch.setattr(threading, "excepthook", errors.append)
    with make_server(log_error=True, log_callback=lambda *record: {}[record[-1]]):
        tritonbind.log("error", "one")
        tritonbind.log("error", "two")
    assert [error.exc_value.args for error in errors] == [("one",), ("two",)]


def test_a_stuck_callback_holds_up_nothing_and_the_loss_is_reported(make_server, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_BACKLOG_BYTES", 10_000)
    resume, messages = threading.Event(), queue.SimpleQueue()
    with make_server(log_error=True, log_callback=lambda *r: (resume.wait(), messages.put(r[-1]))):
        for _ in range(100):
            tritonbind.log("error", "x" * 1000)
    resume.set()
    kept = [messages.get(timeout=10) for _ in range(11)]
    assert kept == ["x" * 1000] * 10 + ["90 log records came too fast to deliver"]


def test_a_flood_is_cut_and_reported(make_server, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BATCH_BYTES", 10_000)
    records = []
    with make_server(log_warn=True, log_callback=lambda *record: records.append(record)):
        tritonbind.log("error", "x" * 20_000)
        tritonbind.log("error", "after")
    messages = [record[-1] for record in records if "memory_manager" not in record[1]]
    assert "were dropped" in messages[0] and messages[1:] == ["after"]


def test_an_idle_bridge_sleeps_and_keeps_no_text(run_program):
    run_program("""
        import os, pathlib, threading, time

        def cpu_ticks():
            ids = [t.native_id for t in threading.enumerate() if "tritonbind-log" in t.name]
            assert len(ids) == 2
            stats = [pathlib.Path(f"/proc/self/task/{i}/stat").read_text() for i in ids]
            return [stat.split()[13:15] for stat in stats]

        seen = []
        with Server(log_error=True, log_callback=lambda *record: seen.append(1)):
            for _ in range(1000):
                tritonbind.log("error", "x" * 1000)
            support.wait_until(lambda: len(seen) == 1000)
            time.sleep(0.1)
            before = cpu_ticks()
            time.sleep(0.3)
            assert cpu_ticks() == before
            files = [entry.path for entry in os.scandir("/proc/self/fd")]
            spools = [f for f in files if "triton-log" in os.path.realpath(f)]
            assert spools and not any(map(os.path.getsize, spools))
    """)
