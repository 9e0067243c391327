"""Chooses the Python backend, and the directories that a server starts with."""

import importlib.util
import os
from pathlib import Path

from .compose import Entry, File, HardLink, compose
from .errors import RuntimeSetupError
from .layout import PYTHON_LIBRARY, PYTHON_WORKER, Runtime
from .loader import current

PYTHON_BACKEND_VARIABLE = "TRITONBIND_PYTHON_BACKEND"
PYTHON_BACKENDS = ("auto", "in_process", "subprocess")


def default_directories() -> dict[str, str]:
    """Return the `backend`, `cache` and `repo_agent` directories of new server options."""
    runtime = current()
    return {
        "backend": str(backend_directory()),
        "cache": str(runtime.cache_directory),
        "repo_agent": str(runtime.repo_agent_directory),
    }


def backend_directory(python_backend: str | None = None, base: Path | None = None) -> Path:
    """Return the directory to hand Triton: the backends of `base`, with the chosen Python backend.

    `python_backend` defaults to TRITONBIND_PYTHON_BACKEND, then to `auto`; `base` to the runtime's
    backends. As in Triton, a `base` that does not exist holds no backends.
    """
    choice = _checked_choice(python_backend)
    runtime = current()
    base = Path(runtime.backend_directory if base is None else base).resolve()
    if choice == "auto":
        if (base / "python" / PYTHON_LIBRARY).exists() and not _is_from_wheel(runtime, base):
            return base
        choice = "subprocess" if _has_worker(runtime.backend_directory) else "in_process"
    if choice == "subprocess" and _has_worker(base):
        return base

    others = [path for path in base.glob("*") if path.name != "python"]
    # For a backend written in Python, Triton refuses a library that resolves outside its folder.
    must_stay_inside = any(os.path.exists(path / "model.py") for path in others)
    entries: dict[str, Entry] = {path.name: path for path in others}
    if choice == "in_process":
        entries |= _library_entry(_extension_file(), must_stay_inside)
    else:
        entries |= _nvidia_entries(runtime, must_stay_inside)
    return compose(entries)


def empty_repository() -> Path:
    """Return a directory with no models in it."""
    return compose({"empty": File("")})


def is_in_process(directory: Path) -> bool:
    """Tell whether a backend directory runs Python models in this process."""
    library = directory / "python" / PYTHON_LIBRARY
    return library.exists() and library.samefile(_extension_file())


def _checked_choice(python_backend: str | None) -> str:
    name = "python_backend"
    if python_backend is None:
        name = PYTHON_BACKEND_VARIABLE
        python_backend = os.environ.get(name) or "auto"
    if python_backend not in PYTHON_BACKENDS:
        choices = ", ".join(PYTHON_BACKENDS)
        raise ValueError(f"{name} must be one of {choices}, not {python_backend!r}")
    return python_backend


def _has_worker(backends: Path) -> bool:
    return (backends / "python" / PYTHON_WORKER).exists()


def _is_from_wheel(runtime: Runtime, backends: Path) -> bool:
    return runtime.is_pip and (backends / "python").resolve().is_relative_to(runtime.root)


def _extension_file() -> Path:
    spec = importlib.util.find_spec("tritonbind._native")
    if spec is None or spec.origin is None:
        raise RuntimeSetupError("tritonbind's extension module is not built; reinstall tritonbind")
    return Path(spec.origin).resolve()


def _library_entry(library: Path, must_stay_inside: bool) -> dict[str, Entry]:
    entry = HardLink(library, library.stat().st_ino) if must_stay_inside else library
    return {f"python/{PYTHON_LIBRARY}": entry}


def _nvidia_entries(runtime: Runtime, must_stay_inside: bool) -> dict[str, Entry]:
    folder = runtime.backend_directory / "python"
    if _has_worker(runtime.backend_directory):
        return {"python": folder}
    if not runtime.is_pip:
        raise RuntimeSetupError(
            f"the 'subprocess' Python backend is not installed in {folder}. "
            "Use the 'in_process' Python backend."
        )
    from .nvidia_worker import worker_entries

    return {
        **{f"python/{path.name}": path for path in folder.glob("*.py")},
        **_library_entry(folder / PYTHON_LIBRARY, must_stay_inside),
        **{f"python/{name}": entry for name, entry in worker_entries(runtime).items()},
    }
