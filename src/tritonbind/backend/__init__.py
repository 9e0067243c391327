"""Runs Python models inside this process. `pb_utils` is the API that a `model.py` uses."""

import sys

from . import pb_utils

__all__ = ["install", "pb_utils"]


def install() -> None:
    """Make `import triton_python_backend_utils` give `pb_utils`, with or without a server."""
    sys.modules["triton_python_backend_utils"] = pb_utils
