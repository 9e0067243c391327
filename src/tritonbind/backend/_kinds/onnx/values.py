"""Runs a session on BF16 arrays, on which NumPy and ONNX Runtime do not agree."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy

from ...._tensor.dtypes import to_numpy_dtype
from ....capi import UnsupportedError
from ..arrays.graph import Graph
from .session import onnxruntime

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ONNX_BFLOAT16 = 16


def has_bfloat16(graph: Graph) -> bool:
    """Whether a graph needs `run_with_bfloat16`. Raise if that cannot run it either."""
    ports = [*graph.inputs.values(), *graph.initializers.values(), *graph.outputs.values()]
    types = {port.data_type for port in ports}
    if {"TYPE_BF16", "TYPE_STRING"} <= types:
        raise UnsupportedError(
            "the onnxruntime package cannot run a graph that has both BF16 and strings among its "
            "inputs and outputs: cast the BF16 tensors to FP32 in the graph"
        )
    return "TYPE_BF16" in types


def run_with_bfloat16(
    session: Any, names: list[str], feed: dict[str, NDArray[Any]], options: Any
) -> list[NDArray[Any]]:
    """Like `session.run`, which knows no `ml_dtypes.bfloat16`."""
    values = {name: _to_value(array) for name, array in feed.items()}
    return [_to_array(value) for value in session.run_with_ort_values(names, values, options)]


def _to_value(array: NDArray[Any]) -> Any:
    if array.dtype != to_numpy_dtype("BF16"):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(numpy.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_BFLOAT16)


def _to_array(value: Any) -> NDArray[Any]:
    if value.element_type() != _ONNX_BFLOAT16:
        # The array does not keep the value, nor so its memory, alive.
        return numpy.array(value.numpy())
    array = numpy.empty(value.shape(), to_numpy_dtype("BF16"))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
