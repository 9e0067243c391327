"""EXECUTION_ENV_PATH. Each environment has only NumPy, and version 1 of it where that exists."""

import io
import os
import signal
import sys
import tarfile
import venv
from pathlib import Path

import numpy
import pytest

import tritonbind
from tests import support
from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, run
from tests.backend.writing import settings, write_python_model
from tests.support.environments import HAS_NUMPY_1

LOOK = """if True:
    from importlib.machinery import PathFinder
    found = [name for name in ("tritonbind", "ml_dtypes") if PathFinder.find_spec(name)]
    text = pb_utils.Tensor("x", np.array(["é", b"b"], object))
    result = {
        "found": found,
        "numpy": np.__version__,
        "prefix": sys.prefix,
        "python": subprocess.check_output(["sh", "-c", "command -v python"], text=True).strip(),
        "variable": os.environ.get("FROM_ACTIVATION"),
        "called": call("identity").exec().output_tensors()[0].as_numpy().tolist(),
        "dlpack": np.from_dlpack(request.inputs()[0]).tolist(),
    }
"""


@pytest.fixture
def python_backend():
    """The environment alone has to imply a worker."""
    return "in_process"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environnement é")
    venv.create(folder)
    packages = Path(numpy.__file__).parents[1]
    if HAS_NUMPY_1:
        packages = Path(support.nvidia_backend_env()["PYTHONPATH"].split(os.pathsep)[0])
    only_numpy = tmp_path_factory.mktemp("packages")
    for path in packages.glob("numpy*"):
        (only_numpy / path.name).symlink_to(path)
    (next(folder.glob("lib/*/site-packages")) / "numpy.pth").write_text(str(only_numpy))
    return folder


def archive_of(folder, extra=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name in ("bin/python", "pyvenv.cfg", "lib") if folder else ():
            archive.add(folder / name, name)
        for name, text in dict(extra).items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def in_environment(path, **more):
    return {"parameters": settings(EXECUTION_ENV_PATH=path, **more)}


def test_a_virtual_environment(load, environment):
    assert run(load(OBEYS, in_environment(environment), top=IMPORTS), LOOK) == {
        "found": [],
        "numpy": "1.26.4" if HAS_NUMPY_1 else numpy.__version__,
        "prefix": str(environment),
        "python": str(environment / "bin" / "python"),
        "variable": None,
        "called": [1],
        "dlpack": [0],
    }


def test_an_archive_is_activated_shared_and_removed(load, server, repository, environment):
    conda = {"conda-meta/history": "", "etc/conda/activate.d/set.sh": "export FROM_ACTIVATION=yes"}
    files = {"env.tar.gz": archive_of(environment, conda)}
    path = "$$TRITON_MODEL_DIRECTORY/env.tar.gz"
    first = load(OBEYS, in_environment(path), top=IMPORTS, files=files)
    second = load(OBEYS, in_environment(repository / first.name / "env.tar.gz"), top=IMPORTS)
    seen = run(first, LOOK)
    assert seen == run(second, LOOK) and seen["variable"] == "yes"
    for model in (first, second):
        assert os.path.exists(seen["prefix"])
        server.unload(model, wait_until_unloaded=True, polling_interval=0.002, timeout=20)
    support.wait_until(lambda: not os.path.exists(seen["prefix"]), 60)


def test_an_archive_is_removed_after_the_host_was_killed(tmp_path, environment):
    (tmp_path / "env.tgz").write_bytes(archive_of(environment))
    config = in_environment(tmp_path / "env.tgz")
    write_python_model(tmp_path / "models", "model", OBEYS, config, top=IMPORTS)
    script = """
        import os, signal, tritonbind
        from tests.backend.kinds.worker.watching import run

        server = tritonbind.Server(model_repository="models", python_backend="worker").start()
        print(run(server.model("model"), "result = sys.prefix"), end="", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    prefix = support.run_script(script, cwd=tmp_path, returncode=-signal.SIGKILL).stdout
    assert "tritonbind-environment-" in prefix
    support.wait_until(lambda: not os.path.exists(prefix), 60)


@pytest.mark.parametrize(
    "contents, message",
    [
        (None, "does not exist"),
        (b"text", "cannot be unpacked"),
        (archive_of(None, {"../outside": ""}), "cannot be unpacked.*outside the destination"),
        (archive_of(None, {"lib/file": ""}), "has no bin/python"),
    ],
    ids=["missing", "no archive", "escaping", "no python"],
)
def test_a_bad_environment_is_named(load, contents, message):
    files = {"env": contents} if contents else {}
    with pytest.raises(tritonbind.TritonError, match=f"EXECUTION_ENV_PATH.*{message}"):
        load("pass", in_environment("$$TRITON_MODEL_DIRECTORY/env"), files=files)


def test_an_environment_without_numpy_says_so(load, tmp_path):
    venv.create(tmp_path, symlinks=True)
    with pytest.raises(tritonbind.TritonError, match="No module named 'numpy'"):
        load("pass", in_environment(tmp_path))


def test_what_cannot_run_in_process_is_refused(load):
    with pytest.raises(tritonbind.TritonError, match="needs a worker"):
        load("pass", in_environment(sys.prefix, python_backend="in_process"))
    with pytest.raises(tritonbind.TritonError, match="only NVIDIA's backend runs"):
        load("pass", files={"triton_python_backend_stub": ""})
