"""A wheel, an sdist and a git URL, each installed outside the checkout. These use pip's index."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests import support
from tests.support import ROOT, inference
from tests.support.environments import IS_FREE_THREADED
from tests.support.paths import built_once

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

pytestmark = pytest.mark.packaging

STABLE_ABI = sys.version_info >= (3, 12) and not IS_FREE_THREADED


def run(*command, env=None, cwd=None):
    env = {**os.environ, "PYTHONPATH": "", **(env or {})}
    result = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=1500)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(python, *args, **options):
    return run(sys.executable, "-m", "pip", "--python", python, *args, **options)


def new_environment(folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("packaging")


@pytest.fixture(scope="module")
def source(work):
    """A clone of the working tree, uncommitted changes included."""
    git = ["git", "--git-dir", work / "origin.git", "--work-tree", ROOT]
    run("git", "init", "--quiet", "--bare", work / "origin.git")
    run(*git, "add", "--all", cwd=ROOT)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, *identity, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=ROOT)
    run("git", "clone", "--quiet", work / "origin.git", work / "source")
    return work / "source"


@pytest.fixture(scope="module")
def builder():
    """A Python with only the declared build requirements, at a path that ccache sees again."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]

    def build(folder):
        pip(new_environment(folder), "install", *requirements)

    return built_once("builder", [requirements, sys.version], build) / "bin/python"


@pytest.fixture(scope="module")
def build_wheel(work, builder):
    def build(name, requirement):
        # With the build directory inside the source, and both under CCACHE_BASEDIR, all three
        # builds give ccache the same commands.
        env = {"TMPDIR": str(work), "CCACHE_BASEDIR": str(work), "CCACHE_NOHASHDIR": "1"}
        options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "-Cbuild-dir=build/wheel"]
        # For speed. The build that the other tests use compiles each file alone, as users do.
        options.append("-Ccmake.define.CMAKE_UNITY_BUILD=ON")
        pip(builder, "wheel", *options, "--wheel-dir", work / name, requirement, env=env)
        (wheel,) = (work / name).glob("*.whl")
        return wheel

    return build


@pytest.fixture(scope="module")
def sdist(work, source, builder):
    hook = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(builder, "-c", hook, work / "sdist", cwd=source)
    (archive,) = (work / "sdist").glob("*.tar.gz")
    return archive


@pytest.fixture(scope="module")
def wheel(source, build_wheel):
    return build_wheel("from-source", source)


@pytest.fixture
def sdist_wheel(sdist, build_wheel):
    return build_wheel("from-sdist", sdist)


@pytest.fixture
def git_wheel(source, build_wheel):
    return build_wheel("from-git", f"git+{source.as_uri()}")


@pytest.mark.parametrize("origin", ["wheel", "sdist_wheel", "git_wheel"])
def test_an_installed_package_runs_inference_and_drift(origin, request, tmp_path):
    python = new_environment(tmp_path / "venv")
    command = python.with_name("tritonbind")
    wheel = request.getfixturevalue(origin)
    pip(python, "install", "--no-compile", wheel)
    assert json.loads(run(command, "doctor", "--json", cwd=tmp_path))["executable"] == str(python)

    repository = support.write_repository(tmp_path / "models", "identity")
    (tmp_path / "backends").mkdir()
    (tmp_path / "backends/fixture").symlink_to(support.fixture_library().parent)
    arguments = [repository, "identity", tmp_path / "backends"]
    assert json.loads(run(python, "-c", inference.SCRIPT, *arguments, cwd=tmp_path)) == [1, 2, 3]

    pip(python, "install", "--no-compile", "libclang" if IS_FREE_THREADED else f"{wheel}[codegen]")
    run(command, "drift", ROOT / "generated/include/triton/core/tritonserver.h", cwd=tmp_path)


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert archive.read("tritonbind/capi.pyi") == (ROOT / "generated/capi.pyi").read_bytes()
    folders = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    pb_utils = "triton_python_backend_utils"
    assert folders == {"tritonbind", "_tritonbind_model", f"{pb_utils}-stubs", f"{pb_utils}.dylib"}
    assert {"tritonbind/py.typed", "tritonbind/_codegen/snapshots/tritonserver.json"} <= set(names)
    *backends, cache, extension = sorted(name for name in names if name.endswith(".so"))
    assert extension.startswith("tritonbind/_native.")
    assert cache == "tritonbind/_caches/tritonbind/libtritoncache_tritonbind.so"
    assert backends == [
        f"tritonbind/_backends/{folder}/libtriton_{name}.so"
        for folder, name in [
            ("fil", "fil"),
            ("onnxruntime", "onnxruntime"),
            ("python", "python"),
            ("pytorch", "python"),
            ("pytorch", "pytorch"),
        ]
    ]
    assert not [name for name in names if "fixture" in name or "__pycache__" in name]


def test_the_sdist_holds_no_binary_and_no_link(sdist):
    with tarfile.open(sdist) as archive:
        members = archive.getmembers()
    assert any(member.name.endswith("/CMakeLists.txt") for member in members)
    assert not [m.name for m in members if m.issym() or m.name.endswith((".so", ".whl", ".pyc"))]


def test_the_wheel_is_portable(wheel):
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert 'consistent with the following platform tag: "manylinux' in report
    assert ("-abi3-" in wheel.name) == STABLE_ABI
    if STABLE_ABI:
        run(sys.executable, "-m", "abi3audit", "--strict", wheel)
