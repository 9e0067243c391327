"""Have clang work out the type and value of constants."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Collection

from clang.cindex import Cursor, TypeKind  # type: ignore[import-untyped]

from ..facts.snapshot import Constant
from .compiler import Unit, c_function
from .spelling import NUMBERS

_PROBE = "tritonbind_probe_"
_INTEGER, _FLOAT, _STRING = 1, 2, 4  # CXEvalResultKind


def evaluate(unit: Unit, names: Collection[str]) -> dict[str, Constant]:
    """Those of `names` that stand for a finite number or for UTF-8 text."""
    if not names:
        return {}
    probes = (f"static const __auto_type {_PROBE}{name} = {name};" for name in names)
    constants = {}
    probed = unit.extended("\n".join(probes))
    # Clang recovers from `1, 2` with the value 1.
    failed = {place for place, _ in probed.errors()}
    for cursor in (each for each in probed.cursors if probed.place(each) not in failed):
        name = cursor.spelling.removeprefix(_PROBE)
        if name != cursor.spelling and (constant := _constant(name, cursor)):
            constants[name] = constant
    return constants


def _constant(name: str, variable: Cursor) -> Constant | None:
    type_, value = variable.type.get_canonical(), _value(variable)
    kind = TypeKind.INT if type_.kind == TypeKind.ENUM and type_.get_size() == 4 else type_.kind
    if isinstance(value, bytes) and type_.get_pointee().get_size() == 1:
        try:
            return Constant(name, "const char*", value.decode())
        except UnicodeDecodeError:
            return None
    if isinstance(value, int | float) and kind in NUMBERS and math.isfinite(value):
        return Constant(name, NUMBERS[kind], bool(value) if kind == TypeKind.BOOL else value)
    return None


def _value(variable: Cursor) -> object:
    result = c_function("Cursor_Evaluate", ctypes.c_void_p, Cursor)(variable)
    if not result:
        return None

    def ask(question: str, returns: object) -> object:
        return c_function(f"EvalResult_{question}", returns, ctypes.c_void_p)(result)

    try:
        kind = ask("getKind", ctypes.c_int)
        if kind == _INTEGER and ask("isUnsignedInt", ctypes.c_uint):
            return ask("getAsUnsigned", ctypes.c_ulonglong)
        if kind == _INTEGER:
            return ask("getAsLongLong", ctypes.c_longlong)
        if kind == _FLOAT:
            return ask("getAsDouble", ctypes.c_double)
        return ask("getAsStr", ctypes.c_char_p) if kind == _STRING else None
    finally:
        ask("dispose", None)
