import pytest

from tests.support import run_python, run_script, write_repository

# Uses the names and habits of NVIDIA's frontends and tutorials.
PROGRAM = """
import ctypes, importlib.util, sys
import numpy
import tritonserver
from tritonserver import _c
from tritonserver._api._datautils import TRITON_TO_NUMPY_DTYPE
from tritonserver._api._logging import LogLevel, LogMessage
from tritonserver._c.triton_bindings import TRITONSERVER_DataType, TRITONSERVER_DataTypeByteSize
from tests.support import backend_directory

assert importlib.util.find_spec("tritonserver") is not None
assert tritonserver.RateLimitMode.__members__["OFF"] is _c.TRITONSERVER_RateLimitMode.OFF
assert _c.FINAL is _c.TRITONSERVER_ResponseCompleteFlag.FINAL
assert str(tritonserver.InternalError(ValueError("wrapped"))) == "wrapped"
server = tritonserver.Server(
    model_repository=[sys.argv[1]],
    backend_directory=str(backend_directory()),
    model_control_mode=tritonserver.ModelControlMode.EXPLICIT,
    log_error=True,
    log_callback=lambda level, *rest: print(level.name, rest[-1]),
).start(wait_until_ready=True)
assert not server.model("identity_bytes").ready()
assert ("identity_bytes", -1) in server.models().keys()
model = server.load("identity_bytes")
(response,) = model.infer(model.create_request(inputs={"INPUT0": ["hello"]}))
assert isinstance(response, tritonserver._api._response.InferenceResponse)
response.__dict__["note"] = 1
tensor = response.outputs["OUTPUT0"]
assert tensor.data_type == TRITONSERVER_DataType.BYTES
assert ctypes.string_at(tensor.data_ptr + 4, tensor.size - 4) == b"hello"
assert TRITON_TO_NUMPY_DTYPE[TRITONSERVER_DataType.FP32] == numpy.float32
assert TRITONSERVER_DataTypeByteSize(TRITONSERVER_DataType.FP32) == 4
assert isinstance(server._ptr(), int)
LogMessage(LogLevel.ERROR, "done")
server.stop()
"""
WHICH = "import tritonserver; print(tritonserver.Server.__module__.partition('.')[0])"


@pytest.fixture
def official(tmp_path):
    """The environment of someone who has another package of that name installed."""
    package = tmp_path / "site" / "tritonserver"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("class Server: pass")
    return {"PYTHONPATH": package.parent}


def run(*arguments, **options):
    return run_python("-m", "tritonbind", "run", *arguments, **options)


def test_a_program_for_the_official_package_runs(tmp_path, official):
    script = tmp_path / "mon programme.py"
    script.write_text(PROGRAM)
    finished = run(script, write_repository(tmp_path / "models", "identity_bytes"), env=official)
    assert (finished.stdout, finished.stderr) == ("ERROR done\n", "")


@pytest.mark.parametrize("program", [["main.py"], ["-m", "main"]])
def test_run_passes_arguments_and_the_exit_status(tmp_path, program):
    (tmp_path / "main.py").write_text("import sys; print(__name__, sys.argv[1:]); sys.exit(7)")
    finished = run(*program, "--help", "-m", "--", "é", cwd=tmp_path, returncode=7)
    assert finished.stdout == "__main__ ['--help', '-m', '--', 'é']\n"


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-I", "main.py"]])
def test_run_needs_a_program(arguments):
    assert "usage: tritonbind run" in run(*arguments, returncode=2).stderr


def test_run_reaches_child_processes(tmp_path, official):
    script = tmp_path / "main.py"
    script.write_text(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHICH!r}])")
    assert run(script, env=official).stdout == "tritonbind\n"


def test_install_reaches_this_process_and_spawned_ones(official):
    finished = run_script(
        f"""
        import multiprocessing, tritonbind.compat
        tritonbind.compat.install()
        from tritonserver import *
        tritonbind.compat.install()
        assert issubclass(Server, tritonbind.Server) and Model is tritonbind.Model
        child = multiprocessing.get_context("spawn").Process(target=exec, args=[{WHICH!r}])
        child.start()
        child.join()
        """,
        env=official,
    )
    assert finished.stdout == "tritonbind\n"


def test_nothing_changes_until_install_and_a_late_install_is_refused(official):
    source = f"import tritonbind.compat; {WHICH}; tritonbind.compat.install()"
    finished = run_script(source, env=official, returncode=1)
    assert finished.stdout == "tritonserver\n"
    assert "another tritonserver was already imported" in finished.stderr


def test_the_alias_lends_a_writable_array_as_nvidias_package_does():
    run_script("""
        import numpy, tritonbind.compat
        from tests.support import backend_directory, model_repository
        tritonbind.compat.install()
        import tritonserver
        options = {"model_repository": model_repository(), "backend_directory": backend_directory()}
        options |= {"model_control_mode": "explicit", "startup_models": ["echo"]}
        with tritonserver.Server(**options) as server:
            array = numpy.ones(4, numpy.float32)
            for more in {}, {"request_id": "1"}:
                response = server.model("echo").infer(inputs={"INPUT0": array}, **more).result()
                assert response.parameters["input_address"] == array.ctypes.data
    """)
