"""Builds the native `fixture` backend, and talks to it inside this process."""

import ctypes
import functools
import os
import shlex
import subprocess
import uuid

from .paths import ROOT, built_once
from .scripts import wait_until

_SOURCE = ROOT / "tests" / "backend_source"
_INCLUDE = ROOT / "generated" / "include"
_FLAGS = ["-std=c++17", "-O2", "-Wall", "-fPIC", "-shared", "-pthread", "-Wl,-z,nodelete"]
_LIBRARY = "libtriton_fixture.so"


@functools.cache
def fixture_library():
    """The path of the compiled backend."""

    def build(folder):
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        files = [_SOURCE / "fixture.cc", "-o", folder / _LIBRARY, "-ldl"]
        subprocess.run([*compiler, *_FLAGS, "-I", _INCLUDE, *files], check=True)

    sources = sorted([*_SOURCE.iterdir(), *_INCLUDE.rglob("*.h")])
    return built_once("fixture", [_FLAGS, *(f.read_bytes() for f in sources)], build) / _LIBRARY


def backend_directory(python_backend=None):
    """The current runtime's backend directory, with the fixture backend added."""
    from tritonbind import _runtime
    from tritonbind._runtime.compose import compose

    others = {path.name: path for path in _runtime.backend_directory(python_backend).iterdir()}
    return compose({**others, "fixture": fixture_library().parent})


@functools.cache
def _counter():
    # The loader hands back the copy that Triton uses, since it is the same file.
    function = ctypes.CDLL(str(fixture_library())).FixtureCount
    function.argtypes = [ctypes.c_char_p, ctypes.c_int64]
    function.restype = ctypes.c_int64
    return function


def event_count(event, model, request_id=None):
    """How often a model saw `event` in this process, in all or for one request id."""
    name = f"{event}/{model}" + (f"/{request_id}" if request_id else "")
    return _counter()(name.encode(), 0)


def wait_for_event(event, model, request_id=None, *, count=1, timeout=10):
    wait_until(lambda: event_count(event, model, request_id) >= count, timeout=timeout)


class Gate:
    """Holds back requests whose parameter `gate` is this gate's name. Leaving `with` opens it."""

    def __init__(self):
        self.name = uuid.uuid4().hex

    def open(self, responses=1 << 40):
        """Let each request send this many more responses."""
        _counter()(f"gate/{self.name}".encode(), responses)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open()
