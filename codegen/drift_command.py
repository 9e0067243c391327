"""The drift command: does a program work on this Triton?"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .checkout import Checkout
from .drift import history, report, uses
from .drift.change import Change, Drift, span
from .drift.compare import compare, defined
from .drift.impact import Impact
from .drift.releases import Releases
from .errors import CodegenError
from .facts import store
from .facts.snapshot import Snapshot
from .facts.source import Facts, Place, Source
from .parse import sources
from .rules.rule_file import read_table, rules_name

SUMMARY = "compare a Triton with the binding; exit 0 if it passes, 1 if not, 2 on error"
_PACKAGE = Path(__file__).resolve().parent


def add_arguments(parser: argparse.ArgumentParser, *, has_default: bool = False) -> None:
    """With `has_default`, the parser's `runtime` default finds a library when none is given."""
    parser.add_argument(
        "paths",
        nargs="*" if has_default else "+",
        type=Path,
        metavar="TRITON",
        help="a header, a .proto file, a folder, a libtritonserver.so or a release such as r24.10"
        + " (default: the runtime that would be opened)" * has_default,
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="BASELINE",
        help="compare with another TRITON or a .json snapshot, instead of the binding",
    )
    parser.add_argument("--format", choices=report.FORMATS, default="text", help="default: text")
    parser.add_argument(
        "--fail-on",
        choices=["any", "breaking"],
        default="any",
        help="the changes that give exit status 1 (default: any)",
    )
    parser.add_argument(
        "--uses",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="PATH",
        help="name the lines of these programs and configs that use what is missing or changed",
    )
    parser.add_argument(
        "--waive",
        action="append",
        default=[],
        metavar="NAME",
        help="accept the changes to this declaration",
    )
    parser.add_argument(
        "--release",
        type=history.release_argument,
        help="the release that the files come from (default: the one that they match best)",
    )
    parser.add_argument(
        "-D", dest="defines", action="append", default=[], metavar="MACRO", help="define a macro"
    )
    parser.add_argument(
        "-I",
        dest="includes",
        action="append",
        type=Path,
        default=[],
        metavar="FOLDER",
        help="look for included files here",
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the report, and return the exit status."""
    bound, impact, releases = read_binding(arguments.root)
    reader = _Reader(bound, releases, arguments)
    paths = arguments.paths or [arguments.runtime()]
    if not arguments.paths:
        reader.notes.append(f"Read {paths[0]}, the runtime that would be opened.")
    baseline = dict(reader.baseline(arguments.against))
    drifts = []
    for path in paths:
        inputs = reader.read(path)
        comparable = [each for each in inputs if each.header in baseline]
        if not comparable:
            raise CodegenError(f"cannot compare a {inputs[0].header} with a {min(baseline)}")
        for each in comparable:
            old = baseline[each.header]
            drift = compare(old.source, each.source)
            drift = replace(drift, names_only=each.names_only or old.names_only)
            if arguments.against is None:
                drift = releases.allow_for(drift, each.releases)
            drifts.append(_explained(drift, old, each, impact, arguments.waive))

    notes = reader.notes
    several = len(paths) > 1 or len(drifts) > 1 or paths[0].is_dir()
    missed = (baseline.keys() | reader.headers) - {each.header for each in drifts}
    if several and missed:
        notes.append(f"Not compared: {', '.join(sorted(missed))}.")
    if any(each.names_only for each in drifts):
        notes.append("A library shows no C types or values. To compare those, give its headers.")
    waived = {change.name for each in drifts for change in each.waived}
    notes += [f"Nothing to waive: {name}" for name in arguments.waive if name not in waived]
    if arguments.uses:
        drifts = _with_uses(drifts, arguments.uses, notes)
    print(report.write(arguments.format, drifts, notes, several=several))
    return int(any(each.fails(arguments.fail_on) for each in drifts))


def read_binding(root: Path) -> tuple[dict[str, Facts], Impact, Releases]:
    """The snapshots, with what they and the rules say of Python names and of releases."""
    # A wheel carries the snapshots inside this package.
    if (shipped := _PACKAGE / "snapshots").is_dir():
        bound, rules = store.load_all(shipped), _PACKAGE / "rules"
    else:
        bound, rules = Checkout(root).snapshots(), Checkout(root).rules
    tables = {name: read_table(rules / name) for name in map(rules_name, bound)}
    impact = Impact(bound, tables)
    return bound, impact, Releases(bound, impact.entry_points)


@dataclass(frozen=True)
class _Input:
    """The facts of one of Triton's files, with the releases that they match."""

    source: Source
    releases: tuple[str, ...] = ()
    file: Path | None = None
    names_only: bool = False

    @property
    def header(self) -> str:
        return self.source.snapshot.header


class _Reader:
    """Reads each kind of input."""

    def __init__(
        self, bound: Mapping[str, Facts], releases: Releases, arguments: argparse.Namespace
    ) -> None:
        self._bound, self._releases = bound, releases
        self._defines, self._includes = arguments.defines, arguments.includes
        self._stated = (self._known(arguments.release),) if arguments.release else ()
        self._is_against = arguments.against is not None
        self.notes: list[str] = []
        self.headers: set[str] = set()
        for folder in self._includes:
            if not folder.is_dir():
                raise CodegenError(f"-I {folder}: not a folder")

    def baseline(self, path: Path | None) -> Iterator[tuple[str, _Input]]:
        inputs = self.read(path) if path else self._stored(self._bound.values())
        return ((each.header, each) for each in inputs)

    def read(self, path: Path) -> list[_Input]:
        inputs = self._read(path)
        self.headers.update(each.header for each in inputs)
        return inputs

    def _read(self, path: Path) -> list[_Input]:
        if not path.exists() and (release := history.release_named(str(path))):
            return self._stored(self._releases.known[self._known(release)].values(), (release,))
        if path.is_dir():
            return self._folder(path)
        if sources.is_library(path):
            return self._library(path)
        is_snapshot = path.suffix.lower() == ".json"
        if is_snapshot:
            source = self._stored([store.load(path)])[0].source
        else:
            source = sources.parse(path, self._defines, self._includes)
        if self._is_against:
            return [_Input(source, file=path)]
        if (name := source.snapshot.header) not in self._bound:
            expected = ", ".join(self._bound)
            raise CodegenError(f"{path}: {name} is not bound; expected one of {expected}")
        return [_Input(source, self._stated or self._releases.of_file(source.snapshot), path)]

    def _folder(self, folder: Path) -> list[_Input]:
        files = {each: sources.upstream_name(each) for each in sources.walk(folder)}
        inputs = [it for file in files if files[file] in self._bound for it in self._read(file)]
        found = {each.header for each in inputs}
        for file in files:
            # A full installation has a library of stubs too, only to link against.
            if sources.is_core_name(file.name) and file.parent.name != "stubs":
                if "tritonserver.h" in found:
                    self.notes.append(f"Not read, since its header was: {file}")
                else:
                    inputs += [each for each in self._library(file) if each.header not in found]
        if not inputs:
            names = ", ".join([*self._bound, sources.LIBRARY])
            raise CodegenError(f"{folder}: the folder has none of {names}")
        return inputs

    def _library(self, path: Path) -> list[_Input]:
        from .parse import library  # Only this input needs an ELF reader.

        contents = library.read(path)
        releases = self._stated or self._releases.of_library(contents)
        return [
            _Input(Source(each), releases, names_only=isinstance(each, Snapshot))
            for each in self._releases.facts_of(contents, releases)
        ]

    def _stored(self, files: Iterable[Facts], releases: tuple[str, ...] = ()) -> list[_Input]:
        macros = [each.partition("=")[0] for each in self._defines]
        configured = (defined(it, macros) if isinstance(it, Snapshot) else it for it in files)
        return [_Input(Source(each), releases) for each in configured]

    def _known(self, release: str) -> str:
        if release not in (known := tuple(self._releases.known)):
            raise CodegenError(
                f"{release} is not among the supported releases that this version knows"
                f" ({span(known) if known else 'none'}): give its headers or its library"
            )
        return release


def _explained(
    drift: Drift, old: _Input, given: _Input, impact: Impact, waivers: list[str]
) -> Drift:
    """Give each change its Python names and its place, and set the waived ones apart."""
    places = given.source.places
    enums = {it.name: enum.name for enum in old.source.snapshot.enums for it in enum.enumerators}

    def explain(change: Change) -> Change:
        name = f"{change.name}_MINOR" if change.kind == "version_changed" else change.name
        top = Place(given.file, 1) if given.file else None
        place = places.get(name) or places.get(enums.get(name, name.rpartition(".")[0])) or top
        return replace(impact.explain(drift.header, change), place=place)

    changes = [explain(each) for each in drift.changes]
    unavailable = [replace(explain(each), breaks=()) for each in drift.unavailable]
    return replace(
        drift,
        changes=tuple(each for each in changes if each.name not in waivers),
        unavailable=tuple(each for each in unavailable if each.name not in waivers),
        waived=tuple(each for each in changes + unavailable if each.name in waivers),
    )


def _with_uses(drifts: list[Drift], paths: list[Path], notes: list[str]) -> list[Drift]:
    def matters(change: Change) -> bool:
        return change.severity == "breaking" or change.kind == "deprecated"

    changes = [it for each in drifts for it in (*each.changes, *each.unavailable) if matters(it)]
    found = uses.search(_programs(paths), {name for each in changes for name in each.python})
    notes += found.limits()

    def with_uses(change: Change) -> Change:
        # `capi.Metric.observe` and `Metric.observe` find the same line.
        lines = {use.place: use for name in change.python for use in found.uses.get(name, ())}
        return replace(change, uses=tuple(lines.values())) if matters(change) else change

    return [
        replace(
            each,
            changes=tuple(map(with_uses, each.changes)),
            unavailable=tuple(map(with_uses, each.unavailable)),
            is_searched=True,
        )
        for each in drifts
    ]


def _programs(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise CodegenError(f"--uses {path}: no such file or folder")
        for file in sources.walk(path, passing_over=("site-packages", "node_modules")):
            if file == path or file.suffix.lower() in uses.SUFFIXES:
                yield file
