"""Particular Triton cores and an older NumPy, for tests that run in a subprocess."""

import functools
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tritonbind._runtime.layout import WHEEL_ROOT, Runtime

from .paths import built_once
from .scripts import run_script

HAS_NUMPY_1 = sys.version_info < (3, 13)  # NumPy 1.26 has no wheels for later versions.
HAS_NVIDIA_FRONTEND = (sys.implementation.cache_tag, os.uname().machine) == (
    "cpython-312",
    "x86_64",
)
IS_FREE_THREADED = "t" in sys.abiflags

_API_1_25_HASHES = {
    "x86_64": "8f79e8bda28961a49d5c64474c17664e10b1bb08018b7ee7bcbd81bcff86e266",
    "aarch64": "0d204fa71774c21768c8f985d98aa55d80945fa7066b189e8885035517635956",
}


@functools.cache
def pip_core():
    """The path of the pinned runtime's core, whichever core the search would find."""
    from tritonbind._runtime.install import install

    return install()


def nvidia_programs():
    """The folder with NVIDIA's server and workers, which an installed runtime leaves out."""
    from tritonbind._runtime.cache import PINNED_WHEEL
    from tritonbind._runtime.install import _download

    libraries = pip_core().parent
    wanted = f"{WHEEL_ROOT}/bin/tritonserver", f"{WHEEL_ROOT}/python_backend_stubs/"

    def build(folder):
        wheel = _download(PINNED_WHEEL, folder)
        with zipfile.ZipFile(wheel) as archive:
            for member in (name for name in archive.namelist() if name.startswith(wanted)):
                os.chmod(archive.extract(member, folder), 0o755)
        wheel.unlink()
        (folder / libraries.name).symlink_to(libraries)

    return built_once("programs", [libraries], build) / WHEEL_ROOT


@functools.cache
def old_core():
    """The path of a real core with C API 1.25, for TRITONBIND_LIBRARY."""
    from tritonbind._runtime.cache import Wheel
    from tritonbind._runtime.install import install

    return install(Wheel("0.4.2", _API_1_25_HASHES))


@functools.cache
def core_version():
    """Of the core under test, such as (2, 51). A child asks, so that this process stays clean."""
    program = "import tritonbind; print(tritonbind.Server().start().metadata()['version'])"
    return tuple(map(int, run_script(program).stdout.split(".")[:2]))


def has_plugins():
    """Whether the core under test has NVIDIA's cache and backend. One that we built has not."""
    library = os.environ.get("TRITONBIND_LIBRARY")
    return not library or Runtime(Path(library).resolve(), "").cache_directory.is_dir()


def installed_apart(name, requirements):
    """A folder of these packages, without their dependencies."""

    def build(folder):
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--target", folder]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, *requirements], check=True
        )

    return built_once(name, [requirements, sys.implementation.cache_tag], build)


def python_path_with(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def nvidia_frontend_env():
    """The `env` in which `tritonfrontend` can be imported. It has wheels only for CPython 3.12."""
    return {"PYTHONPATH": python_path_with(installed_apart("frontend", ["tritonfrontend==2.72.0"]))}
