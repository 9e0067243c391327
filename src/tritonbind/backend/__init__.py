"""Runs Python models, in workers or in this process. `pb_utils` is what a `model.py` uses."""

import sys

from _tritonbind_model import pb_utils, port
from _tritonbind_model.aliases import install

from ._kinds.in_process.unserved import load_model
from ._platform import LocalPlatform

__all__ = ["install", "load_model", "pb_utils"]

# It is one module under all its names. Stored pickles use the private ones.
for _name in ("pb_utils", "_errors", "_response", "_tensor"):
    sys.modules[f"{__name__}.{_name}"] = pb_utils

port.offer_platform(LocalPlatform())
