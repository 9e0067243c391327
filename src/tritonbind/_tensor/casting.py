"""Python numbers and strings as the elements of a tensor, with no value silently changed."""

from __future__ import annotations

import itertools
import math
import numbers
from typing import TYPE_CHECKING, Any, NoReturn

import numpy

from ..capi import DataType, InvalidArgumentError
from .dtypes import to_numpy_dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NESTING = (list, tuple, range)
_MAXIMUM_RANK = 32
_LARGEST_EXACT_FLOAT = 2**53


def _is_nested(value: object) -> bool:
    return isinstance(value, _NESTING) or (isinstance(value, numpy.ndarray) and value.ndim > 0)


def leading_shape(value: Any) -> tuple[tuple[int, ...], object]:
    """The shape that the first elements of nested lists imply, and the very first element."""
    shape: list[int] = []
    while _is_nested(value):
        shape.append(len(value))
        if len(shape) > _MAXIMUM_RANK:
            raise InvalidArgumentError(f"the lists are nested more than {_MAXIMUM_RANK} deep")
        if not len(value):
            return tuple(shape), None
        value = value[0]
    return tuple(shape), value


def flatten(value: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The elements of nested lists in row-major order, and their shape."""
    if isinstance(value, numpy.ndarray):
        return value.ravel().tolist(), value.shape
    shape, _ = leading_shape(value)
    if len(shape) == 1 and type(value) is list:
        return value, shape
    elements = [value]
    for extent in shape:
        if not all(_is_nested(row) and len(row) == extent for row in elements):
            raise InvalidArgumentError("the nested lists are not all of one length")
        elements = list(itertools.chain.from_iterable(elements))
    return elements, shape


def cast(value: Any, data_type: DataType | None) -> NDArray[Any]:
    """An array of numbers. Floats may be rounded; any other change of value is refused."""
    leading_shape(value)
    try:
        source = numpy.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError("the nested lists are not all of one length") from error
    if source.dtype.name == "bfloat16":
        source = source.astype(numpy.float32)
    # NumPy turns large integers into floats when they come with floats or negative numbers.
    may_be_rounded = (
        source.dtype.kind == "f"
        and not isinstance(value, numpy.ndarray | numpy.generic)
        and bool((numpy.abs(source.astype(numpy.float64)) >= _LARGEST_EXACT_FLOAT).any())
    )
    if source.dtype.kind not in "biuf" or may_be_rounded:
        return _cast_each(*flatten(value), data_type)
    if data_type is None:
        return source
    with numpy.errstate(all="ignore"):
        result = source.astype(to_numpy_dtype(data_type))
        # A long double holds every value of every type, so the comparison is exact.
        before = source.astype(numpy.longdouble)
        after = _widened(result).astype(numpy.longdouble)
    if source.dtype.kind == "f" and result.dtype.kind not in "biu":
        changed = (numpy.isinf(after) != numpy.isinf(before)) | ((after == 0) != (before == 0))
    else:
        changed = after != before
    if changed.any():
        index = int(changed.argmax())
        _refuse(index, source.flat[index].item(), data_type)
    return result


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(numpy.float32) if array.dtype.name == "bfloat16" else array


def _cast_each(
    elements: list[Any], shape: tuple[int, ...], data_type: DataType | None
) -> NDArray[Any]:
    for index, element in enumerate(elements):
        if not isinstance(element, numbers.Integral | float | numpy.floating | numpy.bool_):
            raise InvalidArgumentError(
                f"element {index} must be an int, float or bool, not {type(element).__name__}"
            )
    if data_type is None:
        integral = all(isinstance(element, numbers.Integral) for element in elements)
        data_type = DataType.INT64 if integral else DataType.FP64
    result = numpy.empty(len(elements), to_numpy_dtype(data_type))
    with numpy.errstate(all="ignore"):
        for index, element in enumerate(elements):
            exact = element.item() if isinstance(element, numpy.generic) else element
            try:
                wide = numpy.asarray(exact if result.dtype.kind in "biu" else float(exact))
                result[index] = wide.astype(result.dtype)
            except (OverflowError, ValueError):
                _refuse(index, exact, data_type)
            stored = _widened(result[index : index + 1]).item()
            if isinstance(exact, float) and isinstance(stored, float):
                fits = math.isinf(stored) == math.isinf(exact) and (stored == 0) == (exact == 0)
            else:
                fits = stored == exact
            if not fits:
                _refuse(index, exact, data_type)
    return result.reshape(shape)


def _refuse(index: int, value: object, data_type: DataType) -> NoReturn:
    raise InvalidArgumentError(f"element {index} is {value!r}, which {data_type.name} cannot hold")
