"""Clang's types and names in a snapshot's normal form."""

from __future__ import annotations

from collections.abc import Callable

from clang.cindex import Cursor, Type, TypeKind  # type: ignore[import-untyped]

NUMBERS = {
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
FUNCTION_TYPES = (TypeKind.FUNCTIONPROTO, TypeKind.FUNCTIONNOPROTO)


class InexpressibleError(Exception):
    """A declaration has a shape that only `Opaque` can hold; the message says which."""


def spell(type_: Type, name_of: Callable[[Cursor], str], *, top_level: bool = True) -> str:
    """Write a type. `name_of` names a typedef, a struct or an enum from its declaration."""
    is_const = type_.is_const_qualified() and not top_level
    bare = without_keyword(type_)
    if type_.is_volatile_qualified():
        raise InexpressibleError("a declaration that uses a volatile type")
    if bare.kind == TypeKind.POINTER:
        target = spell(bare.get_pointee(), name_of, top_level=False)
        return target + ("* const" if is_const else "*")
    if bare.kind in FUNCTION_TYPES:
        raise InexpressibleError("a declaration that uses a function pointer without a typedef")
    if bare.kind in (TypeKind.TYPEDEF, TypeKind.RECORD, TypeKind.ENUM):
        name = name_of(bare.get_declaration())
    elif bare.kind == TypeKind.VOID:
        name = "void"
    elif bare.kind in NUMBERS:
        name = NUMBERS[bare.kind]
    else:
        raise InexpressibleError(f"a declaration that uses the type '{type_.spelling}'")
    return f"const {name}" if is_const else name


def member_name(spelling: str, index: int) -> str:
    """Give a name that C++ accepts, since the generated declarations are compiled as C++."""
    return f"{spelling}_" if spelling in _RESERVED_IN_CPP else spelling or f"arg{index}"


def is_output(target: Type) -> bool:
    """Tell whether what a parameter points at is a writable number, enum or pointer."""
    if target.is_const_qualified():
        return False
    if target.kind == TypeKind.POINTER:
        # `const Handle**` is how Triton passes an array of handles in.
        element = target.get_pointee()
        return not (element.kind == TypeKind.RECORD and element.is_const_qualified())
    return target.kind in NUMBERS or target.kind == TypeKind.ENUM


def without_keyword(type_: Type) -> Type:
    """`struct Box` is `Box`."""
    return type_.get_named_type() if type_.kind == TypeKind.ELABORATED else type_
