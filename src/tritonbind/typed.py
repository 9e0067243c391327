"""What the modules that `tritonbind types` writes are built on.

`FP32`, `INT64` and the other data types' names stand for what an input of that type accepts.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, SupportsIndex, TypeAlias, TypeVar

import numpy
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ._model.model import Model
from ._model.request import RequestOptions
from ._model.response import InferenceResponse
from ._model.sequence import Sequence as ModelSequence
from ._model.streams import AsyncResponseIterator, ResponseIterator
from ._tensor.tensor import Tensor
from .capi import DataType, InvalidArgumentError, NotFoundError

__all__ = [
    "BF16",
    "BOOL",
    "BYTES",
    "FP16",
    "FP32",
    "FP64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "AsyncStream",
    "Outputs",
    "StatefulModel",
    "Stream",
    "TypedModel",
]

_T = TypeVar("_T")
_Element = TypeVar("_Element", bound=numpy.generic)


class _NoElement(numpy.generic):
    """Where only one kind of array will do, mypy takes any `numpy.zeros(...)` for that kind."""


_Array: TypeAlias = NDArray[_Element] | NDArray[_NoElement]
# Not recursive: a str is a sequence of itself, so a checker would take it for any such type.
_Rows: TypeAlias = _T | Sequence[_T | Sequence[_T]]
_Input: TypeAlias = Tensor | _T | Sequence[_T | Sequence[_T | Sequence[_Rows[_T]]]]

BOOL: TypeAlias = _Input[_Array[numpy.bool_] | numpy.bool_ | bool]
UINT8: TypeAlias = _Input[_Array[numpy.uint8] | numpy.uint8 | int]
UINT16: TypeAlias = _Input[_Array[numpy.uint16] | numpy.uint16 | int]
UINT32: TypeAlias = _Input[_Array[numpy.uint32] | numpy.uint32 | int]
UINT64: TypeAlias = _Input[_Array[numpy.uint64] | numpy.uint64 | int]
INT8: TypeAlias = _Input[_Array[numpy.int8] | numpy.int8 | int]
INT16: TypeAlias = _Input[_Array[numpy.int16] | numpy.int16 | int]
INT32: TypeAlias = _Input[_Array[numpy.int32] | numpy.int32 | int]
INT64: TypeAlias = _Input[_Array[numpy.int64] | numpy.int64 | int]
FP16: TypeAlias = _Input[_Array[numpy.float16] | numpy.float16 | float]
FP32: TypeAlias = _Input[_Array[numpy.float32] | numpy.float32 | float]
FP64: TypeAlias = _Input[_Array[numpy.float64] | float]
# ml_dtypes declares no type that a checker could tell from the others.
BF16: TypeAlias = _Input[NDArray[Any] | float]
BYTES: TypeAlias = _Input[_Array[numpy.str_ | numpy.bytes_ | numpy.object_] | str | bytes]


class Outputs:
    """One response, with an attribute for each output."""

    def __init__(self, raw_response: InferenceResponse) -> None:
        self.raw_response = raw_response
        """The response itself, with its parameters, and its tensors wherever they are."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.raw_response.outputs})"

    def _array(self, name: str, data_type: DataType) -> NDArray[Any]:
        tensor = self.raw_response.outputs.get(name)
        if tensor is None:
            model = self.raw_response.model.name
            raise NotFoundError(f"this response of model {model!r} has no output {name!r}")
        if tensor.data_type is not data_type:
            raise InvalidArgumentError(
                f"output {name!r} is {tensor.data_type.name}, and the typed module says"
                f" {data_type.name}: run `tritonbind types` again"
            )
        return tensor.as_numpy()


_Outputs = TypeVar("_Outputs", bound=Outputs)


class Stream(Generic[_Outputs]):
    """The responses of a decoupled model, as `ResponseIterator` gives them, less an empty last."""

    def __init__(self, responses: ResponseIterator, outputs: type[_Outputs]) -> None:
        self._responses, self._outputs = responses, outputs

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Outputs:
        response = next(self._responses)
        if response.final and not response.outputs:
            raise StopIteration
        return self._outputs(response)

    def cancel(self) -> None:
        """Ask the model to stop. What it has sent can still be read, and then its verdict."""
        self._responses.cancel()

    def close(self) -> None:
        """Cancel the request if it has not ended, and discard what is unread."""
        self._responses.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncStream(Generic[_Outputs]):
    """Like `Stream`, for `async for`."""

    def __init__(self, responses: AsyncResponseIterator, outputs: type[_Outputs]) -> None:
        self._responses, self._outputs = responses, outputs

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Outputs:
        try:
            response = await anext(self._responses)
            if response.final and not response.outputs:
                raise StopAsyncIteration
            return self._outputs(response)
        finally:
            # A traceback would keep this object, and so put off cancelling the request.
            del self

    def cancel(self) -> None:
        """Ask the model to stop. What it has sent can still be read, and then its verdict."""
        self._responses.cancel()

    async def aclose(self) -> None:
        """Cancel the request if it has not ended, and discard what is unread."""
        self._responses.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._responses.close()


class TypedModel:
    """A model whose inputs are keywords. Make one from a `Model` to fix its version."""

    def __init__(self, model: Model) -> None:
        self.model = model
        """The model without types, for `map`, `config` and the rest."""
        self._target: Model | ModelSequence = model
        self._options: dict[str, Any] = {}
        self._infer: Callable[..., ResponseIterator] = model.infer
        self._async_infer: Callable[..., AsyncResponseIterator] = model.async_infer

    def with_options(self, **options: Unpack[RequestOptions]) -> Self:
        """A copy whose requests have these options. They cannot clash with an input's name."""
        return self._copy(self._target, options)

    def _copy(self, target: Model | ModelSequence, options: Mapping[str, object]) -> Self:
        other = copy.copy(self)
        other._target, other._options = target, {**self._options, **options}
        other._infer = functools.partial(target.infer, **other._options)
        other._async_infer = functools.partial(target.async_infer, **other._options)
        return other

    @staticmethod
    def _given(inputs: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in inputs.items() if value is not None}


class StatefulModel(TypedModel):
    """A model whose requests belong to sequences."""

    def sequence(self, correlation_id: str | SupportsIndex | None = None) -> Self:
        """A copy whose requests form a new sequence, as with `Model.sequence`."""
        return self._copy(self.model.sequence(correlation_id), {"end": False})

    def last(self) -> Self:
        """A copy of a sequence whose next request ends it."""
        if not isinstance(self._target, ModelSequence):
            raise InvalidArgumentError("only a sequence has a last request: call sequence() first")
        return self._copy(self._target, {"end": True})
