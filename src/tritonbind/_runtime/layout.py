"""Where the parts of a Triton runtime lie, relative to its core library."""

from pathlib import Path
from typing import NamedTuple

SYSTEM_ROOT = Path("/opt/tritonserver")
CORE_LIBRARY = "libtritonserver.so"

# Folders of NVIDIA's wheel.
WHEEL_LIBRARIES = "nvidia_pytriton.libs"
WHEEL_ROOT = "pytriton/tritonserver"

# Files in the `python` folder of a backend directory.
PYTHON_LIBRARY = "libtriton_python.so"
PYTHON_WORKER = "triton_python_backend_stub"


class Runtime(NamedTuple):
    """A Triton core library and the files that came with it."""

    library: Path
    """The core, with symbolic links resolved."""
    source: str
    """The step of the search that found it."""

    @property
    def is_pip(self) -> bool:
        """True for the contents of NVIDIA's wheel, false for a full installation."""
        return self.library.parent.name == WHEEL_LIBRARIES

    @property
    def root(self) -> Path:
        prefix = self.library.parent.parent
        if self.is_pip:
            return prefix / WHEEL_ROOT
        # A core on its own falls back on Triton's built-in defaults.
        return prefix if (prefix / "backends").is_dir() else SYSTEM_ROOT

    @property
    def backend_directory(self) -> Path:
        return self.root / "backends"

    @property
    def cache_directory(self) -> Path:
        return self.root / "caches"

    @property
    def repo_agent_directory(self) -> Path:
        return self.root / "repoagents"


def core_in_wheel(folder: Path) -> Path | None:
    """The core of a wheel unpacked in `folder`. Its name carries a hash."""
    return min((folder / WHEEL_LIBRARIES).glob("libtritonserver*.so"), default=None)
