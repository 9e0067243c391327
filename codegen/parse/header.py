"""Parse a Triton C header into a snapshot. This is the only module that imports libclang."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import (  # type: ignore[import-untyped]
    Cursor,
    CursorKind,
    Diagnostic,
    Index,
    LinkageKind,
    TokenKind,
    TranslationUnit,
    TranslationUnitLoadError,
    Type,
    TypeKind,
)

from ..errors import CodegenError
from ..facts.snapshot import Enum, Enumerator, Function, Parameter, Snapshot
from ..facts.source import Source, Unsupported

_SHIMS = Path(__file__).resolve().parent / "shims"

# Some releases leave out `struct` keywords and are valid only as C++. A header that names a
# parameter `class` is valid only as C.
_LANGUAGES = (("-xc++", "-std=c++17"), ("-xc", "-std=c17"))

_VERSION_MACRO = re.compile(r"(TRITON[A-Z]+)_API_VERSION_(MAJOR|MINOR)")

_NUMBERS = {
    TypeKind.BOOL: "bool",
    TypeKind.CHAR_S: "char",
    TypeKind.SCHAR: "signed char",
    TypeKind.UCHAR: "unsigned char",
    TypeKind.SHORT: "short",
    TypeKind.USHORT: "unsigned short",
    TypeKind.INT: "int",
    TypeKind.UINT: "unsigned int",
    TypeKind.LONG: "long",
    TypeKind.ULONG: "unsigned long",
    TypeKind.LONGLONG: "long long",
    TypeKind.ULONGLONG: "unsigned long long",
    TypeKind.FLOAT: "float",
    TypeKind.DOUBLE: "double",
}
# Keywords that C lacks, then macros of the compiler and the standard library.
_RESERVED_IN_CPP = frozenset(
    """alignas alignof and and_eq asm bitand bitor catch char16_t char32_t class compl const_cast
    constexpr decltype delete dynamic_cast explicit export friend mutable namespace new noexcept
    not not_eq nullptr operator or or_eq private protected public reinterpret_cast static_assert
    static_cast template this thread_local throw try typeid typename typeof using virtual wchar_t
    xor xor_eq errno linux unix""".split()  # noqa: SIM905
)
_FUNCTION_TYPES = (TypeKind.FUNCTIONPROTO, TypeKind.FUNCTIONNOPROTO)


class _InexpressibleError(Exception):
    """A declaration has a shape that a snapshot cannot hold; the message says which."""


def parse(path: str | Path) -> Source:
    """Parse a header. Any clang error raises `CodegenError` with the file and line."""
    path = Path(path)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise CodegenError(f"{path}: {error.strerror}") from error
    if not source.strip():
        raise CodegenError(f"{path}: the file is empty")
    if b"_API_VERSION_MAJOR" not in source:
        raise _unrelated(path)

    unit = _compile(path, source)
    cursors = [cursor for cursor in _top_level(unit.cursor) if cursor.location.file]
    local = [cursor for cursor in cursors if cursor.location.file.name == unit.spelling]
    prefix, api_version = _identify(path, local)
    collector = _Collector(prefix)
    for cursor in cursors:
        # Declarations that moved to an included file still belong to this API.
        if cursor.location.file.name == unit.spelling or cursor.spelling.startswith(prefix + "_"):
            collector.add(cursor)
    return collector.finish(api_version)


def _unrelated(path: Path) -> CodegenError:
    return CodegenError(
        f"{path}: not a Triton API header: it defines no version such as"
        " TRITONSERVER_API_VERSION_MAJOR and TRITONSERVER_API_VERSION_MINOR"
    )


def _compile(path: Path, source: bytes) -> TranslationUnit:
    # A fixed target and no system headers make the result the same on every machine.
    arguments = ["--target=x86_64-unknown-linux-gnu", "-nostdinc", "-isystem", str(_SHIMS)]
    arguments += ["-idirafter", str(path.absolute().parent)]
    name = str(path.absolute())
    failures = []
    for language in _LANGUAGES:
        try:
            unit = Index.create().parse(
                name,
                [*language, *arguments],
                unsaved_files=[(name, source)],
                options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
            )
        except TranslationUnitLoadError as error:
            raise CodegenError(f"{path}: clang could not read the file") from error
        errors = [each for each in unit.diagnostics if each.severity >= Diagnostic.Error]
        if not errors:
            return unit
        failures.append(_locate(errors[0], unit))
    # The language that got further is the one the header was written for.
    line, file, message = max(failures, key=lambda failure: failure[0])
    raise CodegenError(f"{path if file == name else file}:{line}: {message}")


def _locate(error: Diagnostic, unit: TranslationUnit) -> tuple[int, str, str]:
    """Give an error's line, file and message, blaming the `#include` for an error in a shim."""
    location = error.location
    if location.file and Path(location.file.name).is_relative_to(_SHIMS):
        shim = location.file.name
        location = next(each.location for each in unit.get_includes() if each.include.name == shim)
    file = location.file.name if location.file else unit.spelling
    return location.line, file, error.spelling


def _top_level(parent: Cursor) -> Iterator[Cursor]:
    for cursor in parent.get_children():
        if cursor.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
            yield from _top_level(cursor)
        else:
            yield cursor


def _macro_body(macro: Cursor) -> str:
    tokens = [token.spelling for token in macro.get_tokens() if token.kind != TokenKind.COMMENT]
    return "".join(tokens[1:])


def _identify(path: Path, cursors: list[Cursor]) -> tuple[str, tuple[int, int]]:
    """Find the API's prefix and version. The file's name plays no part: users rename files."""
    versions: dict[str, dict[str, int]] = {}
    for cursor in cursors:
        name = _VERSION_MACRO.fullmatch(cursor.spelling)
        if name and cursor.kind == CursorKind.MACRO_DEFINITION:
            number = re.fullmatch(r"\(?(\d+)[uU]?\)?", _macro_body(cursor))
            if not number:
                raise CodegenError(f"{path}:{cursor.location.line}: {name[0]} is not a number")
            versions.setdefault(name[1], {})[name[2]] = int(number[1])
    for prefix, version in versions.items():
        if len(version) == 2:
            return prefix, (version["MAJOR"], version["MINOR"])
    raise _unrelated(path)


class _Collector:
    """Sorts top-level declarations into a snapshot, and lists those that do not fit."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._handles: dict[str, None] = {}
        self._enums: dict[str, Enum] = {}
        self._callbacks: dict[str, Function] = {}
        self._functions: dict[str, Function] = {}
        self._unsupported: dict[str, Unsupported] = {}
        self._enums_without_typedef: dict[int, Cursor] = {}

    def add(self, cursor: Cursor) -> None:
        try:
            self._classify(cursor)
        except _InexpressibleError as error:
            self._refuse(cursor, cursor.spelling or "(unnamed)", str(error))

    def finish(self, api_version: tuple[int, int]) -> Source:
        for enum in self._enums_without_typedef.values():
            if re.fullmatch(r"\w+", enum.spelling):
                self._refuse(enum, enum.spelling, "an enum without a typedef")
            else:
                for enumerator in _enumerators(enum):
                    self._refuse(enum, enumerator.name, "a member of an anonymous enum")
        refused = self._unsupported
        snapshot = Snapshot(
            header=f"{self._prefix.lower()}.h",
            prefix=self._prefix,
            api_version=api_version,
            handles=tuple(name for name in self._handles if name not in refused),
            enums=tuple(self._enums.values()),
            callbacks=tuple(self._callbacks.values()),
            functions=tuple(each for each in self._functions.values() if each.name not in refused),
        )
        return Source(snapshot, tuple(refused.values()))

    def _refuse(self, cursor: Cursor, name: str, reason: str) -> None:
        place = f"{os.path.basename(cursor.location.file.name)}:{cursor.location.line}"
        self._unsupported.setdefault(name, Unsupported(name, reason, place))

    def _classify(self, cursor: Cursor) -> None:
        kind = cursor.kind
        if kind == CursorKind.FUNCTION_DECL:
            self._add_function(cursor)
        elif kind == CursorKind.TYPEDEF_DECL:
            self._add_typedef(cursor)
        elif kind == CursorKind.STRUCT_DECL:
            self._add_handle(cursor)
        elif kind == CursorKind.ENUM_DECL:
            self._enums_without_typedef[cursor.canonical.hash] = cursor
        elif kind == CursorKind.MACRO_DEFINITION:
            # Include guards and export attributes are not API; constants are.
            body = _macro_body(cursor)
            is_decoration = not body or "__attribute__" in body or body.startswith(("[[", "extern"))
            if not is_decoration and not _VERSION_MACRO.fullmatch(cursor.spelling):
                raise _InexpressibleError("a macro")
        elif kind == CursorKind.VAR_DECL:
            raise _InexpressibleError("a global variable")
        elif kind == CursorKind.UNION_DECL:
            raise _InexpressibleError("a union")
        elif not kind.is_preprocessing() and kind != CursorKind.STATIC_ASSERT:
            raise _InexpressibleError("a C++ declaration")

    def _name(self, cursor: Cursor) -> str:
        name: str = cursor.spelling
        if not re.fullmatch(rf"{self._prefix}_\w+", name, re.ASCII):
            raise _InexpressibleError(f"not an ASCII name that starts with {self._prefix}_")
        return name

    def _add_handle(self, cursor: Cursor) -> None:
        if cursor.get_definition() is not None:
            raise _InexpressibleError("a struct with fields")
        self._handles[self._name(cursor)] = None

    def _add_function(self, cursor: Cursor) -> None:
        if cursor.is_definition() or cursor.linkage != LinkageKind.EXTERNAL:
            raise _InexpressibleError("a function that the library does not export")
        function = _function(self._name(cursor), cursor.type, list(cursor.get_arguments()))
        if self._functions.setdefault(function.name, function).types != function.types:
            raise _InexpressibleError("an overloaded function")

    def _add_typedef(self, cursor: Cursor) -> None:
        target = _without_keyword(cursor.underlying_typedef_type)
        declaration = target.get_declaration()
        if target.kind == TypeKind.ENUM:
            self._enums_without_typedef.pop(declaration.canonical.hash, None)
            name = self._name(cursor)
            if declaration.is_scoped_enum() or target.get_size() != 4:
                raise _InexpressibleError("an enum that is scoped or not the size of an int")
            if not _enumerators(declaration):
                raise _InexpressibleError("an enum without enumerators")
            self._enums[name] = Enum(name, _enumerators(declaration))
        elif target.kind == TypeKind.RECORD and declaration.spelling == cursor.spelling:
            self._classify(declaration)
        elif target.kind == TypeKind.POINTER and target.get_pointee().kind in _FUNCTION_TYPES:
            name = self._name(cursor)
            parameters = [
                each for each in cursor.get_children() if each.kind == CursorKind.PARM_DECL
            ]
            self._callbacks[name] = _function(name, target.get_pointee(), parameters)
        else:
            raise _InexpressibleError("a typedef of neither an enum nor a function pointer")


def _enumerators(enum: Cursor) -> tuple[Enumerator, ...]:
    return tuple(
        Enumerator(child.spelling, child.enum_value)
        for child in enum.get_children()
        if child.kind == CursorKind.ENUM_CONSTANT_DECL
    )


def _function(name: str, type_: Type, parameters: list[Cursor]) -> Function:
    if type_.kind == TypeKind.FUNCTIONPROTO and type_.is_function_variadic():
        raise _InexpressibleError("a variadic function")
    return Function(
        name,
        _spell(type_.get_result()),
        tuple(
            Parameter(
                _parameter_name(each.spelling, index),
                _spell(each.type),
                "out" if _is_output(each.type.get_canonical()) else "in",
            )
            for index, each in enumerate(parameters)
        ),
    )


def _parameter_name(spelling: str, index: int) -> str:
    """Give a name that C++ accepts, since the generated declarations are compiled as C++."""
    return f"{spelling}_" if spelling in _RESERVED_IN_CPP else spelling or f"arg{index}"


def _is_output(canonical: Type) -> bool:
    """Tell whether a parameter points at a writable number, enum or pointer."""
    if canonical.kind != TypeKind.POINTER:
        return False
    target = canonical.get_pointee()
    if target.is_const_qualified():
        return False
    if target.kind == TypeKind.POINTER:
        # `const Handle**` is how Triton passes an array of handles in.
        element = target.get_pointee()
        return not (element.kind == TypeKind.RECORD and element.is_const_qualified())
    return target.kind in _NUMBERS or target.kind == TypeKind.ENUM


def _without_keyword(type_: Type) -> Type:
    return type_.get_named_type() if type_.kind == TypeKind.ELABORATED else type_


def _spell(type_: Type, *, top_level: bool = True) -> str:
    """Write a type in the snapshot's normal form."""
    is_const = type_.is_const_qualified() and not top_level
    bare = _without_keyword(type_)
    if type_.is_volatile_qualified():
        raise _InexpressibleError("a function that uses a volatile type")
    if bare.kind == TypeKind.POINTER:
        return _spell(bare.get_pointee(), top_level=False) + ("* const" if is_const else "*")
    if bare.kind in _FUNCTION_TYPES:
        raise _InexpressibleError("a function that uses a function pointer without a typedef")
    if bare.kind in (TypeKind.TYPEDEF, TypeKind.RECORD, TypeKind.ENUM):
        name = _type_name(bare.get_declaration())
    elif bare.kind == TypeKind.VOID:
        name = "void"
    elif bare.kind in _NUMBERS:
        name = _NUMBERS[bare.kind]
    else:
        raise _InexpressibleError(f"a function that uses the type '{type_.spelling}'")
    return f"const {name}" if is_const else name


def _type_name(declaration: Cursor) -> str:
    """Name a type; an enum goes by its typedef even where the header uses its tag."""
    if declaration.kind == CursorKind.ENUM_DECL:
        for cursor in _top_level(declaration.translation_unit.cursor):
            if cursor.kind == CursorKind.TYPEDEF_DECL and (
                cursor.underlying_typedef_type.get_canonical() == declaration.type.get_canonical()
            ):
                return str(cursor.spelling)
    return str(declaration.spelling)
