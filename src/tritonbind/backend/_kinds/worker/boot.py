"""The script that a worker runs. Its interpreter may be too old, and need not have tritonbind.

It imports the part of `tritonbind.backend` that needs only NumPy, straight from these files. So
does a process that the model spawns, since `multiprocessing` runs this script again there.
"""

import faulthandler
import importlib.util
import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_BACKEND = os.path.dirname(os.path.dirname(_HERE))


class _Parent(ModuleType):
    """Stands for `tritonbind`, and imports it only if the model uses more of it than `backend`."""

    def __getattr__(self, name: str) -> object:
        # Tools that search all modules ask each for such names as `__file__`.
        if name.startswith("__") and name not in ("__path__", "__all__", "__version__"):
            raise AttributeError(name)
        if sys.modules.get("tritonbind") is self:
            del sys.modules["tritonbind"]
        try:
            package = importlib.import_module("tritonbind")
        except ImportError as error:
            sys.modules["tritonbind"] = self
            raise AttributeError(f"tritonbind.{name} is not in this environment") from error
        vars(package)["backend"] = self.backend
        return getattr(package, name)


def _register(name: str, *path: str) -> "Callable[[], None]":
    """Put a module in `sys.modules`. The result runs its code."""
    spec = importlib.util.spec_from_file_location(name, os.path.join(*path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)
    loader = spec.loader
    return lambda: loader.exec_module(module)


def import_backend() -> None:
    parent = sys.modules["tritonbind"] = _Parent("tritonbind")
    parent.__spec__ = importlib.util.spec_from_loader("tritonbind", None)
    steps = [
        _register("tritonbind._error_text", os.path.dirname(_BACKEND), "_error_text.py"),
        _register("tritonbind._public", os.path.dirname(_BACKEND), "_public.py"),
        _register("tritonbind.backend", _BACKEND, "__init__.py"),
        _register("tritonbind.backend._kinds", _BACKEND, "_kinds", "__init__.py"),
    ]
    # Those packages import `_platform`, so its stand-in has to come before their code runs.
    platform = importlib.import_module("tritonbind.backend._kinds.worker.remote_platform")
    sys.modules["tritonbind.backend._platform"] = platform
    vars(sys.modules["tritonbind.backend"])["_platform"] = platform
    for step in steps:
        step()
    sys.modules["tritonbind.backend"].install()


def main() -> None:
    search_path, *numbers = sys.argv[1:]
    del sys.argv[1:]
    last_words, *descriptors = map(int, numbers)
    for descriptor in (last_words, *descriptors):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(last_words)
    faulthandler.register(signal.SIGRTMAX, last_words, chain=True)
    own_path = [folder for folder in sys.path if folder != _HERE]
    sys.path[:] = search_path.split(os.pathsep) if search_path else own_path
    try:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise RuntimeError("a worker needs Python 3.10 or later, not " + sys.version)
        import_backend()
        child = importlib.import_module("tritonbind.backend._kinds.worker.child")
        child.serve(own_path, *descriptors[1:])
    except BaseException:
        os.write(last_words, traceback.format_exc().encode(errors="backslashreplace"))
        os._exit(1)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    import_backend()
