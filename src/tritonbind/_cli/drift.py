"""`tritonbind drift`. The generator is shipped as `tritonbind._codegen`."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from .. import _runtime


def main(argv: Sequence[str], prog: str) -> int:
    status: int = importlib.import_module("tritonbind._codegen.cli").drift_main(
        argv, prog, _library
    )
    return status


def _library() -> Path:
    try:
        return _runtime.locate().library
    except _runtime.RuntimeNotFoundError as error:
        # The generator reports this with status 2, since 1 would mean drift.
        raise FileNotFoundError(str(error)) from None
