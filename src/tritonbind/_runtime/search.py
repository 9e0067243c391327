"""The search for Triton's core library."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import layout
from .cache import PINNED_WHEEL
from .errors import RuntimeNotFoundError
from .layout import CORE_LIBRARY, Runtime, core_in_wheel

LIBRARY_VARIABLE = "TRITONBIND_LIBRARY"
INSTALL_COMMAND = "tritonbind runtime install"

_MAPPED_CORE = re.compile(rb" (/.*/libtritonserver(?:-\w+)?\.so[.\d]*)$", re.MULTILINE)


def locate() -> Runtime:
    """Return the first runtime in the search order, without checking that it works."""
    if configured := os.environ.get(LIBRARY_VARIABLE):
        library = Path(os.path.expanduser(configured))
        if not os.path.isfile(library):
            problem = "a directory" if os.path.isdir(library) else "no readable file"
            raise RuntimeNotFoundError(
                f"{LIBRARY_VARIABLE} names {problem}: {configured}. "
                f"Set it to the path of {CORE_LIBRARY}, or unset it."
            )
        return Runtime(library.resolve(), LIBRARY_VARIABLE)

    looked = [f"{LIBRARY_VARIABLE}: not set"]
    for source, place, found in _steps():
        if found is not None:
            return Runtime(found.resolve(), source)
        looked.append(f"{source}: {place}")
    raise RuntimeNotFoundError(
        "NVIDIA's Triton library was not found. Looked at:\n"
        + "".join(f"  {line}\n" for line in looked)
        + f"To fetch it, run: {INSTALL_COMMAND}"
    )


def _steps() -> Iterator[tuple[str, str, Path | None]]:
    """Each step's name, what to say if it fails, and what it found."""
    yield "already loaded", "none in this process", _loaded_core()
    system = [layout.SYSTEM_ROOT / folder / CORE_LIBRARY for folder in ("lib", "lib64")]
    yield "system installation", str(layout.SYSTEM_ROOT), _first_file(system)
    yield "loader's path", *_on_loader_path()
    installed = filter(None, (core_in_wheel(Path(entry)) for entry in sys.path))
    yield "nvidia-pytriton", f"not installed for {sys.executable}", _first_file(installed)
    yield "cache", str(PINNED_WHEEL.directory), core_in_wheel(PINNED_WHEEL.directory)


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if os.path.isfile(path)), None)


def _loaded_core() -> Path | None:
    match = _MAPPED_CORE.search(Path("/proc/self/maps").read_bytes())
    return Path(os.fsdecode(match[1])) if match else None


def _on_loader_path() -> tuple[str, Path | None]:
    # Look before asking the loader: it cannot open a core from NVIDIA's wheel unaided.
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    found = _first_file(Path(folder, CORE_LIBRARY) for folder in folders)
    if found is None:
        try:
            ctypes.CDLL(CORE_LIBRARY)
        except OSError as error:
            return str(error), None
        found = _loaded_core()
    return CORE_LIBRARY, found
