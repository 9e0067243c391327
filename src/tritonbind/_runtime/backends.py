"""Chooses the Python and ONNX backends, and the directories that a server starts with."""

import importlib.util
import os
from pathlib import Path

from .compose import Copy, Entry, File, compose
from .errors import RuntimeSetupError
from .layout import PYTHON_LIBRARY, PYTHON_WORKER, Runtime
from .loader import current

PYTHON_BACKEND_VARIABLE = "TRITONBIND_PYTHON_BACKEND"
PYTHON_BACKENDS = ("auto", "in_process", "worker", "subprocess")
# A file of such a name tells our Python backend what runs in workers, unless a model chooses.
_ALL_IN_WORKERS = "python-models-run-in-workers"
_FILES_IN_WORKERS = "python-files-run-in-workers"
_ONNX = "onnxruntime"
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
    and with tritonbind's ONNX backend if `base` has none.

    `python_backend` defaults to TRITONBIND_PYTHON_BACKEND, then to `auto`; `base` to the runtime's
    backends. As in Triton, a `base` that does not exist holds no backends.
    """
    runtime = current()
    base = Path(runtime.backend_directory if base is None else base).resolve()
    present: dict[str, Entry] = {path.name: path for path in base.glob("*")}
    entries = {_ONNX: _own_backend(_ONNX), **present}
    for name in "python", _ALL_IN_WORKERS, _FILES_IN_WORKERS:
        entries.pop(name, None)
    entries |= _python_entries(_checked_choice(python_backend), runtime, base)
    return base if entries == present else compose(entries)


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
        return ours | {_ALL_IN_WORKERS: File("")}
    if choice == "auto":
        if python_backend_of(base) != "subprocess":  # One of our directories keeps its choice.
            marks = _ALL_IN_WORKERS, _FILES_IN_WORKERS
            return ours | {name: File("") for name in marks if (base / name).exists()}
        if (base / "python" / PYTHON_LIBRARY).exists() and not _is_from_wheel(runtime, base):
            return _installed_entries(base)
        if not _has_worker(runtime.backend_directory):
            return ours | {_FILES_IN_WORKERS: File("")}
    for backends in base, runtime.backend_directory:
        if _has_worker(backends):
            return _installed_entries(backends)
    return _wheel_entries(runtime)


def _has_worker(backends: Path) -> bool:
    return (backends / "python" / PYTHON_WORKER).exists()


def _is_from_wheel(runtime: Runtime, backends: Path) -> bool:
    return runtime.is_pip and (backends / "python").resolve().is_relative_to(runtime.root)


def _own_backend(name: str) -> Path:
    return _own_plugin("_backends", name)


def _own_plugin(kind: str, name: str) -> Path:
    """A folder beside the extension, whose library gives Triton the extension's entry points."""
    spec = importlib.util.find_spec("tritonbind._native")
    if spec is None or spec.origin is None:
        raise RuntimeSetupError("tritonbind's extension module is not built; reinstall tritonbind")
    return Path(spec.origin).with_name(kind).joinpath(name).resolve()


def _installed_entries(backends: Path) -> dict[str, Entry]:
    if _has_worker(backends):
        from .nvidia_worker import require_matching_numpy

        require_matching_numpy(backends / "python" / PYTHON_WORKER)
    return {"python": backends / "python"}


def _wheel_entries(runtime: Runtime) -> dict[str, Entry]:
    folder = runtime.backend_directory / "python"
    if not runtime.is_pip:
        raise RuntimeSetupError(
            f"the 'subprocess' Python backend is not installed in {folder}. "
            "Use the 'worker' Python backend."
        )
    from .nvidia_worker import worker_entries

    library = folder / PYTHON_LIBRARY
    return {
        **{f"python/{path.name}": path for path in folder.glob("*.py")},
        # For a backend written in Python, Triton refuses a link that leaves the folder.
        f"python/{PYTHON_LIBRARY}": Copy(library, library.stat().st_mtime_ns),
        **{f"python/{name}": entry for name, entry in worker_entries(runtime).items()},
    }
