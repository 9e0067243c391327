"""Makes sure that the worker of NVIDIA's Python backend runs correctly in this environment."""

import ctypes.util
import os
import shlex
import shutil
import site
import sys
import sysconfig
from pathlib import Path

import numpy

from .compose import Entry, File
from .errors import RuntimeSetupError
from .layout import PYTHON_WORKER, Runtime


def worker_entries(runtime: Runtime) -> dict[str, Entry]:
    """Return the files that stand in for the worker. Raise if it could not run correctly.

    The worker embeds an isolated Python, which ignores PYTHONPATH and the user's site-packages and
    takes its environment from the first `python3` on PATH. So a script starts it in a virtual
    environment of its own, which holds only a pointer to our packages.
    """
    version = sysconfig.get_python_version()
    worker = runtime.root / "python_backend_stubs" / version / PYTHON_WORKER
    if not worker.exists():
        raise _refusal(f"has no worker for Python {version}", "another Python version")
    if not numpy.__version__.startswith("1."):
        raise _refusal(f"returns empty outputs with NumPy {numpy.__version__}", "'numpy<2'")
    library_directory = sysconfig.get_config_var("LIBDIR")
    _check_libpython(runtime, version, Path(library_directory))
    return {
        PYTHON_WORKER: File(_launcher(worker, library_directory)),
        "environment/bin/python3": Path(sys.executable),
        "environment/pyvenv.cfg": File(
            f"home = {sys.base_prefix}/bin\ninclude-system-site-packages = false\n"
        ),
        f"environment/lib/python{version}/site-packages/host.pth": File(_path_configuration()),
    }


def require_matching_numpy(worker: Path) -> None:
    """Raise if the worker of a full installation would run with a NumPy that it cannot use."""
    # It takes its packages from the first python3 on PATH, which need not be this one.
    its_python = Path(shutil.which("python3") or "")
    if numpy.__version__.startswith("1.") or its_python.parent != Path(sys.executable).parent:
        return
    # Before r24.11 it was built with a pybind11 that knows only NumPy 1's module names.
    program = worker.read_bytes()
    if b"numpy.core.multiarray" in program and b"numpy._core" not in program:
        raise RuntimeSetupError(
            f"NVIDIA's Python backend in {worker.parent} returns empty outputs with NumPy "
            f"{numpy.__version__}. Use the 'worker' Python backend, or install 'numpy<2'."
        )


def _launcher(worker: Path, library_directory: str) -> str:
    programs = shlex.quote(os.path.dirname(sys.executable))
    return (
        "#!/bin/sh\n"
        f'export PATH="${{0%/*}}/environment/bin":{programs}"${{PATH:+:$PATH}}"\n'
        f"export LD_LIBRARY_PATH={shlex.quote(library_directory)}"
        '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n'
        f'exec {shlex.quote(str(worker))} "$@"\n'
    )


def _path_configuration() -> str:
    """A .pth line that gives the worker our packages, and the very NumPy that was checked."""
    known_sites = {*site.getsitepackages(), site.getusersitepackages()}
    sites = [entry for entry in sys.path if entry in known_sites]
    configured = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    first = [os.path.abspath(entry) for entry in configured if entry]
    numpy_home = str(Path(numpy.__file__).parents[1])
    if numpy_home not in first + sites:
        first.insert(0, numpy_home)
    return (
        f"import os, site, sys; sys.path[:0] = {_path_list(first)}; "
        f"list(map(site.addsitedir, {_path_list(sites)}))\n"
    )


def _path_list(paths: list[str]) -> str:
    # As bytes, because the worker's file system encoding is ASCII.
    return f"map(os.fsdecode, {[os.fsencode(path) for path in paths]})"


def _check_libpython(runtime: Runtime, version: str, library_directory: Path) -> None:
    name = f"libpython{version}.so.1.0"
    bundled = f"libpython3-*.{sys.version_info.minor}.so.1.0"
    if not (
        (library_directory / name).exists()
        or any(runtime.library.parent.glob(bundled))
        or ctypes.util.find_library(f"python{version}")
    ):
        raise _refusal(f"needs {name}, which is not in {library_directory}", "that library")


def _refusal(problem: str, needed: str) -> RuntimeSetupError:
    return RuntimeSetupError(
        f"the 'subprocess' Python backend of NVIDIA's pip runtime {problem}. "
        f"Use the 'worker' Python backend, or install {needed}."
    )
