"""Chooses the backends, and the directories that a server starts with."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import numpy

from .compose import Entry, compose
from .errors import RuntimeSetupError
from .layout import PYTHON_LIBRARY, PYTHON_WORKER, Runtime
from .loader import current

PYTHON_BACKEND_VARIABLE = "TRITONBIND_PYTHON_BACKEND"
PYTHON_BACKENDS = ("auto", "in_process", "worker", "subprocess")
# A file of such a name tells our Python backend what runs in workers, unless a model chooses.
_ALL_IN_WORKERS = "python-models-run-in-workers"
_FILES_IN_WORKERS = "python-files-run-in-workers"
_LIBRARY_BACKENDS = ("fil", "onnxruntime", "pytorch")
OWN_CACHE = "tritonbind"


def default_directories() -> dict[str, str]:
    """Return the `backend`, `cache` and `repo_agent` directories of new server options."""
    runtime = current()
    return {
        "backend": str(backend_directory()),
        "cache": str(cache_directory()),
        "repo_agent": str(runtime.repo_agent_directory),
    }


def backend_directory(python_backend: str | None = None, base: Path | None = None) -> Path:
    """Return the directory to hand Triton: the backends of `base`, with the chosen Python backend,
    and with tritonbind's for ONNX, PyTorch and trees where `base` has none.

    `python_backend` defaults to TRITONBIND_PYTHON_BACKEND, then to `auto`; `base` to the runtime's
    backends. As in Triton, a `base` that does not exist holds no backends.
    """
    runtime = current()
    base = Path(runtime.backend_directory if base is None else base).resolve()
    present: dict[str, Entry] = {path.name: path for path in base.glob("*")}
    entries = {name: _own_backend(name) for name in _LIBRARY_BACKENDS} | present
    for name in "python", _ALL_IN_WORKERS, _FILES_IN_WORKERS:
        entries.pop(name, None)
    entries |= _python_entries(_checked_choice(python_backend), runtime, base)
    return base if entries == present else compose(entries)


def own_backends(directory: Path) -> set[str]:
    """Which of a directory's backends for ONNX, PyTorch and trees are tritonbind's."""
    return {
        name for name in _LIBRARY_BACKENDS if (directory / name).resolve() == _own_backend(name)
    }


def cache_directory(base: Path | None = None) -> Path:
    """Return the caches of `base`, by default the runtime's, with ours that guards any of them."""
    base = Path(current().cache_directory if base is None else base).resolve()
    present: dict[str, Entry] = {path.name: path for path in base.glob("*")}
    return compose(present | {OWN_CACHE: _own_plugin("_caches", OWN_CACHE)})


def python_backend_of(directory: Path, *, for_functions: bool = False) -> str:
    """Tell where a backend directory runs a `model.py`, or a function."""
    if (directory / "python").resolve() != _own_backend("python"):
        return "subprocess"
    marks = [_ALL_IN_WORKERS] if for_functions else [_ALL_IN_WORKERS, _FILES_IN_WORKERS]
    return "worker" if any((directory / name).exists() for name in marks) else "in_process"


def _checked_choice(python_backend: str | None) -> str:
    name = "python_backend"
    if python_backend is None:
        name = PYTHON_BACKEND_VARIABLE
        python_backend = os.environ.get(name) or "auto"
    if python_backend not in PYTHON_BACKENDS:
        choices = ", ".join(PYTHON_BACKENDS)
        raise ValueError(f"{name} must be one of {choices}, not {python_backend!r}")
    return python_backend


def _python_entries(choice: str, runtime: Runtime, base: Path) -> dict[str, Entry]:
    ours: dict[str, Entry] = {"python": _own_backend("python")}
    if choice == "in_process":
        return ours
    if choice == "worker":
        return ours | {_ALL_IN_WORKERS: None}
    if choice == "auto":
        if python_backend_of(base) != "subprocess":  # One of our directories keeps its choice.
            marks = _ALL_IN_WORKERS, _FILES_IN_WORKERS
            return ours | {name: None for name in marks if (base / name).exists()}
        is_from_wheel = runtime.is_pip and (base / "python").resolve().is_relative_to(runtime.root)
        if (base / "python" / PYTHON_LIBRARY).exists() and not is_from_wheel:
            return _installed_entries(base)
    for backends in base, runtime.backend_directory:
        if (backends / "python" / PYTHON_WORKER).exists():
            return _installed_entries(backends)
    return ours | {_FILES_IN_WORKERS: None}


def _installed_entries(backends: Path) -> dict[str, Entry]:
    worker = backends / "python" / PYTHON_WORKER
    # It takes its packages from the first python3 on PATH, which need not be this one.
    shares_numpy = Path(shutil.which("python3") or "").parent == Path(sys.executable).parent
    if worker.exists() and shares_numpy and not numpy.__version__.startswith("1."):
        # Before r24.11 it was built with a pybind11 that knows only NumPy 1's module names.
        program = worker.read_bytes()
        if b"numpy.core.multiarray" in program and b"numpy._core" not in program:
            raise RuntimeSetupError(
                f"NVIDIA's Python backend in {worker.parent} returns empty outputs with NumPy "
                f"{numpy.__version__}. Use the 'worker' Python backend, or install 'numpy<2'."
            )
    return {"python": backends / "python"}


def _own_backend(name: str) -> Path:
    return _own_plugin("_backends", name)


def _own_plugin(kind: str, name: str) -> Path:
    """A folder beside the extension, whose library gives Triton the extension's entry points."""
    spec = importlib.util.find_spec("tritonbind._native")
    if spec is None or spec.origin is None:
        raise RuntimeSetupError("tritonbind's extension module is not built; reinstall tritonbind")
    return Path(spec.origin).with_name(kind).joinpath(name).resolve()
