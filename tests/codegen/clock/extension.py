"""Binds tritonclock.h with the generator, and compiles that into an extension of its own."""

import atexit
import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import nanobind

from tests.support.paths import ROOT, built_once
from tritonbind import _runtime

_HERE = Path(__file__).parent
_NATIVE = [ROOT / "src/native/binding", ROOT / "src/native/python"]
_NANOBIND = Path(nanobind.source_dir())


def build():
    """The folder that has the extension, the C library, and the generated files."""
    from codegen.checkout import Checkout
    from codegen.parse.header import parse

    with tempfile.TemporaryDirectory() as scratch:
        checkout = Checkout(Path(scratch))
        checkout.rules.mkdir(parents=True)
        checkout.generated.mkdir()
        shutil.copy(_HERE / "tritonclock.toml", checkout.rules)
        shutil.copy(ROOT / "generated/include/triton/core/tritonserver.h", scratch)
        header = Path(shutil.copy(_HERE / "tritonclock.h", scratch))
        checkout.write([parse(header).snapshot], accept=True)

        inputs = [checkout.generated, ROOT / "generated/include", *_NATIVE]
        files = [path for folder in inputs for path in sorted(folder.rglob("*.*"))]
        files += [_HERE / name for name in ("clock.c", "data.c", "module.cpp", "extension.py")]
        core = _runtime.current().library
        key = [sys.version, nanobind.__version__, core, *(path.read_bytes() for path in files)]
        return built_once("clock", key, functools.partial(_compile, checkout.generated, core))


def _compile(generated, core, folder):
    shutil.copytree(generated, folder / "generated")
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-shared", "-fPIC", "-pthread"]
    compiler += [f"-I{ROOT}/generated/include"]
    # Errors are those of the real core, where dlsym finds them through this library.
    library = [core, "-Wl,--no-as-needed", "-Wl,--allow-shlib-undefined", "-o", "libclock.so"]
    subprocess.run(
        [*compiler, "-xc", _HERE / "clock.c", "-xc", _HERE / "data.c", "-xnone", *library],
        cwd=folder,
        check=True,
    )

    ours = [ROOT / "src/native", ROOT / "generated/native", generated / "native"]
    theirs = [nanobind.include_dir(), _NANOBIND.parent / "ext/robin_map/include"]
    flags = ["-std=c++17", "-fvisibility=hidden", "-DNB_DOMAIN=clock"]
    flags += ["-DNB_FREE_THREADED"] * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    flags += [f"-I{path}" for path in (*ours, generated / "include")]
    flags += [f"-isystem{path}" for path in (*theirs, sysconfig.get_path("include"))]
    # One unit compiles several times faster than ten.
    sources = [path for each in (*_NATIVE, generated / "native") for path in each.glob("*.cpp")]
    sources.append(_HERE / "module.cpp")
    (folder / "ours.cpp").write_text("".join(f'#include "{path}"\n' for path in sorted(sources)))
    units = ["ours.cpp", _NANOBIND / "nb_combined.cpp"]
    subprocess.run([*compiler, *flags, *units, "-o", "_clock.so"], cwd=folder, check=True)


@functools.cache
def load(folder):
    """Import the extension. Call this only in a process that is the test's own."""
    _runtime.current()
    handle = ctypes.CDLL(str(folder / "libclock.so"))._handle
    sys.path.insert(0, str(folder))
    import _clock

    _clock.opener = lambda: handle
    _clock.use_library(_clock.opener)
    _clock.deleted_readings()  # Opens the library.
    atexit.register(_clock.close_interpreter)
    return _clock
