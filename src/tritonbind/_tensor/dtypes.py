"""Data types as Triton, a model configuration and NumPy spell them."""

from __future__ import annotations

import enum
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy

from _tritonbind_model import enums
from _tritonbind_model.data import DTYPES

from ..capi import DataType, InvalidArgumentError

# fmt: off
DataTypeName: TypeAlias = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES", "BF16",
    "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64", "TYPE_INT8",
    "TYPE_INT16", "TYPE_INT32", "TYPE_INT64", "TYPE_FP16", "TYPE_FP32", "TYPE_FP64",
    "TYPE_BYTES", "TYPE_STRING", "TYPE_BF16", "TYPE_INVALID",
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "float32", "float64", "object", "bytes", "str", "bfloat16",
]
# fmt: on
# Not NumPy's DTypeLike, which has `str` and so would pass any misspelt name.
DataTypeLike: TypeAlias = "DataType | DataTypeName | type[Any] | numpy.dtype[Any]"

# As in NVIDIA's package, it lacks BF16.
TRITON_TO_NUMPY_DTYPE: dict[DataType, type[numpy.generic]] = {
    **{DataType(number): dtype.type for number, dtype in DTYPES.items()},
    DataType.BYTES: numpy.object_,
}

_BY_NUMPY_NAME = {numpy.dtype(kind).name: each for each, kind in TRITON_TO_NUMPY_DTYPE.items()}
_BY_NUMPY_NAME["bfloat16"] = DataType.BF16

_BY_NAME = {
    **_BY_NUMPY_NAME,
    **{prefix + each.name: each for each in _BY_NUMPY_NAME.values() for prefix in ("", "TYPE_")},
    "TYPE_STRING": DataType.BYTES,
}


def to_data_type(data_type: DataTypeLike) -> DataType:
    """The Triton type for `"FP32"`, `"TYPE_FP32"`, `numpy.float32` and the like."""
    if isinstance(data_type, DataType):
        return data_type
    if isinstance(data_type, str) and data_type in _BY_NAME:
        return _BY_NAME[data_type]
    if isinstance(data_type, enums.DataType):  # Of a `pb_utils.Tensor`.
        return DataType[data_type.name]
    if isinstance(data_type, enum.Enum):
        raise TypeError(f"a data type must be a DataType, not {type(data_type).__name__}")
    try:
        # NumPy would take None for float64.
        dtype = None if data_type is None else numpy.dtype(data_type)
    except TypeError:
        dtype = None
    if dtype is None:
        raise InvalidArgumentError(f"{data_type!r} is not a data type")
    if dtype.kind in "OSUT":
        return DataType.BYTES
    if dtype.name not in _BY_NUMPY_NAME:
        raise InvalidArgumentError(f"Triton has no data type for {dtype}")
    return _BY_NUMPY_NAME[dtype.name]


def to_numpy_dtype(data_type: DataTypeLike) -> numpy.dtype[numpy.generic]:
    """The NumPy type: `object` for BYTES, and `ml_dtypes.bfloat16` for BF16."""
    known = to_data_type(data_type)
    if known is DataType.BF16:
        bfloat16: type[numpy.generic] = ml_dtypes.bfloat16
        return numpy.dtype(bfloat16)
    if known not in TRITON_TO_NUMPY_DTYPE:
        raise InvalidArgumentError(f"NumPy has no type for {known.name}")
    return numpy.dtype(TRITON_TO_NUMPY_DTYPE[known])


def to_config_type(data_type: DataTypeLike) -> str:
    """The name in a model configuration, such as `"TYPE_FP32"`; BYTES is `"TYPE_STRING"`."""
    known = to_data_type(data_type)
    return "TYPE_STRING" if known is DataType.BYTES else f"TYPE_{known.name}"
