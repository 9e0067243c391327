"""`tritonbind drift`. The generator is shipped as `tritonbind._codegen`."""

import importlib
from collections.abc import Sequence


def main(argv: Sequence[str], prog: str) -> int:
    status: int = importlib.import_module("tritonbind._codegen.cli").drift_main(argv, prog)
    return status
