"""What a declaration says beyond its names and types: attributes, qualifiers and the like.

Clang prints the declaration as it understood it, with macros expanded. The words that our facts
account for are struck out, so no attribute needs a reader of its own.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator

from clang.cindex import Cursor, CursorKind, _CXString  # type: ignore[import-untyped]

from .compiler import c_function, children, tokens, walk
from .spelling import NUMBERS

_TERSE_OUTPUT = 17  # CXPrintingPolicyProperty
_KEYWORDS = "const enum extern static constexpr struct typedef union using void _Bool __attribute__"
_READ = frozenset(" ".join([_KEYWORDS, *NUMBERS.values()]).split())
_TEXT = r'"(?:\\.|[^"\\])*"'
_READ_PHRASES = re.compile(
    rf"(?:gnu::)?deprecated\({_TEXT}(?:, {_TEXT})?\)|\bdeprecated\b"
    r'|(?:gnu::)?visibility\("default"\)|\[\d+\]|\((?:unnamed|anonymous) .*?:\d+\)'
)
_HAVE_VALUES = (CursorKind.ENUM_CONSTANT_DECL, CursorKind.VAR_DECL)


def leftovers(cursor: Cursor) -> Iterator[str]:
    """The words of a declaration and its parameters, but not its members, that no fact holds."""
    text = _READ_PHRASES.sub("", _printed(cursor))
    if cursor.kind in _HAVE_VALUES:
        text = text.partition(" = ")[0]
    elif cursor.kind == CursorKind.ENUM_DECL:
        yield from tokens(text.partition(" : ")[2].partition("{")[0])  # The type that holds it.
    words = [each for each in tokens(text) if re.match(r'[\w"]', each) and each not in _READ]
    names = {
        word
        for each in walk(cursor)
        if each.kind.is_declaration() or each.kind.is_reference()
        for word in tokens(each.spelling)
    }
    yield from (each for each in words if each not in names)
    parameters = (each for each in children(cursor) if each.kind == CursorKind.PARM_DECL)
    for number, parameter in enumerate(parameters, 1):
        if found := list(leftovers(parameter)):
            yield from (str(number), *found)


def _printed(cursor: Cursor) -> str:
    pointer, number = ctypes.c_void_p, ctypes.c_uint
    policy = c_function("getCursorPrintingPolicy", pointer, Cursor)(cursor)
    try:
        change = c_function("PrintingPolicy_setProperty", None, pointer, number, number)
        change(policy, _TERSE_OUTPUT, True)
        text = c_function("getCursorPrettyPrinted", _CXString, Cursor, pointer)(cursor, policy)
        spelled: bytes = c_function("getCString", ctypes.c_char_p, _CXString)(text)
        return spelled.decode(errors="replace")
    finally:
        c_function("PrintingPolicy_dispose", None, pointer)(policy)
