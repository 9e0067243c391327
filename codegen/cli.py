"""The generator's commands. Each exits with 0 (done, or same), 1 (differs) or 2 (error)."""

from __future__ import annotations

import argparse
import itertools
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import drift_command, tree
from .checkout import Checkout
from .drift import history, report
from .drift.compare import compare
from .errors import CodegenError
from .facts.snapshot import OLDEST_RELEASE, Snapshot
from .facts.source import Facts, Source
from .facts.variant import name_of
from .parse.sources import expand, parse

_PACKAGE = Path(__file__).resolve().parent
_OPTIONAL_MODULES = {
    "clang": "libclang",
    "grpc_tools": "grpcio-tools",
    "jinja2": "jinja2",
    "tomli": "tomli",
    "tomlkit": "tomlkit",
}
_PATHS_HELP = "Triton's headers and .proto files, or folders that hold them"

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

    update = add("update", _update, "parse files, then rewrite their snapshots and generated/")
    update.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=_PATHS_HELP)
    update.add_argument(
        "--release",
        type=history.release_argument,
        help="the release of the files, recorded for what is new",
    )
    update.add_argument(
        "--accept", action="store_true", help="also write the proposed rules, if all are safe"
    )
    add("generate", _generate, "rewrite generated/ from the snapshots and the rules")
    add("check", _check, "exit 1 if generated/ is not current, or a hand_written name has no C++")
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


def _baseline(known: Mapping[str, Source], source: Source, path: Path) -> Source:
    name = source.snapshot.header
    if name not in known:
        raise CodegenError(f"{path}: {name} is not bound; expected one of {', '.join(known)}")
    return known[name]


def _as_sources(snapshots: Mapping[str, Facts]) -> dict[str, Source]:
    return {name: Source(facts) for name, facts in snapshots.items()}


def _update(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    snapshots = checkout.snapshots()
    known = _as_sources(snapshots)
    reports = {}
    paths = expand(arguments.paths, known)
    # This one says best how old a core is.
    for path in sorted(paths, key=lambda each: each.name != "tritonserver.h"):
        source = parse(path)
        name = source.snapshot.header
        if (checkout.rules / name).with_suffix(".toml").exists():
            known.setdefault(name, source)  # Writing its rules is how a new file is taken in.
        previous = _baseline(known, source, path)
        if name in reports:
            raise CodegenError(f"{path}: {name} was given twice")
        if history.is_older(source.snapshot, previous.snapshot, arguments.release):
            print(_nothing_to_update(path, source.snapshot, previous.snapshot))
            return 0
        if isinstance(facts := source.snapshot, Snapshot) and (
            unbound := [
                *map(name_of, (*facts.constants, *facts.typedefs, *facts.structs, *facts.opaque))
            ]
        ):
            places = {name: source.places[name] for name in unbound}
            names = "; ".join(f"{name} ({it.file.name}:{it.line})" for name, it in places.items())
            raise CodegenError(f"{names}. No rule covers this: extend codegen/bind")
        reports[name] = report.as_text(compare(previous, source))
        snapshots[name] = history.carry_over(previous.snapshot, source.snapshot, arguments.release)
    return _report(reports.values(), checkout.write(snapshots.values(), accept=arguments.accept))


def _nothing_to_update(path: Path, older: Facts, stored: Facts) -> str:
    lacking = history.lacking(older, stored)
    is_too_old = any(since and since <= OLDEST_RELEASE for since in lacking)
    cores = f"cores from {OLDEST_RELEASE} on" if is_too_old else "such a core"
    return f"{path} is older than the binding, which already loads {cores}, so nothing was changed."


def _generate(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    return _report((), checkout.write(checkout.snapshots().values()))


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
    return _report(reports, checkout.write(snapshots))


def _report(reports: Iterable[str], actions: Sequence[str]) -> int:
    print(*reports, *(actions or ["generated/ is up to date"]), sep="\n")
    return 0


def _check(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    snapshots = checkout.snapshots().values()
    files = checkout.render(snapshots, checkout.tables(snapshots))
    found = tree.differences(checkout.generated, files)
    for name, state in found.items():
        print(f"{state}: generated/{name}")
    print("Run: python -m codegen generate" if found else "generated/ is up to date")
    undefined = checkout.undefined_names(snapshots)
    for name in undefined:
        print(f"undefined: no C++ in src/native defines {name}, which a hand_written rule names")
    return 1 if found or undefined else 0
