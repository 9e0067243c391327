"""Parse a Triton C header into a snapshot, conditional blocks included."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import CodegenError
from ..facts.snapshot import Opaque, Snapshot, Unread, digest
from ..facts.source import Place, Source
from ..facts.variant import Variant, declarations
from .compiler import SHIMS, STANDARD_HEADERS, Compiler, Unit, tokens
from .declarations import VERSION_MACRO, collect, is_decoration, unrelated

_OPENING = ("if", "ifdef", "ifndef")
_BRANCHES = ("elif", "elifdef", "elifndef", "else")
_Line = tuple[Place, list[str]]


def parse(path: str | Path, defines: Sequence[str] = (), includes: Sequence[Path] = ()) -> Source:
    """Parse a header. Any clang error raises `CodegenError` with the file and line."""
    path = Path(path)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    if not source.strip():
        raise CodegenError(f"{path}: the file is empty")
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise CodegenError(f"{path}: the file is UTF-16; save it as UTF-8")
    if b"_API_VERSION_MAJOR" not in source:
        raise unrelated(path)
    with tempfile.TemporaryDirectory() as scratch:
        return _read(Compiler(path, source, includes, Path(scratch)), defines)


def _read(compiler: Compiler, defines: Sequence[str]) -> Source:
    """Compile as asked, then with each macro that the header tests, then with all of them."""
    unit = compiler.compile(defines)
    snapshot, places = _collect(unit)
    lines = list(_own_lines(unit, snapshot.prefix))
    given = {each.partition("=")[0] for each in defines}
    macros = sorted(_switches(lines) - given)
    choices = [(each,) for each in macros] + [tuple(macros)] * (len(macros) > 1)
    unread, conditionals = unit.skipped_lines(), []
    for labels in choices:
        # If this does not compile, its blocks stay among the unread.
        with contextlib.suppress(CodegenError):
            other = compiler.compile([*defines, *labels])
            facts, more_places = _collect(other)
            unread &= other.skipped_lines()
            places = more_places | places
            variant = Variant.between(snapshot, facts, labels)
            if variant.absent or declarations(variant.changed):
                conditionals.append(variant)
    blocks: dict[str, list[str]] = {}
    for name, (place, words) in _unread_code(lines, unread):
        places.setdefault(name, place)
        blocks.setdefault(name, []).extend(words)
    reason = "a block that was not entered; -D and -I can open it"
    opaque = (*snapshot.opaque, *(Opaque(name, reason, digest(blocks[name])) for name in blocks))
    return Source(replace(snapshot, opaque=opaque, conditionals=tuple(conditionals)), places)


def _collect(unit: Unit) -> tuple[Snapshot, dict[str, Place]]:
    """The declarations, and what stands outside them: pragmas, and macros that are only flags."""
    snapshot, places = collect(unit)
    lines, skipped = list(_own_lines(unit, snapshot.prefix)), unit.skipped_lines()
    used = {word for _, words in lines for word in words[3 * (_directive(words) == "define") :]}
    flags, rest = {}, unit.ignored_attributes()
    for place, words in (each for each in lines if each[0] not in skipped):
        if _directive(words) == "define" and len(words) == 3 and words[2] not in used:
            flags[words[2]] = place
        elif _directive(words) == "pragma" and not {"once", "diagnostic"} & {*words}:
            rest += words[1:]
    own = [name for name in flags if name.startswith(f"{snapshot.prefix}_")]
    opaque = (*snapshot.opaque, *(Opaque(name, "a macro with no value", "") for name in own))
    unread = (*snapshot.unread, *([Unread.of(snapshot.header, rest)] if rest else []))
    return replace(snapshot, opaque=opaque, unread=unread), flags | places


def _own_lines(unit: Unit, prefix: str) -> Iterator[_Line]:
    """The tokens of each line, in the files that have a part of this API."""
    for file in dict.fromkeys(unit.files()):
        code = unit.compiler.code(file)
        if file == unit.compiler.path or (f"{prefix}_" in code and not VERSION_MACRO.search(code)):
            number = 1
            for line in re.split(r"(?<!\\)(?<!\\\r)\n", code):
                if words := tokens(line):
                    yield Place(file, number), words
                number += line.count("\n") + 1


def _directive(words: list[str]) -> str | None:
    return "".join(words[1:2]) if words[0] == "#" else None


def _switches(lines: Sequence[_Line]) -> set[str]:
    """The macros that conditions test and that are the user's to define."""
    tested: set[str] = set()
    defined = {"defined", "true", "false"}
    for _, words in lines:
        if _directive(words) in _OPENING + _BRANCHES:
            tested.update(word for word in words[2:] if re.fullmatch(r"[A-Za-z]\w*", word))
        elif _directive(words) == "define":
            defined.update(words[2:3])
    return tested - defined


def _unread_code(lines: Iterable[_Line], unread: set[Place]) -> Iterator[tuple[str, _Line]]:
    """Each unread line that could matter, with the conditions that it stands under."""
    conditions: list[str] = []
    for place, words in lines:
        directive = _directive(words)
        if directive in _OPENING + _BRANCHES:
            condition = f"#{directive} {''.join(words[2:])}".strip()
            opening = f"{conditions.pop()} " if directive in _BRANCHES and conditions else ""
            conditions.append(opening + condition)
        elif directive == "endif":
            del conditions[-1:]
        elif place in unread and "#if 0" not in conditions and not _is_plumbing(words):
            yield " ".join(conditions), (place, words)


def _is_plumbing(words: list[str]) -> bool:
    directive = _directive(words)
    if directive == "define":
        return is_decoration(words[3:])
    if directive == "include":
        name = "".join(words[3:-1])
        return name in STANDARD_HEADERS or (SHIMS / name).is_file()
    if directive is not None:
        return "pack" not in words
    return {*words} <= {"extern", '"C"', "{", "}"}
