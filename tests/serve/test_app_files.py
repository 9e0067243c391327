"""`tritonbind serve app.py`."""

import pytest

from tests.serve.clients import ask, begin, finish
from tests.support import run_python, write_model, write_repository
from tests.support.serving import own_program

APP = """
import os
import numpy as np, prometheus_client, tritonbind
from numpy.typing import NDArray
from parts.settings import FACTOR

USES = prometheus_client.Counter("uses", "")

@tritonbind.model(examples=[{"x": [1]}])
def scale(x: NDArray[np.float32]) -> NDArray[np.float32]:
    USES.inc()
    return FACTOR * tritonbind.call("identity", INPUT0=x)["OUTPUT0"]
"""
EXTRA = """
@tritonbind.model(python_backend="worker")
def extra() -> list[int]:
    return [os.getpid(), FACTOR]
"""
VECTOR = {"data_type": "TYPE_FP32", "dims": [-1]}
TWICE = {
    "platform": "ensemble",
    "input": [{"name": "a", **VECTOR}],
    "output": [{"name": "c", **VECTOR}],
    "ensemble_scheduling": {
        "step": [
            {
                "model_name": "scale",
                "model_version": -1,
                "input_map": {"x": source},
                "output_map": {"output": target},
            }
            for source, target in ("ab", "bc")
        ]
    },
}


@pytest.fixture
def app(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/settings.py").write_text("FACTOR = 2")
    write_repository(tmp_path / "models", "identity")
    write_model(tmp_path / "models", "twice", TWICE)
    # As an editor on Windows saves it.
    (tmp_path / "my-app.py").write_text(APP, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "my-app.py"


def scaled(program):
    return ask(program, "/api/scale", {"x": [1]}).json()["output"][0]


def test_a_file_and_a_repository_are_served_together(app):
    app.write_text(APP + EXTRA)
    keys = [f"--http-restricted-api=inference:key={each}" for each in ("old", "new")]
    flags = *keys, "--access-log", "--cors-origin=https://example.com"
    with own_program(app, app.parent / "models", *flags) as program:
        assert f"docs     http://127.0.0.1:{program.http_port}/docs\n" in program.output
        headers = {"key": "old", "X-Request-Id": "mine", "Origin": "https://example.com"}
        assert ask(program, "/api/twice", {"a": [1]}, headers).json() == {"c": [4]}
        program.wait_for('ms "mine"\n')
        pid, factor = ask(program, "/api/extra", {}, {"key": "new"}).json()["output"]
        assert (pid != program.process.pid, factor) == (True, 2)
        assert ask(program, "/v2/repository/models/twice/unload", {}).status == 503
        assert b"uses_total 3.0" in finish(begin(program.metrics_port, "/metrics")).body
        assert program.terminate() == 0


def test_reload_follows_the_file_and_its_modules_and_keeps_the_last_good_version(app):
    settings = app.parent / "parts/settings.py"
    with own_program(app, app.parent / "models", "--reload") as program:
        settings.write_text("FACTOR = 3")
        program.wait_for("Loaded scale")
        assert scaled(program) == 3
        settings.write_text("FACTOR = (")
        program.wait_for("the last good version still serves: cannot import my-app.py")
        assert scaled(program) == 3
        settings.write_text("FACTOR = None")
        program.wait_for("Failed to load scale; the last good version still serves")
        assert scaled(program) == 3
        settings.write_text("from not_yet import FACTOR")
        program.wait_for("No module named 'not_yet'")
        (app.parent / "not_yet.py").write_text("FACTOR = 4")
        program.wait_for("Loaded scale", 2)
        assert ask(program, "/api/twice", {"a": [1]}).json() == {"c": [16]}
        app.write_text(APP + EXTRA.replace('python_backend="worker"', ""))
        program.wait_for("Loaded scale", 3)
        assert ask(program, "/api/extra", {}).json()["output"][1] == 4
        app.write_text(APP)
        program.wait_for("Unloaded extra")
        assert ask(program, "/api/extra", {}).status == 404
        assert b"uses_total 1.0" in finish(begin(program.metrics_port, "/metrics")).body
        assert ask(program, "/v2/health/ready").status == 200
        assert program.terminate() == 0


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("app.py", None, "there is no file"),
        ("json.py", "", "would replace the module 'json'"),
        ("app.py", "x = 1", "has no function or class with @tritonbind.model"),
        ("app.py", "\n1 / 0", 'app.py", line 2'),
        ("app.py", APP.replace("from parts.settings import FACTOR", ""), "NameError"),
    ],
)
def test_a_file_that_cannot_be_served_ends_the_command(tmp_path, name, source, message):
    if source is not None:
        (tmp_path / name).write_text(source)
    flags = "--http-port=0", "--allow-grpc=false", "--metrics-port=0"
    finished = run_python("-m", "tritonbind", "serve", tmp_path / name, *flags, returncode=1)
    assert message in finished.stderr
