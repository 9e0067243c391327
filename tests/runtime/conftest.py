import os
import shutil

import pytest

from tests.support import pip_core


@pytest.fixture
def bare_env(tmp_path):
    """The variables of a user who has configured and cached nothing."""
    return {
        "XDG_CACHE_HOME": tmp_path / "cache",
        "TRITONBIND_LIBRARY": None,
        "TRITONBIND_PYTHON_BACKEND": None,
    }


@pytest.fixture
def pip_env(bare_env):
    return {**bare_env, "TRITONBIND_LIBRARY": pip_core()}


@pytest.fixture(scope="session")
def full_installation(tmp_path_factory):
    """The real core in the layout of /opt/tritonserver, and the variables that select it."""
    root = tmp_path_factory.mktemp("tritonserver")
    (root / "lib").mkdir()
    shutil.copy(pip_core(), root / "lib/libtritonserver.so")
    python = "python/libtriton_python.so", "python/triton_python_backend_stub"
    for name in *python, "fil/library", "onnxruntime/library", "pytorch/library":
        (root / "backends" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "backends" / name).touch()
    search_path = filter(None, [str(pip_core().parent), os.environ.get("LD_LIBRARY_PATH")])
    return root, {
        "TRITONBIND_LIBRARY": root / "lib/libtritonserver.so",
        "LD_LIBRARY_PATH": ":".join(search_path),
    }
