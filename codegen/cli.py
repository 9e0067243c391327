"""The generator's commands. Each exits with 0 (done, or same), 1 (differs) or 2 (error)."""

from __future__ import annotations

import argparse
import itertools
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from . import drift_command, upgrade
from .checkout import Checkout
from .drift import history
from .errors import CodegenError
from .facts.source import Facts
from .parse.sources import parse

_PACKAGE = Path(__file__).resolve().parent
_OPTIONAL_MODULES = {
    "clang": "libclang",
    "grpc_tools": "grpcio-tools",
    "jinja2": "jinja2",
    "tomli": "tomli",
    "tomlkit": "tomlkit",
}

_Command = Callable[[argparse.Namespace], int]


def main(argv: Sequence[str] | None = None) -> int:
    """Run `python -m codegen` and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m codegen", description="Generate tritonbind from Triton's interfaces."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: _Command, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        command.add_argument(
            "--root",
            type=Path,
            default=_PACKAGE.parent,
            metavar="DIRECTORY",
            help="the tritonbind checkout to work on (default: this one)",
        )
        return command

    upgrade.add_commands(add)
    drift_command.add_arguments(add("drift", drift_command.run, drift_command.SUMMARY))
    add("history", _history, "record the release that added each declaration").add_argument(
        "clones",
        nargs="+",
        type=Path,
        metavar="CLONE",
        help="git clones of triton-inference-server/core and /common",
    )
    return _run(parser, argv)


def drift_main(argv: Sequence[str], prog: str, runtime: Callable[[], Path] | None = None) -> int:
    """Run the drift command alone, under the name `prog`. `runtime` finds its default input."""
    parser = argparse.ArgumentParser(prog=prog, description=drift_command.SUMMARY)
    parser.set_defaults(run=drift_command.run, root=_PACKAGE.parent, runtime=runtime)
    drift_command.add_arguments(parser, has_default=runtime is not None)
    return _run(parser, argv)


def _run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    run: _Command = arguments.run
    try:
        return run(arguments)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        # Left uncaught, an exception would exit with 1, which callers read as drift.
        message = _explain(error)
        if message is None:
            traceback.print_exc()
        else:
            print(f"{parser.prog}: error: {message}", file=sys.stderr)
        return 2


def _explain(error: Exception) -> str | None:
    """Word an error that the user can put right; anything else is a bug."""
    if isinstance(error, ModuleNotFoundError):
        package = _OPTIONAL_MODULES.get((error.name or "").partition(".")[0])
        if package == "grpcio-tools" and "t" in sys.abiflags:
            return f"{package} has no wheel for free-threaded Python: use a Python with the GIL"
        return package and f"{package} is missing: pip install 'tritonbind[codegen]'"
    return str(error) if isinstance(error, CodegenError | OSError) else None


def _history(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    stored = checkout.snapshots()
    found: dict[str, dict[str, Facts]] = {name: {} for name in stored}
    for name, clone in itertools.product(stored, arguments.clones):
        found[name].update(history.read_releases(clone, name, parse))
    # One repository may branch before the other, and that is no release yet.
    last = min((max(each) for each in found.values() if each), default="")
    snapshots, reports = [], []
    for name, branches in found.items():
        releases = {release: facts for release, facts in branches.items() if release <= last}
        snapshots.append(history.date(stored[name], releases))
        span = f", {min(releases)} to {max(releases)}" if releases else ""
        reports.append(f"{name}: read {len(releases)} releases{span}")
    print(*reports, *checkout.write(snapshots), sep="\n")
    return 0
