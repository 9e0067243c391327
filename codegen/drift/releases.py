"""The supported releases as a snapshot records them, and which of them an input is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..facts.schema import Schema
from ..facts.snapshot import OLDEST_RELEASE, Function, Snapshot
from ..facts.source import Facts, Library, Source
from ..facts.variant import Variant
from .change import Change, Drift
from .compare import compare

_Facts = TypeVar("_Facts", bound=Facts)
# One release of several files, by their names.
_Files = Mapping[str, Facts]

# Values that an older core has and that src/native translates, as (name, ours, theirs).
_TRANSLATED = {("TRITONSERVER_PARAMETER_BYTES", 4, 3)}
# The core exports these, and no header declares them.
UNDECLARED_EXPORTS = {"TRITONCACHE_CacheEntryNew", "TRITONCACHE_CacheEntryDelete"}


def without_history(facts: _Facts) -> _Facts:
    """Only what the file itself says."""

    def undated(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(replace(each, since=None) for each in items)

    def forget(functions: tuple[Function, ...]) -> tuple[Function, ...]:
        return tuple(
            replace(it, parameters=tuple(replace(each, former_names=()) for each in it.parameters))
            for it in undated(functions)
        )

    lists: dict[str, Any] = {"releases": ()}
    if isinstance(facts, Snapshot):
        lists |= {"callbacks": forget(facts.callbacks), "functions": forget(facts.functions)}
    elif isinstance(facts, Schema):
        lists["messages"] = tuple(replace(it, fields=undated(it.fields)) for it in facts.messages)
        lists["services"] = tuple(replace(it, methods=undated(it.methods)) for it in facts.services)
    return replace(facts, **lists)


def recorded(facts: Facts) -> dict[str, Facts]:
    """The file in each release, newest first. Releases that do not differ share one object."""
    found: dict[str, Facts] = {}
    current = without_history(facts)
    variants: Sequence[Variant[Any]] = facts.releases
    for variant in variants:
        current = variant.applied_to(current)
        found |= dict.fromkeys(variant.labels, current)
    return found


def record(facts: Facts, releases: Mapping[str, Facts]) -> Facts:
    """Store the supported ones of `releases`, each as its difference from the next newer one."""
    variants: list[Variant[Any]] = []
    newer = without_history(facts)
    for release in sorted((each for each in releases if each >= OLDEST_RELEASE), reverse=True):
        older = without_history(releases[release])
        variant = Variant.between(newer, older, (release,))
        if variants and variant == Variant.between(newer, newer, (release,)):
            variants[-1] = replace(variants[-1], labels=(*variants[-1].labels, release))
        else:
            variants.append(variant)
        newer = older
    changes: dict[str, Any] = {"releases": tuple(variants)}
    return replace(facts, **changes)


def _is_addition(change: Change) -> bool:
    is_unsupported = (change.kind, change.severity) == ("unsupported", "additive")
    return is_unsupported or change.kind.endswith("_added")


class Releases:
    """The binding's snapshots, with every release that they record."""

    def __init__(self, bound: _Files, entry_points: Collection[str]) -> None:
        self._bound = bound
        self._entry_points = entry_points
        self._differences: dict[int, tuple[Change, ...]] = {}
        self.known: dict[str, dict[str, Facts]] = {}
        for name, facts in bound.items():
            for release, older in recorded(facts).items():
                self.known.setdefault(release, {})[name] = older

    def of_file(self, facts: Facts) -> tuple[str, ...]:
        """The releases that a file matches best, or none if it is not from any."""
        return self._identify(lambda _: [facts], facts.header)

    def of_library(self, library: Library) -> tuple[str, ...]:
        """The same for a library, whose parts all come from one release."""
        return self._identify(lambda files: self._seen_in(library, files), "tritonserver.h")

    def facts_of(self, library: Library, releases: Sequence[str]) -> list[Facts]:
        """What a library has. All that it does not show is taken from the newest of `releases`."""
        return self._seen_in(library, self.known[max(releases)] if releases else self._bound)

    def allow_for(self, drift: Drift, releases: tuple[str, ...]) -> Drift:
        """Set apart what the file lacks only because it is from `releases`."""
        if not releases or drift.header not in self.known[max(releases)]:
            return drift
        expected = self._expected(self.known[max(releases)][drift.header])
        changes, unavailable = [], []
        for change in drift.changes:
            if change.kind == "version_changed" and self._is_supported_older(drift):
                continue
            if change in expected and change.kind.endswith("_removed"):
                unavailable.append(replace(change, description=self._arrival(drift.header, change)))
            elif change in expected and (change.name, change.old, change.new) in _TRANSLATED:
                description = f"{change.description}, which tritonbind translates"
                changes.append(replace(change, severity="additive", description=description))
            elif change in expected and change.kind == "unread":  # The upgrade has judged it.
                changes.append(replace(change, severity="additive"))
            else:
                changes.append(change)
        return replace(
            drift,
            changes=tuple(sorted(changes, key=lambda each: each.severity != "breaking")),
            unavailable=tuple(unavailable),
            releases=releases if expected else (),
        )

    def _identify(self, observe: Callable[[_Files], list[Facts]], header: str) -> tuple[str, ...]:
        """A file is at least as new as its version, and as the newest thing that it has."""
        having = sorted(name for name, files in self.known.items() if header in files)
        scores = {}
        for _, group in itertools.groupby(having, lambda it: [*map(id, self.known[it].values())]):
            releases = tuple(group)
            files = self.known[releases[0]]
            drifts = [
                compare(Source(files[each.header]), Source(each))
                for each in observe(files)
                if each.header in files
            ]
            changes = [change for drift in drifts for change in drift.changes]
            versions = sum(change.kind == "version_changed" for change in changes)
            additions = sum(map(_is_addition, changes))
            scores[releases] = versions, additions, len(changes)
        if not scores:
            return ()
        best = min(scores.values())
        matches = tuple(name for group, score in scores.items() if score == best for name in group)
        drifts = [
            compare(Source(self._bound[each.header]), Source(each))
            for each in observe(self.known[max(matches)])
        ]
        # One that has what the binding lacks is newer, unless its version says otherwise.
        is_newer = any(_is_addition(it) for each in drifts for it in each.changes)
        is_older = any(map(self._is_supported_older, drifts))
        is_foreign = best[0] or (is_newer and best[1])
        return () if is_foreign and not is_older else matches

    def _is_supported_older(self, drift: Drift) -> bool:
        oldest = next(
            files[drift.header].api_version
            for _, files in [*sorted(self.known.items()), ("", self._bound)]
            if drift.header in files
        )
        ours, theirs = drift.old_version, drift.new_version
        return bool(oldest and ours and theirs and oldest <= theirs < ours)

    def _expected(self, known: Facts) -> tuple[Change, ...]:
        """How a recorded file differs from the binding."""
        if id(known) not in self._differences:
            drift = compare(Source(self._bound[known.header]), Source(known))
            self._differences[id(known)] = drift.changes
        return self._differences[id(known)]

    def _arrival(self, header: str, change: Change) -> str:
        noun = change.kind.removesuffix("_removed")
        for release, files in sorted(self.known.items()):
            if header in files and change not in self._expected(files[header]):
                return f"{noun} added in {release}"
        return f"{noun} added later"

    def _seen_in(self, library: Library, files: _Files) -> list[Facts]:
        found: list[Facts] = []
        for name, facts in files.items():
            bound = self._bound[name]
            if isinstance(facts, Snapshot) and isinstance(bound, Snapshot):
                declared = {each.name: each for each in (*bound.functions, *facts.functions)}
                names = {it for it in library.exports if it.startswith(f"{facts.prefix}_")}
                # Backends define these, and the core has no C name for the others.
                names |= {
                    each.name
                    for each in facts.functions
                    if each.name in self._entry_points or each.cpp_linkage
                }
                names -= UNDECLARED_EXPORTS | {each.name for each in facts.opaque}
                functions = (declared.get(it, Function(it, "", ())) for it in sorted(names))
                found.append(replace(facts, functions=tuple(functions)))
        return found + [each for each in library.schemas if each.header in files]
