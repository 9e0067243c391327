"""The names under which NVIDIA's backend offers its API."""

import sys

from . import c_utils, pb_utils


def install() -> None:
    """Make `import triton_python_backend_utils` give `pb_utils`, with or without a server."""
    sys.modules["triton_python_backend_utils"] = pb_utils
    sys.modules["c_python_backend_utils"] = c_utils
