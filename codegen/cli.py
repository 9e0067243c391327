"""The generator's commands. Each exits with 0 (done, or same), 1 (differs) or 2 (error)."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import tree
from .checkout import Checkout, load_snapshots
from .drift import history, report
from .drift.compare import compare
from .errors import CodegenError
from .facts import snapshot
from .facts.snapshot import Header, Snapshot

_PACKAGE = Path(__file__).resolve().parent
_OPTIONAL_MODULES = {"clang": "libclang", "jinja2": "jinja2", "tomli": "tomli"}
_DRIFT_HELP = "compare a header with the binding; exit 0 if the same, 1 on drift, 2 on error"

_Command = Callable[[argparse.Namespace], int]


def main(argv: Sequence[str] | None = None) -> int:
    """Run `python -m codegen` and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m codegen", description="Generate tritonbind from Triton's C headers."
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

    update = add("update", _update, "parse headers, then rewrite their snapshots and generated/")
    update.add_argument(
        "headers", nargs="+", type=Path, metavar="HEADER", help="tritonserver.h, tritonbackend.h"
    )
    update.add_argument(
        "--release", type=_release, help="the release of the headers, recorded for new functions"
    )
    add("generate", _generate, "rewrite generated/ from the snapshots and the rules")
    add("check", _check, "exit 1 if generated/ differs from what generate would write")
    _add_drift_arguments(add("drift", _drift, _DRIFT_HELP))
    add("history", _history, "record the release that added each function").add_argument(
        "clone", type=Path, metavar="CLONE", help="a git clone of triton-inference-server/core"
    )
    return _run(parser, argv)


def drift_main(argv: Sequence[str], prog: str) -> int:
    """Run the drift command alone, under the name `prog`, and return its exit status."""
    parser = argparse.ArgumentParser(prog=prog, description=_DRIFT_HELP)
    parser.set_defaults(run=_drift, root=_PACKAGE.parent)
    _add_drift_arguments(parser)
    return _run(parser, argv)


def _add_drift_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "header", type=Path, metavar="HEADER", help="a tritonserver.h or tritonbackend.h"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="BASELINE",
        help="compare with this header or .json snapshot instead of the binding",
    )
    parser.add_argument(
        "--format", choices=list(report.FORMATS), default="text", help="default: text"
    )
    parser.add_argument(
        "--fail-on",
        choices=["any", "breaking"],
        default="any",
        help="the changes that give exit status 1 (default: any)",
    )


def _release(text: str) -> str:
    release = "r" + text.removeprefix("r")
    if not history.RELEASE.fullmatch(release):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as r26.06")
    return release


def _run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    run: _Command = arguments.run
    try:
        return run(arguments)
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
        return package and f"{package} is missing: pip install 'tritonbind[codegen]'"
    return str(error) if isinstance(error, CodegenError | OSError) else None


def _parse(path: Path) -> Header:
    from .parse.header import parse  # generate and check must work without libclang

    return parse(path)


def _stored(snapshots: Mapping[str, Snapshot], header: Header, path: Path) -> Snapshot:
    name = header.snapshot.header
    if name not in snapshots:
        raise CodegenError(f"{path}: {name} is not bound; expected {' or '.join(snapshots)}")
    return snapshots[name]


def _update(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    snapshots = checkout.snapshots()
    reports = {}
    for path in arguments.headers:
        header = _parse(path)
        previous = _stored(snapshots, header, path)
        if previous.header in reports:
            raise CodegenError(f"{path}: {previous.header} was given twice")
        if header.unsupported:
            names = "; ".join(f"{it.name} ({it.place}) is {it.reason}" for it in header.unsupported)
            raise CodegenError(
                f"{names}. No rule covers this: extend codegen/parse and codegen/facts"
            )
        reports[previous.header] = report.as_text(compare(Header(previous), header))
        snapshots[previous.header] = history.carry_over(
            previous, header.snapshot, arguments.release
        )
    return _write(checkout, snapshots.values(), reports.values())


def _generate(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    return _write(checkout, checkout.snapshots().values())


def _history(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    snapshots, reports = [], []
    for name, stored in checkout.snapshots().items():
        releases = dict(history.read_releases(arguments.clone, name, _parse))
        snapshots.append(history.date_functions(stored, releases))
        reports.append(f"{name}: read {len(releases)} releases, {min(releases)} to {max(releases)}")
    return _write(checkout, snapshots, reports)


def _write(checkout: Checkout, snapshots: Iterable[Snapshot], reports: Iterable[str] = ()) -> int:
    written = tree.synchronise(checkout.generated, checkout.render(snapshots))
    actions = [
        f"{'removed' if state == 'stale' else 'wrote'} generated/{name}"
        for name, state in written.items()
    ]
    print(*reports, *(actions or ["generated/ is up to date"]), sep="\n")
    return 0


def _check(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    found = tree.differences(checkout.generated, checkout.render(checkout.snapshots().values()))
    for name, state in found.items():
        print(f"{state}: generated/{name}")
    print("Run: python -m codegen generate" if found else "generated/ is up to date")
    return 1 if found else 0


def _drift(arguments: argparse.Namespace) -> int:
    header = _parse(arguments.header)
    if arguments.against is None:
        # A wheel carries the snapshots inside this package.
        shipped = _PACKAGE / "snapshots"
        stored = (
            load_snapshots(shipped) if shipped.is_dir() else Checkout(arguments.root).snapshots()
        )
        baseline = Header(_stored(stored, header, arguments.header))
    elif arguments.against.suffix == ".json":
        baseline = Header(snapshot.load(arguments.against))
    else:
        baseline = _parse(arguments.against)
    result = compare(baseline, header)
    print(report.FORMATS[arguments.format](result))
    failures = result.count("breaking") if arguments.fail_on == "breaking" else len(result.changes)
    return 1 if failures else 0
