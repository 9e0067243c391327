"""What one file cannot tell: the release that added a declaration, and former parameter names."""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from ..errors import CodegenError
from ..facts.schema import Field, Method, Schema
from ..facts.snapshot import Function, Snapshot
from ..facts.source import Facts, Source
from .compare import match_parameters
from .releases import record, recorded

RELEASE = re.compile(r"r[0-9]{2}\.[0-9]{2}")
FIRST_RELEASE = "r21.02"
_DIRECTORIES = {".h": "include/triton/core", ".proto": "protobuf"}

_Dated = TypeVar("_Dated", Function, Field, Method)


def release_named(text: str) -> str | None:
    """`r24.10` for that or `24.10`, and None for what is no release's name."""
    release = "r" + text.lower().removeprefix("r")
    return release if RELEASE.fullmatch(release) else None


def release_argument(text: str) -> str:
    """The same, as the type of a command-line argument."""
    if not (release := release_named(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as r26.06")
    return release


def dates(facts: Facts) -> dict[str, str | None]:
    """The release that added each function, callback, field and method."""
    if isinstance(facts, Snapshot):
        return {each.name: each.since for each in (*facts.callbacks, *facts.functions)}
    fields = {f"{m.name}.{each.name}": each.since for m in facts.messages for each in m.fields}
    methods = {f"{s.name}.{each.name}": each.since for s in facts.services for each in s.methods}
    return fields | methods


def carry_over(previous: Facts, parsed: Facts, release: str | None) -> Facts:
    """Copy the history into fresh facts, which are those of `release`."""
    releases = recorded(previous)
    if release and release >= max(releases, default=""):
        releases[release] = parsed
    parsed = record(parsed, releases)
    if isinstance(previous, Snapshot) and isinstance(parsed, Snapshot):
        known = {each.name: each for each in (*previous.callbacks, *previous.functions)}
        parsed = replace(
            parsed,
            callbacks=tuple(_renamed(known.get(f.name, f), f) for f in parsed.callbacks),
            functions=tuple(_renamed(known.get(f.name, f), f) for f in parsed.functions),
        )
    before = dates(previous)
    return _with_dates(parsed, {name: before.get(name) or release for name in dates(parsed)})


def date(facts: Facts, releases: Mapping[str, Facts]) -> Facts:
    """Set each `since` to the first of `releases` that has the declaration, and record those."""
    first = dates(facts)
    for release in sorted(releases, reverse=True):
        first |= dict.fromkeys(dates(releases[release]), release)
    return record(_with_dates(facts, first), recorded(facts) | dict(releases))


def is_older(parsed: Facts, stored: Facts, release: str | None) -> bool:
    """Whether a file comes from a release before the one that the snapshot was taken from."""
    if parsed.api_version and stored.api_version and parsed.api_version != stored.api_version:
        return parsed.api_version < stored.api_version
    # Versions are often not raised, and a .proto file has none: it lacks just the latest additions.
    known, present, lacks = dates(stored), dates(parsed), lacking(parsed, stored)
    if not lacks or present.keys() - known.keys() or (release and release >= max(lacks)):
        return False
    return min(lacks) > max((known[name] or "" for name in present), default="")


def lacking(parsed: Facts, stored: Facts) -> list[str]:
    """The release of each declaration that only `stored` has, or "" where that is not known."""
    present = dates(parsed)
    return [since or "" for name, since in dates(stored).items() if name not in present]


def read_releases(
    clone: Path, name: str, parse: Callable[[Path], Source]
) -> Iterator[tuple[str, Facts]]:
    """Parse a file on each release branch of a clone that has it, oldest first."""
    suffix = PurePosixPath(name).suffix
    parsed: dict[bytes, Facts] = {}
    for release, ref in _release_branches(clone):
        listing = _git(clone, "ls-tree", ref, f"{_DIRECTORIES[suffix]}/")
        blobs = {
            PurePosixPath(path).name: blob
            for blob, path in re.findall(r"blob (\w+)\t(.+)", listing.decode(errors="replace"))
            if path.endswith(suffix)
        }
        if name not in blobs:
            continue
        if listing not in parsed:
            with tempfile.TemporaryDirectory() as directory:
                for each, blob in blobs.items():  # the files include one another
                    Path(directory, each).write_bytes(_git(clone, "cat-file", "blob", blob))
                try:
                    parsed[listing] = parse(Path(directory, name)).snapshot
                except CodegenError as error:
                    raise CodegenError(str(error).replace(directory, release)) from error
        yield release, parsed[listing]


def _renamed(old: Function, function: Function) -> Function:
    parameters = list(function.parameters)
    for index, old_index in match_parameters(old, function).items():
        before, after = old.parameters[old_index], parameters[index]
        names = (*before.former_names, before.name, after.name)
        # Cutting at the first use of the name forgets a renaming that was undone.
        parameters[index] = replace(after, former_names=names[: names.index(after.name)])
    return replace(function, parameters=tuple(parameters))


def _with_dates(facts: Facts, since: Mapping[str, str | None]) -> Facts:
    def dated(items: tuple[_Dated, ...], scope: str = "") -> tuple[_Dated, ...]:
        return tuple(replace(each, since=since[scope + each.name]) for each in items)

    if isinstance(facts, Schema):
        messages = (replace(m, fields=dated(m.fields, f"{m.name}.")) for m in facts.messages)
        services = (replace(s, methods=dated(s.methods, f"{s.name}.")) for s in facts.services)
        return replace(facts, messages=tuple(messages), services=tuple(services))
    return replace(facts, callbacks=dated(facts.callbacks), functions=dated(facts.functions))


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
            " or /common that has all its release branches"
        )
    return sorted(branches.items())


def _git(clone: Path, *arguments: str) -> bytes:
    result = subprocess.run(["git", "-C", clone, *arguments], capture_output=True, check=False)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").partition("\n")[0]
        raise CodegenError(f"{clone}: git {arguments[0]} failed: {reason}")
    return result.stdout
