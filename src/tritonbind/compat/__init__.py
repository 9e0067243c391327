"""Makes `import tritonserver` resolve to tritonbind, for programs written for NVIDIA's package."""

import importlib
import os
import sys

from .._runtime import frontend
from ._aliases import Server, build_modules

__all__ = ["Server", "install"]

# Holds a `tritonserver` module that calls `install`, for processes that this one starts.
_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path")

_modules = build_modules()


def install() -> None:
    """Alias `tritonserver` in this process and its `multiprocessing` children.

    Call it before anything imports `tritonserver`. Calling it again does nothing.
    """
    origin = getattr(sys.modules.get("tritonserver"), "__file__", None)
    if origin is not None and not os.path.samefile(os.path.dirname(origin), _FOLDER):
        raise ImportError(
            f"another tritonserver was already imported, from {origin}: "
            "call tritonbind.compat.install() before that import, or use `tritonbind run`"
        )
    sys.modules.update(_modules)
    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    frontend.link_on_import()
    # Imported before there was a `tritonserver`, that package silently left out its classes.
    package = sys.modules.get("tritonfrontend")
    if hasattr(package, "_api") and not hasattr(package, "KServeHttp"):
        for name in ("tritonfrontend._api", "tritonfrontend"):
            importlib.reload(sys.modules[name])
