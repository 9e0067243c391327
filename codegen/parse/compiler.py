"""Run libclang on a header, with the same result on every machine."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clang.cindex import (  # type: ignore[import-untyped]
    Cursor,
    CursorKind,
    Diagnostic,
    Index,
    SourceLocation,
    SourceRange,
    TranslationUnit,
    TranslationUnitLoadError,
    conf,
)

from ..errors import CodegenError
from ..facts.source import Place

SHIMS = Path(__file__).resolve().parent / "shims"
_C_HEADERS = "assert ctype errno float inttypes limits math signal stdarg stdio stdlib string time"
# Each of these is answered by shims/standard.h.
STANDARD_HEADERS = (
    *(spelling for name in _C_HEADERS.split() for spelling in (f"{name}.h", f"c{name}")),
    *("cstdbool", "cstddef", "cstdint", "stdalign.h", "sys/types.h", "unistd.h", "wchar.h"),
)

# Some releases leave out `struct` keywords and are valid only as C++. A header that names a
# parameter `class` is valid only as C.
_LANGUAGES = (("-xc++", "-std=c++17"), ("-xc", "-std=c17"))
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT_OR_LITERAL = re.compile(rf"//(?:\\\r?\n|[^\n])*|/\*.*?\*/|({_LITERAL})", re.DOTALL)
_TOKEN = re.compile(rf"{_LITERAL}|\w+|[^\s\\]")
_ATTRIBUTE_KINDS = range(400, 500)  # CXCursorKind
_ATTRIBUTE = re.compile(r"^[\w:]*\s*(?:\([^()]*\))?")


class _RangeList(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(SourceRange)))


class Compiler:
    """Compiles one header. Clang takes only UTF-8 paths, so it sees links in `scratch`."""

    def __init__(self, path: Path, source: bytes, includes: Sequence[Path], scratch: Path) -> None:
        self.path = path
        self._source = source
        self._folders = {
            scratch / str(number): folder
            for number, folder in enumerate([SHIMS, path.parent, *includes])
        }
        for link, folder in self._folders.items():
            link.symlink_to(folder.absolute())
        self._shims, beside, *others = self._folders
        self._name = str(beside / path.name.encode(errors="replace").decode())
        # A fixed target and no system headers.
        self._arguments = ["--target=x86_64-unknown-linux-gnu", "-nostdinc", "-ferror-limit=0"]
        self._arguments += [f"-I{each}" for each in others]
        self._arguments += ["-isystem", str(self._shims), "-idirafter", str(beside)]
        self._contents = {path: source}
        self._files = {self._name: path}

    def compile(self, defines: Sequence[str]) -> Unit:
        """Any error raises `CodegenError` with the file and line."""
        failures = []
        for language in _LANGUAGES:
            unit = Unit(self, [*language, *(f"-D{each}" for each in defines)])
            if not (errors := unit.errors()):
                return unit
            failures.append(errors[0])
        # The language that got further is the one the header was written for.
        place, message = max(failures, key=lambda failure: failure[0].line)
        advice = "; name its folder with -I" if message.endswith("file not found") else ""
        raise CodegenError(f"{place}: {message}{advice}")

    def run(self, arguments: Sequence[str], appended: str) -> TranslationUnit:
        """Give clang the header, with more text at its end."""
        files = [(self._name, self._source + appended.encode())]
        files += [(str(self._shims / name), b"#include <standard.h>") for name in STANDARD_HEADERS]
        try:
            return Index.create().parse(
                self._name,
                [*arguments, *self._arguments],
                unsaved_files=files,
                options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
            )
        except TranslationUnitLoadError as error:
            raise CodegenError(f"{self.path}: clang could not read the file") from error

    def place(self, location: SourceLocation) -> Place:
        """A location, under the path that the user gave."""
        return Place(self.file(location.file.name if location.file else self._name), location.line)

    def file(self, name: str) -> Path:
        """The user's path for a file of clang's."""
        if name not in self._files:
            self._files[name] = Path(name)
            for link, folder in self._folders.items():
                if name.startswith(f"{link}{os.sep}"):
                    self._files[name] = folder / Path(name).relative_to(link)
        return self._files[name]

    def code(self, file: Path, start: int = 0, end: int | None = None) -> str:
        """A range of a file's bytes without comments, and with its line breaks."""
        if file not in self._contents:
            self._contents[file] = file.read_bytes()
        text = self._contents[file][start:end].decode("utf-8-sig", errors="replace")
        return _COMMENT_OR_LITERAL.sub(lambda it: it[1] or " " + "\n" * it[0].count("\n"), text)


class Unit:
    """The header as compiled in one language, with one set of macros."""

    def __init__(self, compiler: Compiler, arguments: Sequence[str], appended: str = "") -> None:
        self.compiler = compiler
        self._arguments = arguments
        self._unit = compiler.run(arguments, appended)

    def extended(self, text: str) -> Unit:
        """The same with more declarations, which need not compile."""
        return Unit(self.compiler, self._arguments, f"\n\n{text}\n")

    @functools.cached_property
    def cursors(self) -> list[Cursor]:
        """The top-level declarations and macros of every file."""
        return [cursor for cursor in _top_level(self._unit.cursor) if cursor.location.file]

    def place(self, cursor: Cursor) -> Place:
        """Where a declaration stands."""
        return self.compiler.place(cursor.location)

    def tokens(self, cursor: Cursor) -> list[str]:
        """A declaration as it is written."""
        start, end = cursor.extent.start.offset, cursor.extent.end.offset
        return tokens(self.compiler.code(self.place(cursor).file, start, end))

    def files(self) -> list[Path]:
        """The header, and the files that it includes apart from the shims."""
        included = (self.compiler.file(each.include.name) for each in self._unit.get_includes())
        return [self.compiler.path, *(it for it in included if not it.is_relative_to(SHIMS))]

    def errors(self) -> list[tuple[Place, str]]:
        """Each error's place and message. One in a shim is blamed on its `#include`."""
        found = []
        for error in self._unit.diagnostics:
            if error.severity >= Diagnostic.Error:
                place = self.compiler.place(error.location)
                for each in self._unit.get_includes() if place.file.is_relative_to(SHIMS) else ():
                    if self.compiler.file(each.include.name) == place.file:
                        place = self.compiler.place(each.location)
                found.append((place, error.spelling))
        return found

    def ignored_attributes(self) -> list[str]:
        """The tokens of those that clang dropped. Another compiler may know them."""
        found = []
        for warning in self._unit.diagnostics:
            if warning.option in ("-Wunknown-attributes", "-Wignored-attributes"):
                code = self.compiler.code(
                    self.compiler.place(warning.location).file, warning.location.offset
                )
                found += tokens(_ATTRIBUTE.findall(code)[0])
        return found

    def skipped_lines(self) -> set[Place]:
        """The lines that the preprocessor passed over."""
        pointer = ctypes.POINTER(_RangeList)
        listed = c_function("getAllSkippedRanges", pointer, TranslationUnit)(self._unit)
        lines: set[Place] = set()
        for extent in listed.contents.ranges[: listed.contents.count]:
            start = self.compiler.place(extent.start)
            lines.update(Place(start.file, line) for line in range(start.line, extent.end.line + 1))
        c_function("disposeSourceRangeList", None, pointer)(listed)
        return lines


def tokens(code: str) -> list[str]:
    """Split code that has no comments, finely enough that layout plays no part."""
    return _TOKEN.findall(code)


@functools.cache
def c_function(name: str, returns: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of libclang that its Python binding leaves out."""
    function = conf.lib[f"clang_{name}"]
    function.restype, function.argtypes = returns, parameters
    return function  # type: ignore[no-any-return]


def children(parent: Cursor) -> Iterator[Cursor]:
    """Its parts, less attributes. Asking for the kind of some raises in libclang's binding."""
    return (each for each in parent.get_children() if _kind_number(each) not in _ATTRIBUTE_KINDS)


def walk(cursor: Cursor) -> Iterator[Cursor]:
    """A declaration and all its parts."""
    yield cursor
    for each in children(cursor):
        yield from walk(each)


def _kind_number(cursor: Cursor) -> int:
    number: int = c_function("getCursorKind", ctypes.c_int, Cursor)(cursor)
    return number


def _top_level(parent: Cursor) -> Iterator[Cursor]:
    for cursor in children(parent):
        if cursor.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
            yield from _top_level(cursor)
        else:
            yield cursor
