"""The Python that a worker runs: the host's, or the one that `EXECUTION_ENV_PATH` names."""

from __future__ import annotations

import os
import sys
import tarfile
import threading
import weakref
from pathlib import Path

from _tritonbind_model.spec import ModelSpec

from .... import capi
from ...._server.temporary import TemporaryFolder

PARAMETER = "EXECUTION_ENV_PATH"


class Environment:
    """How to start an interpreter. An unpacked archive lasts until this is closed."""

    def __init__(self, spec: ModelSpec) -> None:
        self._unpacked: _Unpacked | None = None
        self.command = [sys.executable]
        self.variables = dict(os.environ)
        self.search_path = [entry or os.getcwd() for entry in sys.path if isinstance(entry, str)]
        if (given := spec.parameter(PARAMETER)) is None:
            return
        root = Path(given.replace("$$TRITON_MODEL_DIRECTORY", spec.directory)).absolute()
        what = f"{PARAMETER} of model {spec.name!r} names {root}, which"
        if root.is_file():
            try:
                self._unpacked = _unpack(root)
            except (tarfile.TarError, OSError, EOFError) as error:
                raise capi.InvalidArgumentError(f"{what} cannot be unpacked: {error}") from None
            root = self._unpacked.path
        elif not root.exists():
            raise capi.NotFoundError(f"{what} does not exist")
        if not os.access(root / "bin" / "python", os.X_OK):
            self.close()
            raise capi.InvalidArgumentError(f"{what} has no bin/python that can be run")
        self._enter(root)

    def close(self) -> None:
        unpacked, self._unpacked = self._unpacked, None
        if unpacked is not None:
            with _unpacking:
                unpacked.users -= 1
                if not unpacked.users:
                    unpacked.close()

    def _enter(self, root: Path) -> None:
        self.command, self.search_path = [str(root / "bin" / "python")], []
        for name in ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
            self.variables.pop(name, None)
        is_conda = (root / "conda-meta").is_dir()
        self.variables |= {
            "CONDA_PREFIX" if is_conda else "VIRTUAL_ENV": str(root),
            "PATH": os.pathsep.join([str(root / "bin"), os.environ.get("PATH", os.defpath)]),
            "PYTHONNOUSERSITE": "1",
        }
        if any(root.glob("etc/conda/activate.d/*.sh")):
            script = 'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each"; done'
            self.command[:0] = [
                "bash",
                "-c",
                f'activate() {{ {script}; }}; activate; exec "$@"',
                "-",
            ]


class _Unpacked(TemporaryFolder):
    users = 0


_unpacked: weakref.WeakValueDictionary[tuple[int, ...], _Unpacked] = weakref.WeakValueDictionary()
_unpacking = threading.Lock()


def _unpack(archive: Path) -> _Unpacked:
    """Models that name the same archive share one copy."""
    if not hasattr(tarfile, "data_filter"):
        raise OSError("this Python's tarfile has no safe filter; update it, or unpack the archive")
    status = archive.stat()
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    with _unpacking:
        if (unpacked := _unpacked.get(key)) is None or not unpacked.users:
            with tarfile.open(archive) as contents:
                unpacked = _Unpacked("tritonbind-environment-", is_large=True)
                contents.extractall(unpacked.path, filter="data")
            _unpacked[key] = unpacked
        unpacked.users += 1
        return unpacked
