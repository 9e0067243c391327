"""A configuration's `batch_input` and `batch_output`, which describe ragged batches."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy

from _tritonbind_model.api.errors import TritonModelException

from ...._tensor.dtypes import to_numpy_dtype
from .model import Arrays, Request

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def _counts(shapes: list[list[int]]) -> list[int]:
    return [math.prod(shape) for shape in shapes]


def _row_shapes(shapes: list[list[int]]) -> list[list[int]]:
    return [shape[1:] for shape in shapes for _ in range(shape[0])]


# Each is a function of the shapes that one input has in the requests.
_BATCH_INPUTS: dict[str, Callable[[list[list[int]]], ArrayLike]] = {
    "BATCH_ELEMENT_COUNT": _counts,
    "BATCH_ACCUMULATED_ELEMENT_COUNT": lambda shapes: numpy.cumsum(_counts(shapes)),
    "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": lambda shapes: numpy.cumsum([0, *_counts(shapes)]),
    "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": lambda shapes: numpy.zeros(max(_counts(shapes))),
    "BATCH_ITEM_SHAPE": _row_shapes,
    "BATCH_ITEM_SHAPE_FLATTEN": lambda shapes: numpy.ravel(_row_shapes(shapes)),
}


def batch_inputs(config: dict[str, Any], requests: list[Request]) -> Arrays:
    """The inputs that tell a graph where each request lies in a ragged batch."""
    inputs = {}
    for each in config["batch_input"]:
        values = _BATCH_INPUTS[each["kind"]](_shapes(requests, each["source_input"][0]))
        array = numpy.asarray(values, to_numpy_dtype(each["data_type"]))
        inputs.update(dict.fromkeys(each["target_name"], array))
    return inputs


def scatter(
    name: str, array: NDArray[Any], shape: list[int], source: str, requests: list[Request]
) -> list[NDArray[Any]]:
    """Each request's part of an output, whose open extents are those of its input `source`."""
    shapes = [
        [given[axis] if extent == -1 else extent for axis, extent in enumerate(shape)]
        for given in _shapes(requests, source)
    ]
    flat, counts = array.ravel(), _counts(shapes)
    if flat.size < sum(counts):
        raise TritonModelException(
            f"output {name!r} has {flat.size} elements, too few for the shapes {shapes}"
        )
    parts = numpy.split(flat, numpy.cumsum(counts))
    return [parts[i].reshape(each) for i, each in enumerate(shapes)]


def _shapes(requests: list[Request], name: str) -> list[list[int]]:
    return [list(each.arrays[name].shape) for each in requests if name in each.arrays]
