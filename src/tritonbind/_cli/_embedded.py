"""What `infer` and `models` share: a server for one command, and a clean standard output."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from _tritonbind_model.error_text import split_error

from .. import Model, Server, TritonError
from . import CommandError

FORMAT_VERSION = 1
_EXIT_TIMEOUT = 5


class Parser(argparse.ArgumentParser):
    """The arguments of both commands. A mistake in them is reported in one line."""

    def __init__(self, prog: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("repository", metavar="REPOSITORY", type=Path, help="a folder of models")
        self.add_argument("--json", action="store_true", help="print JSON")
        self.add_argument(
            "-v", "--verbose", action="store_true", help="show Triton's log and models' tracebacks"
        )
        self.add_argument(
            "--backend-directory", metavar="FOLDER", type=Path, help="where backends are found"
        )
        self.add_argument(
            "--cpu-only", action="store_true", help="run on the CPU what the configs put on a GPU"
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


@contextlib.contextmanager
def serving(arguments: argparse.Namespace) -> Iterator[tuple[Server, TextIO]]:
    """A server with nothing loaded, and the stream for results. Failures become `CommandError`."""
    repository: Path = arguments.repository.absolute()
    try:
        if not repository.is_dir():
            raise CommandError(f"the repository {str(repository)!r} is not a folder")
        if (repository / "config.pbtxt").exists():
            raise CommandError(
                f"{str(repository)!r} is one model's folder: give the folder that holds it"
            )
        server = Server(
            model_repository=repository,
            model_control_mode="explicit",
            backend_directory=arguments.backend_directory,
            cpu_only=arguments.cpu_only,
            log_info=arguments.verbose,
            exit_timeout=_EXIT_TIMEOUT,
        )
        with _reserved_stdout() as output:
            try:
                yield server.start(), output
            finally:
                # A model that is slow to unload must hide neither the result nor the real error.
                with contextlib.suppress(TritonError), _ctrl_c_kills():
                    server.stop(cancel=True)
    except BrokenPipeError:
        raise
    except TritonError as error:
        raise CommandError(str(error) if arguments.verbose else one_line(str(error))) from None
    except (OSError, ValueError) as error:
        raise CommandError(" ".join(str(error).split())) from None


@contextlib.contextmanager
def _reserved_stdout() -> Iterator[TextIO]:
    """Send whatever models and Triton print to standard error, so that results can be piped."""
    sys.stdout.flush()
    with open(os.dup(1), "w", buffering=1, encoding="utf-8", errors="backslashreplace") as output:
        os.dup2(2, 1)
        try:
            yield output
        finally:
            sys.stdout.flush()
            os.dup2(output.fileno(), 1)


def load(server: Server, name: str) -> Model:
    with _ctrl_c_kills():
        return server.load(name)


@contextlib.contextmanager
def _ctrl_c_kills() -> Iterator[None]:
    """Triton cannot abandon a load or an unload, and either may take minutes."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def one_line(message: str) -> str:
    """Triton's message without the model's traceback."""
    return " ".join(split_error(message)[0].split())


def model_names(server: Server, wanted: Sequence[str] = ()) -> list[str]:
    """The names in `wanted`, which must be in the repository, or else all of its models."""
    names = sorted({name for name, _ in server.models()})
    for name in wanted:
        if name not in names:
            raise CommandError(f"there is no model {name!r}; the repository has {listed(names)}")
    return list(dict.fromkeys(wanted)) or names


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def describe(model: Model) -> dict[str, Any]:
    """What a caller needs to know about a loaded model. Shapes include the batch dimension."""
    metadata, config = model.metadata(), model.config()
    optional = {each["name"] for each in config["input"] if each.get("optional")}
    return {
        "versions": sorted(map(int, metadata["versions"])),
        "backend": metadata["platform"],
        "max_batch_size": config["max_batch_size"],
        "streams": config.get("model_transaction_policy", {}).get("decoupled", False),
        "stateful": "sequence_batching" in config,
        "inputs": [{**each, "optional": each["name"] in optional} for each in metadata["inputs"]],
        "outputs": metadata["outputs"],
    }
