"""Runs Python models, in workers or in this process. `pb_utils` is what a `model.py` uses."""

import os
import sys
from pathlib import Path
from typing import Any

from . import pb_utils

__all__ = ["install", "load_model", "pb_utils"]


def install() -> None:
    """Make `import triton_python_backend_utils` give `pb_utils`, with or without a server."""
    from . import _c_utils

    sys.modules["triton_python_backend_utils"] = pb_utils
    sys.modules["c_python_backend_utils"] = _c_utils


def load_model(path: str | os.PathLike[str]) -> type[Any]:
    """A model's `TritonPythonModel`, imported as when it is served, but with no server.

    `path` is a model's folder, which means its latest version, a version's folder or a file. Each
    call imports the model anew, and its modules are kept until the process ends.
    """
    from ._kinds.source.unserved import load_class

    install()
    model_class: type[Any] = load_class(Path(path))
    return model_class
