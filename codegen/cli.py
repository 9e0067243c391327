"""The generator's commands. Each exits with 0 (done, or same), 1 (differs) or 2 (error)."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import tree
from .checkout import Checkout
from .drift import history, report
from .drift.compare import compare
from .errors import CodegenError
from .facts import store
from .facts.snapshot import OLDEST_RELEASE, Snapshot
from .facts.source import Facts, Source
from .parse.sources import expand, parse

_PACKAGE = Path(__file__).resolve().parent
_OPTIONAL_MODULES = {
    "clang": "libclang",
    "grpc_tools": "grpcio-tools",
    "jinja2": "jinja2",
    "tomli": "tomli",
    "tomlkit": "tomlkit",
}
_DRIFT_HELP = "compare files with the binding; exit 0 if the same, 1 on drift, 2 on error"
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
        "--release", type=_release, help="the release of the files, recorded for what is new"
    )
    update.add_argument(
        "--accept", action="store_true", help="also write the proposed rules, if all are safe"
    )
    add("generate", _generate, "rewrite generated/ from the snapshots and the rules")
    add("check", _check, "exit 1 if generated/ is not current, or a hand_written name has no C++")
    _add_drift_arguments(add("drift", _drift, _DRIFT_HELP))
    add("history", _history, "record the release that added each declaration").add_argument(
        "clones",
        nargs="+",
        type=Path,
        metavar="CLONE",
        help="git clones of triton-inference-server/core and /common",
    )
    return _run(parser, argv)


def drift_main(argv: Sequence[str], prog: str) -> int:
    """Run the drift command alone, under the name `prog`, and return its exit status."""
    parser = argparse.ArgumentParser(prog=prog, description=_DRIFT_HELP)
    parser.set_defaults(run=_drift, root=_PACKAGE.parent)
    _add_drift_arguments(parser)
    return _run(parser, argv)


def _add_drift_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help=_PATHS_HELP)
    parser.add_argument(
        "--against",
        type=Path,
        metavar="BASELINE",
        help="compare with this file, .json snapshot or folder instead of the binding",
    )
    parser.add_argument("--format", choices=report.FORMATS, default="text", help="default: text")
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
            unbound := (*facts.constants, *facts.typedefs, *facts.structs, *facts.opaque)
        ):
            places = {it.name: source.places[it.name] for it in unbound}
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
    snapshots, reports = [], []
    for name, stored in checkout.snapshots().items():
        releases: dict[str, Facts] = {}
        for clone in arguments.clones:
            releases.update(history.read_releases(clone, name, parse))
        snapshots.append(history.date(stored, releases))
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


def _drift(arguments: argparse.Namespace) -> int:
    # A wheel carries the snapshots inside this package.
    shipped = _PACKAGE / "snapshots"
    stored = store.load_all(shipped) if shipped.is_dir() else Checkout(arguments.root).snapshots()
    known, against = _as_sources(stored), arguments.against
    if against is not None:
        others = [_read_baseline(path) for path in expand([against], stored)]
        known = {each.snapshot.header: each for each in others}
    drifts = []
    for path in expand(arguments.paths, known):
        source = parse(path)
        if against is not None and source.snapshot.header not in known:
            raise CodegenError(f"cannot compare a {source.snapshot.header} with a {min(known)}")
        drifts.append(compare(_baseline(known, source, path), source))
    several = len(arguments.paths) > 1 or arguments.paths[0].is_dir()
    print(report.write(arguments.format, drifts, several=several))
    is_strict = arguments.fail_on == "any"
    return int(any(each.changes if is_strict else each.count("breaking") for each in drifts))


def _read_baseline(path: Path) -> Source:
    return Source(store.load(path)) if path.suffix == ".json" else parse(path)
