"""What one header cannot tell: the release that added a function, and former parameter names."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..errors import CodegenError
from ..facts.snapshot import Function, Header, Snapshot
from .compare import match_parameters

RELEASE = re.compile(r"r[0-9]{2}\.[0-9]{2}")
FIRST_RELEASE = "r21.02"
_HEADER_DIRECTORY = "include/triton/core"


def carry_over(previous: Snapshot, parsed: Snapshot, release: str | None) -> Snapshot:
    """Copy `since` and former names into a fresh snapshot; new functions date from `release`."""
    known = {each.name: each for each in (*previous.callbacks, *previous.functions)}

    def inherit(function: Function) -> Function:
        old = known.get(function.name)
        if old is None:
            return replace(function, since=release)
        parameters = list(function.parameters)
        for index, old_index in match_parameters(old, function).items():
            before, after = old.parameters[old_index], parameters[index]
            names = (*before.former_names, before.name, after.name)
            # Cutting at the first use of the name forgets a renaming that was undone.
            parameters[index] = replace(after, former_names=names[: names.index(after.name)])
        return replace(function, parameters=tuple(parameters), since=old.since or release)

    return _map_functions(parsed, inherit)


def date_functions(snapshot: Snapshot, releases: Mapping[str, Snapshot]) -> Snapshot:
    """Set each `since` to the first of `releases` that declares the function."""
    first: dict[str, str] = {}
    for release in sorted(releases):
        for function in (*releases[release].callbacks, *releases[release].functions):
            first.setdefault(function.name, release)
    return _map_functions(
        snapshot, lambda each: replace(each, since=first.get(each.name, each.since))
    )


def read_releases(
    clone: Path, header: str, parse: Callable[[Path], Header]
) -> Iterator[tuple[str, Snapshot]]:
    """Parse `header` on every release branch of a clone of Triton's core, oldest first."""
    parsed: dict[bytes, Snapshot] = {}
    for release, ref in _release_branches(clone):
        tree = _git(clone, "rev-parse", f"{ref}:{_HEADER_DIRECTORY}")
        if tree not in parsed:
            with tempfile.TemporaryDirectory() as directory:
                for name in {header, "tritonserver.h"}:  # the others include tritonserver.h
                    source = _git(clone, "cat-file", "blob", f"{ref}:{_HEADER_DIRECTORY}/{name}")
                    Path(directory, name).write_bytes(source)
                try:
                    parsed[tree] = parse(Path(directory, header)).snapshot
                except CodegenError as error:
                    raise CodegenError(str(error).replace(directory, release)) from error
        yield release, parsed[tree]


def _map_functions(snapshot: Snapshot, change: Callable[[Function], Function]) -> Snapshot:
    return replace(
        snapshot,
        callbacks=tuple(map(change, snapshot.callbacks)),
        functions=tuple(map(change, snapshot.functions)),
    )


def _release_branches(clone: Path) -> list[tuple[str, str]]:
    refs = _git(clone, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    pattern = rf"^refs/(?:heads|remotes/[^/\n]+)/({RELEASE.pattern})$"
    branches = {
        match[1]: match[0]
        for match in re.finditer(pattern, refs.decode(errors="replace"), re.MULTILINE)
        if match[1] >= FIRST_RELEASE
    }
    if FIRST_RELEASE not in branches:
        raise CodegenError(
            f"{clone}: no branch {FIRST_RELEASE}; give a clone of triton-inference-server/core"
            " that has all its release branches"
        )
    return sorted(branches.items())


def _git(clone: Path, *arguments: str) -> bytes:
    result = subprocess.run(["git", "-C", clone, *arguments], capture_output=True, check=False)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").partition("\n")[0]
        raise CodegenError(f"{clone}: git {arguments[0]} failed: {reason}")
    return result.stdout
