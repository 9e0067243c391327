"""Tensors as strict JSON, in both directions.

JSON has no NaN, no infinity and no bytes. They are written "NaN", "Infinity", "-Infinity" and
{"base64": "..."}, and are read back from those forms.
"""

import base64
import json
import math
import struct
from decimal import Decimal
from typing import Any

import msgspec
import numpy
from numpy.typing import NDArray

from ..capi import DataType
from .casting import flatten
from .dtypes import to_numpy_dtype
from .json_text import PIECE
from .tensor import Tensor

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# From here on, a number is rounded to infinity.
_BF16_OVERFLOW = 2.0**128 - 2.0**119 - 2.0**103
_FLOATS = {int, float}
# The code that `struct` has for each type, and the elements that it may take unexamined.
_PACKING: dict[DataType, tuple[str, set[type]]] = {
    DataType.BOOL: ("?", {bool}),
    DataType.UINT8: ("B", {int}),
    DataType.UINT16: ("H", {int}),
    DataType.UINT32: ("I", {int}),
    DataType.UINT64: ("Q", {int}),
    DataType.INT8: ("b", {int}),
    DataType.INT16: ("h", {int}),
    DataType.INT32: ("i", {int}),
    DataType.INT64: ("q", {int}),
    DataType.FP16: ("e", _FLOATS),
    DataType.BF16: ("d", _FLOATS),
    DataType.FP32: ("f", _FLOATS),
    DataType.FP64: ("d", _FLOATS),
}


class NeedsDigits(Exception):
    """A float stands for an integer, and may have been rounded: parse the document exactly."""


def to_data(
    value: Any, data_type: DataType, is_exact: bool = True
) -> tuple[bytes | Tensor, tuple[int, ...]]:
    """The bytes of parsed JSON, and the shape of its nesting.

    A number is rounded to a float type; nothing else may change. `is_exact` says that the value
    came from an exact `json_text.parse`.
    """
    shape: tuple[int, ...]
    if type(value) is list and not (value and type(value[0]) is list):
        elements, shape = value, (len(value),)
    else:
        elements, shape = flatten(value)
    if data_type is DataType.BYTES:
        if set(map(type, elements)) != {str}:
            elements = [_string(*each) for each in enumerate(elements)]
        return Tensor.from_object(elements, data_type), shape
    if len(elements) <= PIECE:
        return _packed(elements, 0, data_type, is_exact), shape
    starts = range(0, len(elements), PIECE)
    return b"".join(_packed(elements[n : n + PIECE], n, data_type, is_exact) for n in starts), shape


def _packed(elements: list[Any], start: int, data_type: DataType, is_exact: bool) -> bytes:
    code, plain = _PACKING[data_type]
    try:
        if not plain.issuperset(map(type, elements)):
            raise TypeError
        return _pack(code, elements, data_type)
    except (TypeError, struct.error, OverflowError):
        numbers = [_number(*each, data_type, is_exact) for each in enumerate(elements, start)]
    return _pack(code, numbers, data_type)


def _pack(code: str, numbers: list[Any], data_type: DataType) -> bytes:
    data = struct.pack(f"<{len(numbers)}{code}", *numbers)
    if data_type is not DataType.BF16:
        return data
    if any(_BF16_OVERFLOW <= abs(each) < math.inf for each in numbers):
        raise OverflowError
    return numpy.frombuffer(data).astype(to_numpy_dtype(data_type)).tobytes()


def _number(index: int, element: Any, data_type: DataType, is_exact: bool) -> Any:
    code, plain = _PACKING[data_type]
    number = _NON_FINITE.get(element, element) if type(element) is str else element
    if type(number) is Decimal and math.isfinite(number):
        number = float(number) if float in plain else int(number) if number == int(number) else None
    elif type(number) is float and float not in plain and number.is_integer():
        if not is_exact:
            raise NeedsDigits
        number = int(number)
    if bool in plain and type(number) is int and number in (0, 1):
        number = bool(number)
    try:
        if type(number) in plain:
            _pack(code, [number], data_type)
            return number
    except (struct.error, OverflowError):
        pass
    raise _misfit(index, element, data_type)


def _string(index: int, element: Any) -> str | bytes:
    if isinstance(element, str | bytes):
        return element
    if isinstance(element, dict) and len(element) == 1 and isinstance(element.get("base64"), str):
        return base64.b64decode(element["base64"], validate=True)
    raise _misfit(index, element, DataType.BYTES)


def _misfit(index: int, element: Any, data_type: DataType) -> ValueError:
    if isinstance(element, list):
        return ValueError("the nested lists are not all of one length")
    if isinstance(element, dict):
        shown = "an object"
    else:
        shown = str(element) if isinstance(element, Decimal) else json.dumps(element)
    problem = f"element {index} is {shown[:40]}, which {data_type.name} cannot hold"
    if element is None and data_type.name[:2] in ("FP", "BF"):
        # It is what JavaScript and pandas write for a number that is not finite.
        problem += ': write "NaN", "Infinity" or "-Infinity"'
    return ValueError(problem)


def to_text(array: NDArray[Any]) -> bytes:
    """Nested lists, with no spaces."""
    # msgspec writes null for what is not finite.
    if array.dtype.kind != "O" and b"n" not in (text := msgspec.json.encode(array.tolist())):
        return text
    return msgspec.json.encode(to_lists(array))


@numpy.errstate(invalid="ignore")
def to_lists(array: NDArray[Any]) -> Any:
    """Nested lists that `dumps` accepts."""
    if array.dtype.kind == "O" or not numpy.isfinite(array).all():
        array = numpy.asarray(numpy.frompyfunc(to_element, 1, 1)(array.astype(object)), object)
    return array.tolist()


def to_element(value: object) -> object:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
