"""Python numbers and strings as the elements of a tensor, with no value silently changed."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy

from ..capi import DataType, InvalidArgumentError
from .dtypes import to_data_type, to_numpy_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAXIMUM_RANK = 32
_ELEMENTS = (int, float, str, bytes, bytearray, dict, numpy.generic, numbers.Number)
_NUMBERS = (int, float, numpy.integer, numpy.floating, numpy.bool_, numbers.Integral)


def unmasked(value: object) -> NDArray[Any]:
    """A plain array. `numpy.asarray` would give the values that a mask hides."""
    array = numpy.asanyarray(value)
    if type(array) is not numpy.ndarray and numpy.any(getattr(array, "mask", False)):
        raise InvalidArgumentError("the array has masked elements: call filled() first")
    return numpy.asarray(array)


def first_element(value: Any) -> object:
    """The very first element of nested lists, or None if they are empty."""
    for _ in range(_MAXIMUM_RANK + 1):
        if not _is_row(value):
            return value
        if not len(value):
            return None
        value = value[0]
    raise InvalidArgumentError(f"the lists are nested more than {_MAXIMUM_RANK} deep")


def flatten(value: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The elements of nested lists in row-major order, and their shape."""
    if isinstance(value, numpy.ndarray):
        return value.ravel().tolist(), value.shape
    elements, shape = _unnest(value)
    return elements if isinstance(elements, list) else elements.tolist(), shape


def cast(value: Any, data_type: DataType | None) -> NDArray[Any]:
    """An array of numbers. Floats may be rounded; any other change of value is refused.

    Each type of element is cast by itself. NumPy would first promote them all to one.
    """
    elements, shape = _unnest(value)
    groups = list(_by_type(elements))
    data_type = data_type or _common_type([source.dtype for _, source in groups])
    result = numpy.empty(len(elements), to_numpy_dtype(data_type))
    refused: list[int] = []
    for places, source in groups:
        result[places], changed = _convert(source, result.dtype)
        if changed is not None and changed.any():
            refused.append(int(numpy.arange(len(elements))[places][changed.argmax()]))
    if refused:
        index = min(refused)
        raise InvalidArgumentError(
            f"element {index} is {_shown(elements[index])}, which {data_type.name} cannot hold"
        )
    return result.reshape(shape)


def _is_row(value: object) -> bool:
    if isinstance(value, numpy.ndarray):
        return value.ndim > 0
    return _is_list(type(value))


def _is_list(kind: type) -> bool:
    return kind is list or (
        issubclass(kind, Sequence) and not issubclass(kind, (str, bytes, bytearray, memoryview))
    )


def _unnest(value: object) -> tuple[list[Any] | NDArray[Any], tuple[int, ...]]:
    """Like `flatten`, but what consists of arrays of one type stays an array."""
    first_element(value)
    level: list[Any] = [value]
    shape: list[int] = []
    while True:
        kinds = set(map(type, level))
        if not all(issubclass(kind, _ELEMENTS) or _is_list(kind) for kind in kinds):
            level = list(map(_plain, level))
            kinds = set(map(type, level))
        if kinds == {numpy.ndarray} and len({(row.dtype, row.shape) for row in level}) == 1:
            whole = level[0] if len(level) == 1 else numpy.array(level, level[0].dtype)
            return whole.ravel(), (*shape, *level[0].shape)
        are_rows = {kind is numpy.ndarray or _is_list(kind) for kind in kinds}
        if True not in are_rows:
            return level, tuple(shape)
        if False in are_rows or len(set(map(len, level))) > 1 or len(shape) == _MAXIMUM_RANK:
            raise InvalidArgumentError("the nested lists are not all of one length")
        shape.append(len(level[0]))
        rows, level = level, []
        for row in rows:
            level.extend(row)


def _plain(item: Any) -> Any:
    """What NumPy can read becomes an element, a list, or an array that holds no objects."""
    if isinstance(item, _ELEMENTS) or _is_list(type(item)):
        return item
    array = unmasked(item)
    if array.dtype.kind == "O" and array.size:
        inner = array.tolist()
        return inner if inner is item else _plain(inner)
    return array if array.ndim else array[()]


def _by_type(elements: list[Any] | NDArray[Any]) -> Iterator[tuple[Any, NDArray[Any]]]:
    """For each type among the elements: their places, and exactly their values."""
    if isinstance(elements, numpy.ndarray):
        if elements.size and not _is_number(elements.dtype.type):
            _refuse_type(0, elements.item(0))
        if _is_number(elements.dtype.type):
            yield slice(None), elements
        return
    kinds = set(map(type, elements))
    if wrong := {kind for kind in kinds if not _is_number(kind)}:
        _refuse_type(*next(each for each in enumerate(elements) if type(each[1]) in wrong))
    if len(kinds) == 1:
        yield slice(None), _exact_array(elements)
        return
    for kind in kinds:
        chosen = [type(element) is kind for element in elements]
        yield numpy.array(chosen), _exact_array(list(itertools.compress(elements, chosen)))


def _is_number(kind: type) -> bool:
    is_time = issubclass(kind, numpy.timedelta64)
    return (issubclass(kind, _NUMBERS) and not is_time) or kind.__name__ == "bfloat16"


def _exact_array(values: list[Any]) -> NDArray[Any]:
    """Of numbers of one type. Python's integers stay objects if 64 bits cannot hold them."""
    if isinstance(values[0], (float, bool, numpy.generic)):
        return numpy.array(values)
    try:
        return numpy.fromiter(values, numpy.int64, len(values))
    except OverflowError:
        fits = min(values) >= 0 and max(values) < 2**64
        return numpy.array(values, numpy.uint64 if fits else object)


def _common_type(dtypes: list[numpy.dtype[Any]]) -> DataType:
    if not dtypes:
        return DataType.FP64
    if all(dtype.kind in "biuO" for dtype in dtypes):
        common = numpy.result_type(*dtypes)
        return to_data_type(common) if common.kind in "biu" else DataType.INT64
    if any(dtype.kind == "O" for dtype in dtypes):
        return DataType.FP64
    return to_data_type(numpy.result_type(*(_widened(numpy.empty(0, each)) for each in dtypes)))


def _convert(
    source: NDArray[Any], dtype: numpy.dtype[Any]
) -> tuple[NDArray[Any], NDArray[numpy.bool_] | None]:
    """The values as `dtype`, and which of them changed, if any can have."""
    if source.dtype == dtype:
        return source, None
    source = _widened(source)
    with numpy.errstate(all="ignore"):
        if source.dtype.kind == "O":
            result = _from_large_integers(source, dtype)
            return result, _widened(result).astype(object) != source
        result = source.astype(dtype)
        after = _widened(result)
        if source.dtype.kind == after.dtype.kind == "f":
            overflowed = numpy.isinf(after) != numpy.isinf(source)
            return result, overflowed | ((after == 0) != (source == 0))
        # A long double holds every value of every type, so the comparison is exact.
        return result, after.astype(numpy.longdouble) != source.astype(numpy.longdouble)


def _from_large_integers(source: NDArray[Any], dtype: numpy.dtype[Any]) -> NDArray[Any]:
    """Those out of range become 0."""
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        return numpy.array([n if limits.min <= n <= limits.max else 0 for n in source], dtype)
    largest = math.nextafter(math.inf, 0)
    return numpy.array([float(n) if abs(n) <= largest else 0.0 for n in source]).astype(dtype)


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(numpy.float32) if array.dtype.kind == "V" else array


def _shown(number: Any) -> str:
    # Python refuses to print an integer of thousands of digits.
    if isinstance(number, int) and number.bit_length() > 256:
        return f"an integer of {number.bit_length()} bits"
    return repr(number.item() if isinstance(number, numpy.generic) else number)


def _refuse_type(index: int, element: object) -> NoReturn:
    raise InvalidArgumentError(
        f"element {index} must be an int, float or bool, not {type(element).__name__}"
    )
