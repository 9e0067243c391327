"""`tritonbind runtime install`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .._runtime import RuntimeNotFoundError, locate
from .._runtime.cache import PINNED_WHEEL
from .._runtime.install import install


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(prog=prog)
    summary = f"fetch NVIDIA's wheel {PINNED_WHEEL.requirement} and print the path of its core"
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "install", help=summary, description=summary
    )
    command.add_argument(
        "--file", type=Path, metavar="WHEEL", help="use this copy of the wheel, not pip's index"
    )
    command.add_argument("--force", action="store_true", help="replace an installed runtime")
    arguments = parser.parse_args(argv)

    core = install(file=arguments.file, force=arguments.force, report=_report)
    _report_precedence(core)
    print(core)
    return 0


def _report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _report_precedence(core: Path) -> None:
    try:
        first = locate()
    except RuntimeNotFoundError as error:
        _report(f"Note: {error}")
        return
    if first.library != core.resolve():
        _report(f"Note: {first.library} ({first.source}) comes first in the search order")
