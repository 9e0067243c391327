"""Sort the declarations of a compiled header into a snapshot."""

from __future__ import annotations

import ctypes
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from clang.cindex import (  # type: ignore[import-untyped]
    AvailabilityKind,
    Cursor,
    CursorKind,
    LinkageKind,
    Type,
    TypeKind,
)

from ..errors import CodegenError
from ..facts.snapshot import (
    Constant,
    Enum,
    Enumerator,
    Function,
    Opaque,
    Parameter,
    Snapshot,
    Struct,
    StructField,
    Typedef,
    Unread,
    digest,
)
from ..facts.source import Place
from .compiler import SHIMS, Unit, c_function, children, walk
from .constants import evaluate
from .leftovers import leftovers
from .spelling import (
    FUNCTION_TYPES,
    InexpressibleError,
    is_output,
    member_name,
    spell,
    without_keyword,
)

VERSION_MACRO = re.compile(r"(TRITON[A-Z]+)_API_VERSION_(MAJOR|MINOR)")
_TYPEDEFS = (CursorKind.TYPEDEF_DECL, CursorKind.TYPE_ALIAS_DECL)
_RECORDS = (CursorKind.STRUCT_DECL, CursorKind.UNION_DECL)
_TAGGED = (*_RECORDS, CursorKind.ENUM_DECL)
_HIDDEN = 1  # CXVisibilityKind
_C_CONVENTION = 1  # CXCallingConv
_Kind = TypeVar("_Kind")


def collect(unit: Unit) -> tuple[Snapshot, dict[str, Place]]:
    """The facts of a header, and the place of each name."""
    collector = _Collector(unit)
    return collector.snapshot(), collector.places


def unrelated(path: object) -> CodegenError:
    """The error for a file that is no header of Triton's."""
    return CodegenError(
        f"{path}: not a Triton API header: it defines no version such as"
        " TRITONSERVER_API_VERSION_MAJOR and TRITONSERVER_API_VERSION_MINOR"
    )


def is_decoration(body: Sequence[str]) -> bool:
    """Whether a macro is an include guard or an attribute, which are not API."""
    is_attribute = any(token in ("__attribute__", "__declspec") for token in body)
    return not body or is_attribute or body[0] in ("[", "extern")


class _Collector:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._prefix, self._version, self._other_prefixes = _identify(unit)
        self.places: dict[str, Place] = {}
        self._facts: dict[str, object] = {}
        self._callbacks: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._cursors: dict[str, list[Cursor]] = defaultdict(list)
        self._uses: dict[str, set[str]] = defaultdict(set)
        self._constants: dict[str, str] = {}  # With what each is if it has no value.
        self._decorations: set[str] = set()
        # A struct or an enum goes by its first typedef, even where the header uses its tag.
        self._typedef_names: dict[int, str] = {}
        for cursor in unit.cursors:
            if cursor.kind in _TYPEDEFS and (tagged := _tagged(cursor)):
                is_named = tagged.kind in _RECORDS and self._is_own(tagged.spelling)
                name = tagged.spelling if is_named else cursor.spelling
                self._typedef_names.setdefault(tagged.canonical.hash, name)

    def snapshot(self) -> Snapshot:
        for cursor in self._unit.cursors:
            # Declarations that moved to an included file still belong to this API.
            is_local = self._unit.place(cursor).file == self._unit.compiler.path
            if is_local or self._is_own(self._name_of(cursor)):
                self._add(cursor)
        values = evaluate(self._unit, self._constants)
        self._facts |= values
        for name, reason in self._constants.items():
            if name not in values:
                self._reasons.setdefault(name, reason)
        self._refuse_users_of_opaque_types()
        functions = self._all(Function)
        return Snapshot(
            header=f"{self._prefix.lower()}.h",
            prefix=self._prefix,
            api_version=self._version,
            handles=self._all(str),
            enums=self._all(Enum),
            callbacks=tuple(each for each in functions if each.name in self._callbacks),
            functions=tuple(each for each in functions if each.name not in self._callbacks),
            constants=self._all(Constant),
            typedefs=self._all(Typedef),
            structs=self._all(Struct),
            opaque=tuple(self._opaque(name) for name in self._cursors if name in self._reasons),
            unread=tuple(self._unread()),
        )

    def _unread(self) -> Iterator[Unread]:
        subjects: dict[str, list[Cursor]] = defaultdict(list)
        for name, cursors in self._cursors.items():
            for cursor in (each for each in cursors if not each.kind.is_preprocessing()):
                subjects[name].append(cursor)
                for each in children(cursor):
                    if each.kind == CursorKind.FIELD_DECL:
                        subjects[f"{name}.{each.spelling}"].append(each)
                    elif each.kind == CursorKind.ENUM_CONSTANT_DECL:
                        subjects[each.spelling].append(each)
        for name, cursors in subjects.items():
            # Declaring something twice says nothing new.
            said = dict.fromkeys(tuple(leftovers(each)) for each in cursors)
            words = [word for each in said for word in each]
            unread = Unread.of(name, words, deprecated=any(map(_is_deprecated, cursors)))
            if unread != Unread(name):
                yield unread

    def _all(self, kind: type[_Kind]) -> tuple[_Kind, ...]:
        held = (fact for name, fact in self._facts.items() if name not in self._reasons)
        return tuple(fact for fact in held if isinstance(fact, kind))

    def _is_own(self, name: str) -> bool:
        return bool(re.fullmatch(rf"{self._prefix}_\w+", name, re.ASCII))

    def _name_of(self, cursor: Cursor) -> str:
        name: str = cursor.spelling
        if cursor.kind in _TAGGED:
            name = self._typedef_names.get(cursor.canonical.hash, name)
        # Clang names what has no name after its file and line.
        return "(unnamed)" if not name or "(unnamed" in name or "(anonymous" in name else name

    def _add(self, cursor: Cursor) -> None:
        kind, name = cursor.kind, self._name_of(cursor)
        if kind == CursorKind.ENUM_DECL and name == "(unnamed)":
            for member in _children(cursor, CursorKind.ENUM_CONSTANT_DECL):
                self._add(member)
            return
        if kind == CursorKind.MACRO_DEFINITION:
            body = [each for each in self._unit.tokens(cursor)[1:] if each not in self._decorations]
            if is_decoration(body):
                self._decorations.add(name)
                return
        elif kind.is_preprocessing() or kind == CursorKind.STATIC_ASSERT:
            return
        if name not in self.places or cursor.is_definition():
            self.places[name] = self._unit.place(cursor)
        if VERSION_MACRO.fullmatch(name):
            return
        self._cursors[name].append(cursor)
        # In C, a type that is declared inside a struct belongs to the whole file.
        for inner in children(cursor) if kind in _RECORDS else ():
            if inner.kind == CursorKind.ENUM_DECL or (
                inner.kind in _RECORDS and self._is_own(inner.spelling)
            ):
                self._add(inner)
        try:
            self._classify(name, cursor)
            if not self._is_own(name):
                raise InexpressibleError(f"not an ASCII name that starts with {self._prefix}_")
        except InexpressibleError as error:
            self._reasons.setdefault(name, str(error))
        self._add_included_types(cursor)

    def _add_included_types(self, cursor: Cursor) -> None:
        """A type from another library's header is API as far as this one uses it."""
        for reference in walk(cursor):
            if reference.kind == CursorKind.TYPE_REF:
                used = reference.referenced.get_definition() or reference.referenced
                name = self._name_of(used)
                is_elsewhere = self._is_own(name) or name.startswith(self._other_prefixes)
                if not (is_elsewhere or name in self._cursors or self._is_standard(used)):
                    self._add(used)

    def _is_standard(self, declaration: Cursor) -> bool:
        file = self._unit.place(declaration).file
        return not declaration.location.file or file.is_relative_to(SHIMS)

    def _classify(self, name: str, cursor: Cursor) -> None:
        kind = cursor.kind
        if kind == CursorKind.FUNCTION_DECL:
            self._add_function(name, cursor)
        elif kind in _TYPEDEFS:
            self._add_typedef(name, cursor)
        elif kind == CursorKind.STRUCT_DECL:
            definition = cursor.get_definition()
            self._facts[name] = name if definition is None else self._struct(name, definition)
        elif kind == CursorKind.ENUM_DECL:
            self._facts[name] = self._enum(name, cursor)
        elif kind == CursorKind.MACRO_DEFINITION:
            body = self._unit.tokens(cursor)[1:]
            # These would spoil the other constants' probes, or cut a text short.
            is_balanced = body.count("(") == body.count(")") and not {*body} & {*"{};[]"}
            if not is_balanced or any("\\0" in token for token in body):
                raise InexpressibleError("a macro with no plain value")
            self._constants[name] = "a macro with no plain value"
        elif kind == CursorKind.ENUM_CONSTANT_DECL:
            is_int = -(2**31) <= cursor.enum_value < 2**31
            type_ = "int" if is_int else "long" if cursor.enum_value < 2**63 else "unsigned long"
            self._facts[name] = Constant(name, type_, cursor.enum_value)
        elif kind == CursorKind.VAR_DECL and cursor.linkage == LinkageKind.INTERNAL:
            self._constants[name] = "a global variable"
        elif kind == CursorKind.VAR_DECL:
            raise InexpressibleError("a global variable")
        else:
            is_union = kind == CursorKind.UNION_DECL
            raise InexpressibleError("a union" if is_union else "a C++ declaration")

    def _add_function(self, name: str, cursor: Cursor) -> None:
        is_withdrawn = cursor.availability == AvailabilityKind.NOT_AVAILABLE
        is_hidden = c_function("getCursorVisibility", ctypes.c_int, Cursor)(cursor) == _HIDDEN
        is_local = cursor.is_definition() or cursor.linkage != LinkageKind.EXTERNAL
        if is_local or is_hidden or is_withdrawn:
            raise InexpressibleError("a function that the library does not export")
        function = self._function(name, cursor, cursor.type, cursor.get_arguments())
        earlier = self._facts.get(name, function)
        if not isinstance(earlier, Function) or earlier.types != function.types:
            raise InexpressibleError("an overloaded function")
        self._facts[name] = function

    def _add_typedef(self, name: str, cursor: Cursor) -> None:
        target, tagged = without_keyword(cursor.underlying_typedef_type), _tagged(cursor)
        if tagged and self._name_of(tagged) == name:
            self._classify(name, tagged)
        elif target.kind == TypeKind.POINTER and target.get_pointee().kind in FUNCTION_TYPES:
            parameters = _children(cursor, CursorKind.PARM_DECL)
            self._callbacks.add(name)
            self._facts[name] = self._function(name, cursor, target.get_pointee(), parameters)
        else:
            spelled = self._spell(name, cursor.underlying_typedef_type, top_level=False)
            self._facts[name] = Typedef(name, spelled, _is_deprecated(cursor))

    def _function(
        self, name: str, cursor: Cursor, type_: Type, parameters: Iterable[Cursor]
    ) -> Function:
        if type_.kind == TypeKind.FUNCTIONPROTO and type_.is_function_variadic():
            raise InexpressibleError("a variadic function")
        if c_function("getFunctionTypeCallingConv", ctypes.c_int, Type)(type_) != _C_CONVENTION:
            raise InexpressibleError("a function with another calling convention")
        return Function(
            name,
            self._spell(name, type_.get_result()),
            tuple(self._parameter(name, each, index) for index, each in enumerate(parameters)),
            deprecated=_is_deprecated(cursor),
            cpp_linkage=cursor.kind == CursorKind.FUNCTION_DECL and cursor.mangled_name != name,
        )

    def _parameter(self, function: str, cursor: Cursor, index: int) -> Parameter:
        type_, extent = cursor.type, None
        if type_.kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            target, extent = type_.get_array_element_type(), max(type_.get_array_size(), 0)
            spelled = self._spell(function, target, top_level=False) + "*"
        else:
            target, spelled = type_.get_canonical().get_pointee(), self._spell(function, type_)
        name, is_out = member_name(cursor.spelling, index), is_output(target.get_canonical())
        return Parameter(name, spelled, "out" if is_out else "in", extent=extent)

    def _enum(self, name: str, cursor: Cursor) -> Enum:
        members = _children(cursor.get_definition() or cursor, CursorKind.ENUM_CONSTANT_DECL)
        self.places |= {each.spelling: self._unit.place(each) for each in members}
        if cursor.canonical.hash not in self._typedef_names:
            raise InexpressibleError("an enum without a typedef")
        if cursor.is_scoped_enum() or cursor.type.get_size() != 4:
            raise InexpressibleError("an enum that is scoped or not the size of an int")
        if not members:
            raise InexpressibleError("an enum without enumerators")
        return Enum(
            name,
            tuple(Enumerator(it.spelling, it.enum_value, _is_deprecated(it)) for it in members),
        )

    def _struct(self, name: str, cursor: Cursor) -> Struct:
        fields, end, alignment = [], 0, 1
        for index, each in enumerate(cursor.type.get_fields()):
            if each.is_bitfield() or not each.spelling.isidentifier():
                raise InexpressibleError("a struct with bit fields or unnamed members")
            type_, length = each.type, None
            if type_.kind == TypeKind.CONSTANTARRAY:
                type_, length = type_.element_type, type_.element_count
            spelled, offset = self._spell(name, type_), each.get_field_offsetof() // 8
            if offset != end + -end % type_.get_align():
                raise InexpressibleError("a struct that is packed or specially aligned")
            end, alignment = offset + each.type.get_size(), max(alignment, type_.get_align())
            fields.append(StructField(member_name(each.spelling, index), spelled, offset, length))
            self.places[f"{name}.{fields[-1].name}"] = self._unit.place(each)
        if not fields or not cursor.type.is_pod():
            raise InexpressibleError("a struct that is empty or not plain C")
        if alignment != cursor.type.get_align():
            raise InexpressibleError("a struct that is packed or specially aligned")
        size = cursor.type.get_size()
        return Struct(name, size, alignment, tuple(fields), _is_deprecated(cursor))

    def _spell(self, user: str, type_: Type, *, top_level: bool = True) -> str:
        def use(declaration: Cursor) -> str:
            name = self._name_of(declaration)
            is_shim = self._unit.place(declaration).file in (SHIMS / "stdint.h", SHIMS / "stddef.h")
            if not (is_shim or self._is_own(name) or name.startswith(self._other_prefixes)):
                raise InexpressibleError(f"a declaration that uses the type '{name}'")
            self._uses[user].add(name)
            return name

        return spell(type_, use, top_level=top_level)

    def _refuse_users_of_opaque_types(self) -> None:
        while users := {
            name: f"a declaration that uses the type '{min(opaque)}'"
            for name, used in self._uses.items()
            if name not in self._reasons and (opaque := used & self._reasons.keys())
        }:
            self._reasons |= users

    def _opaque(self, name: str) -> Opaque:
        parts: list[object] = []
        for cursor in self._cursors[name]:
            parts += (each for each in self._unit.tokens(cursor) if each not in self._decorations)
            # Pragmas and `extern "C"` change a declaration from outside its tokens.
            if cursor.kind in (*_TAGGED, *_TYPEDEFS):
                parts += cursor.type.get_size(), cursor.type.get_align()
            elif cursor.kind == CursorKind.FUNCTION_DECL:
                parts.append(cursor.mangled_name)
        return Opaque(name, self._reasons[name], digest(parts))


def _identify(unit: Unit) -> tuple[str, tuple[int, int], tuple[str, ...]]:
    """The API's prefix and version, and the prefixes of the other APIs that it includes.

    The file's name plays no part: users rename files.
    """
    versions: dict[str, dict[str, int]] = {}
    others = set()
    for cursor in unit.cursors:
        name = cursor.kind == CursorKind.MACRO_DEFINITION and VERSION_MACRO.fullmatch(
            cursor.spelling
        )
        if name and unit.place(cursor).file != unit.compiler.path:
            others.add(f"{name[1]}_")
        elif name:
            number = re.fullmatch(r"\(?(\d+)[uU]?\)?", "".join(unit.tokens(cursor)[1:]))
            if not number:
                raise CodegenError(f"{unit.place(cursor)}: {name[0]} is not a number")
            versions.setdefault(name[1], {})[name[2]] = int(number[1])
    for prefix, version in versions.items():
        if len(version) == 2:
            return prefix, (version["MAJOR"], version["MINOR"]), tuple(others)
    raise unrelated(unit.compiler.path)


def _tagged(typedef: Cursor) -> Cursor | None:
    """The struct, union or enum that a typedef names directly."""
    target = without_keyword(typedef.underlying_typedef_type)
    return target.get_declaration() if target.kind in (TypeKind.RECORD, TypeKind.ENUM) else None


def _children(cursor: Cursor, kind: CursorKind) -> list[Cursor]:
    return [each for each in children(cursor) if each.kind == kind]


def _is_deprecated(cursor: Cursor) -> bool:
    return bool(cursor.availability == AvailabilityKind.DEPRECATED)
