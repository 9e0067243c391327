"""Tensors as strict JSON, in both directions.

JSON has no NaN, no infinity and no bytes. They are written "NaN", "Infinity", "-Infinity" and
{"base64": "..."}, and are read back from those forms.
"""

import base64
import json
import math
from decimal import Decimal, DecimalException
from typing import Any

import numpy
from numpy.typing import NDArray

from ..capi import DataType
from .casting import flatten
from .tensor import Tensor

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_FLOAT_TYPES = (DataType.FP16, DataType.BF16, DataType.FP32, DataType.FP64)


def parse(document: str | bytes) -> Any:
    """Parse JSON. Fractions stay exact until the input's type is known."""
    try:
        return json.loads(document, parse_float=Decimal, object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise ValueError("the lists are nested too deeply") from None
    except DecimalException:
        raise ValueError("a number's exponent is out of range") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


def to_tensor(value: Any, data_type: DataType) -> Tensor:
    """A tensor of parsed JSON. Fractions are rounded to a float type; nothing else may change."""
    elements, shape = flatten(value)
    plain = [_from_json(index, element, data_type) for index, element in enumerate(elements)]
    return Tensor(data_type, shape, Tensor.from_object(plain, data_type))


def _from_json(index: int, element: Any, data_type: DataType) -> Any:
    if isinstance(element, list):
        raise ValueError("the nested lists are not all of one length")
    if data_type is DataType.BYTES:
        if isinstance(element, dict) and isinstance(element.get("base64"), str):
            return base64.b64decode(element["base64"], validate=True)
        if isinstance(element, str | bytes):
            return element
    elif isinstance(element, int | float):
        return element
    elif isinstance(element, str) and element in _NON_FINITE:
        return _NON_FINITE[element]
    elif isinstance(element, Decimal):
        rounded = float(element)
        if math.isfinite(rounded) and bool(rounded) == bool(element):
            if data_type in _FLOAT_TYPES:
                return rounded
            if element == int(element):
                return int(element)
    shown = str(element) if isinstance(element, Decimal) else json.dumps(element, default=str)
    raise ValueError(f"element {index} is {shown[:40]}, which {data_type.name} cannot hold")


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
