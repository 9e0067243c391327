"""Opens the one Triton library of this process."""

import ctypes
import os
from typing import NamedTuple

from .errors import RuntimeSetupError
from .layout import PYTHON_LIBRARY, Runtime
from .search import INSTALL_COMMAND, LIBRARY_VARIABLE, locate

MINIMUM_API_VERSION = (1, 25)


class _Opened(NamedTuple):
    runtime: Runtime
    handle: int
    api_version: tuple[int, int]


# The first entry wins. Threads may race to fill it, since dlopen is idempotent; a lock could be
# inherited in its locked state by a forked child.
_opened: list[_Opened] = []


def current() -> Runtime:
    """Return the runtime of this process, opening it on first use."""
    return _open_once().runtime


def open_library() -> int:
    """Return the `dlopen` handle of the current runtime's core. It is never closed."""
    return _open_once().handle


def api_version() -> tuple[int, int]:
    """Return the major and minor C API version of the current runtime."""
    return _open_once().api_version


def _open_once() -> _Opened:
    if not _opened:
        _opened.append(_open(locate()))
    return _opened[0]


def _open(runtime: Runtime) -> _Opened:
    try:
        if runtime.is_pip:
            # The wheel's second-level libraries have no run path; this one's reaches them all.
            ctypes.CDLL(os.fspath(runtime.backend_directory / "python" / PYTHON_LIBRARY))
        library = ctypes.CDLL(os.fspath(runtime.library))
    except OSError as error:
        raise _refusal(runtime, f"cannot be loaded: {error}") from None
    return _Opened(runtime, library._handle, _checked_version(runtime, library))


def _checked_version(runtime: Runtime, library: ctypes.CDLL) -> tuple[int, int]:
    try:
        query = library.TRITONSERVER_ApiVersion
    except AttributeError:
        raise _refusal(runtime, "is not Triton's core: it has no TRITONSERVER_ApiVersion") from None
    major, minor = ctypes.c_uint32(), ctypes.c_uint32()
    query.restype = None  # The link stub returns whatever was in the register.
    query(ctypes.byref(major), ctypes.byref(minor))
    version = major.value, minor.value
    if version == (0, 0):
        raise _refusal(runtime, "is Triton's link stub, whose functions do nothing")
    if version[0] != MINIMUM_API_VERSION[0] or version < MINIMUM_API_VERSION:
        needed = "{0}.{1} or a later {0}.x".format(*MINIMUM_API_VERSION)
        found = "{}.{}".format(*version)
        raise _refusal(runtime, f"has C API {found}, and tritonbind needs {needed}")
    return version


def _refusal(runtime: Runtime, problem: str) -> RuntimeSetupError:
    if runtime.source == "cache":
        remedy = f"To fetch it again, run: {INSTALL_COMMAND} --force"
    else:
        remedy = f"Set {LIBRARY_VARIABLE} to a working core; `{INSTALL_COMMAND}` fetches one."
    return RuntimeSetupError(f"{runtime.library} ({runtime.source}) {problem}. {remedy}")
