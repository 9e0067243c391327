"""Which library is found, and which are refused."""

import subprocess

import pytest

from tests.support import pip_core, run_script

# The system's own installation, if there is one, stays out of these tests.
PRELUDE = """
import ctypes, os, pathlib, sys
from tritonbind import _runtime
_runtime.layout.SYSTEM_ROOT = pathlib.Path(sys.argv[1], "opt")
"""
REPORT_FAILURE = """
try:
    _runtime.open_library()
except _runtime.RuntimeSetupError as error:
    print(type(error).__name__, error)
"""


def test_each_step_comes_before_the_next(tmp_path, bare_env):
    script = """
def add(path):
    path = pathlib.Path(sys.argv[1], path)
    path.parent.mkdir(parents=True)
    path.touch()
    return path

def expect(library, source):
    assert _runtime.locate() == (library, source), _runtime.locate()

in_wheel = "nvidia_pytriton.libs/libtritonserver-0a1b.so"
expect(add(_runtime.cache.PINNED_WHEEL.directory / in_wheel), "cache")
sys.path.append(sys.argv[1] + "/site")
expect(add("site/" + in_wheel), "nvidia-pytriton")
os.environ["LD_LIBRARY_PATH"] = f"/nowhere::{sys.argv[1]}/lib"
expect(add("lib/libtritonserver.so"), "loader's path")
expect(add("opt/lib/libtritonserver.so"), "system installation")
real = _runtime.Runtime(pathlib.Path(sys.argv[2]), "")
ctypes.CDLL(str(real.backend_directory / "python/libtriton_python.so"))
expect(real.library, "already loaded")
chosen = add("mön dir/core.so")
os.environ["TRITONBIND_LIBRARY"] = str(chosen)
expect(chosen, "TRITONBIND_LIBRARY")
"""
    run_script(PRELUDE + script, tmp_path, pip_core().resolve(), env=bare_env)


def test_import_needs_no_triton_and_first_use_says_where_it_looked(tmp_path, bare_env):
    script = """
from tritonbind import capi
assert capi.DataType.FP32.name == "FP32"
try:
    capi.ServerOptions()
except _runtime.RuntimeNotFoundError as error:
    print(error)
os.environ["TRITONBIND_LIBRARY"] = sys.argv[2]
assert capi.api_version() == (1, 34)  # The failure is not remembered.
"""
    message = run_script(PRELUDE + script, tmp_path, pip_core(), env=bare_env).stdout
    places = ["TRITONBIND_LIBRARY", "already loaded", f"{tmp_path}/opt", "loader's path"]
    places += ["nvidia-pytriton:", f"{tmp_path}/cache", "tritonbind runtime install"]
    positions = [message.index(place) for place in places]
    assert positions == sorted(positions)


def test_import_opens_and_writes_nothing(tmp_path, pip_env):
    script = "import tritonbind.capi; print(open('/proc/self/maps').read())"
    assert "libtritonserver" not in run_script(script, env=pip_env).stdout
    assert list(tmp_path.iterdir()) == []


def test_threads_share_one_library_found_through_a_link(tmp_path, bare_env):
    (tmp_path / "libtritonserver.so").symlink_to(pip_core())
    script = """
from concurrent.futures import ThreadPoolExecutor
os.environ["LD_LIBRARY_PATH"] = sys.argv[1]
with ThreadPoolExecutor(8) as pool:
    handles = set(pool.map(lambda _: _runtime.open_library(), range(8)))
os.environ["TRITONBIND_LIBRARY"] = "/too/late"
assert handles == {_runtime.open_library()}
assert _runtime.current().is_pip and _runtime.api_version() == (1, 34)
"""
    run_script(PRELUDE + script, tmp_path, env=bare_env)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("missing.so", "RuntimeNotFoundError TRITONBIND_LIBRARY names no readable file"),
        (".", "RuntimeNotFoundError TRITONBIND_LIBRARY names a directory"),
        ("text.so", "cannot be loaded"),
    ],
)
def test_a_bad_variable_is_not_passed_over(tmp_path, name, expected):
    (tmp_path / "text.so").write_text("not a library")
    env = {"TRITONBIND_LIBRARY": tmp_path / name}
    assert expected in run_script(PRELUDE + REPORT_FAILURE, tmp_path, env=env).stdout


def reporting(major, minor):
    return f"void TRITONSERVER_ApiVersion(int* a, int* b) {{ *a = {major}; *b = {minor}; }}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("void unrelated() {}", "is not Triton's core"),
        ("void TRITONSERVER_ApiVersion() {}", "is Triton's link stub"),
        (reporting(1, 24), "has C API 1.24, and tritonbind needs 1.25"),
        (reporting(2, 40), "has C API 2.40"),
    ],
)
def test_an_unusable_library_is_refused(tmp_path, source, expected):
    library = tmp_path / "libtritonserver.so"
    compiler = ["c++", "-x", "c", "-shared", "-fPIC", "-o", library, "-"]
    subprocess.run(compiler, input=source, text=True, check=True)
    env = {"TRITONBIND_LIBRARY": library}
    message = run_script(PRELUDE + REPORT_FAILURE, tmp_path, env=env).stdout
    assert expected in message
    assert str(library) in message
