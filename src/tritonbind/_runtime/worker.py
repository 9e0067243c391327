"""Starts the worker of NVIDIA's Python backend, from the wheel, in this Python environment."""

import ctypes.util
import os
import shlex
import sys
import sysconfig
from pathlib import Path

from .errors import RuntimeSetupError
from .layout import PYTHON_WORKER, Runtime


def launcher_script(runtime: Runtime) -> str:
    """Return a script to stand in for the worker. Raise if the worker could not run correctly."""
    version = sysconfig.get_python_version()
    worker = runtime.root / "python_backend_stubs" / version / PYTHON_WORKER
    if not worker.exists():
        raise _refusal(f"has no worker for Python {version}", "another Python version")
    _check_numpy()
    library_directory = sysconfig.get_config_var("LIBDIR")
    _check_libpython(runtime, version, Path(library_directory))
    # The worker embeds Python, which finds its virtual environment through the python3 on PATH.
    return (
        "#!/bin/sh\n"
        f'export PATH={shlex.quote(os.path.dirname(sys.executable))}"${{PATH:+:$PATH}}"\n'
        f"export LD_LIBRARY_PATH={shlex.quote(library_directory)}"
        '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n'
        f'exec {shlex.quote(str(worker))} "$@"\n'
    )


def _check_numpy() -> None:
    import numpy

    if not numpy.__version__.startswith("1."):
        raise _refusal(f"returns empty outputs with NumPy {numpy.__version__}", "'numpy<2'")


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
        f"Use the 'in_process' Python backend, or install {needed}."
    )
