"""The `tritonbind` command.

A subcommand is a row of `_COMMANDS` and a module of that name with `main(argv, prog) -> int`. Only
the module that runs is imported.
"""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from .._runtime import RuntimeSetupError

_COMMANDS = {
    "infer": "send requests to a model, and print or save its outputs",
    "models": "list a repository's models, with their inputs, outputs and failures",
    "types": "write a Python module with the types of a repository's models",
    "serve": "serve a repository over HTTP and gRPC, like NVIDIA's tritonserver program",
    "runtime": "fetch NVIDIA's Triton runtime into your cache",
    "doctor": "show what was found and what is wrong",
    "drift": "say what of this binding, or of your program, works on a given Triton",
    "run": "run a program with `tritonserver` resolving to tritonbind",
}


class CommandError(Exception):
    """A failure that the user can put right. It is printed without a traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    # The rest belongs to the subcommand, `--` and `--help` included.
    name = _parser().parse_args(argv[:1]).command
    prog = f"tritonbind {name}"
    try:
        status: int = importlib.import_module(f"{__name__}.{name}").main(argv[1:], prog)
    except (CommandError, RuntimeSetupError) as error:
        print(f"{prog}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tritonbind", description="NVIDIA Triton Inference Server inside Python."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
