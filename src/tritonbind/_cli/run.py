"""`tritonbind run`: become Python, with `tritonserver` resolving to tritonbind."""

import argparse
import os
import sys
from collections.abc import Sequence

from ..compat import _FOLDER


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog=prog,
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Run a program written for NVIDIA's tritonserver package on tritonbind.",
    )
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", metavar="SCRIPT", help="the script, or with -m the module")
    # What follows the program's name is the program's, `--help` included.
    parser.parse_args(argv[: 2 if argv and argv[0] in ("-m", "--") else 1])
    # Through the environment, the alias also reaches every Python that the program starts.
    path = os.pathsep.join(filter(None, [_FOLDER, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, *argv], {**os.environ, "PYTHONPATH": path})
