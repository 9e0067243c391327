"""What the array runner asks of a kind of model."""

from __future__ import annotations

import abc
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

from _tritonbind_model.data import Raw
from _tritonbind_model.port import Served

from .... import _native
from ...._tensor.tensor import Tensor
from ....capi import DataType

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays: TypeAlias = "dict[str, NDArray[Any]]"
Outputs: TypeAlias = dict[str, Tensor]


class Request:
    """A request, with its inputs as arrays."""

    __slots__ = ("arrays", "served")

    def __init__(self, served: Served) -> None:
        self.served = served
        self.arrays: Arrays = {}
        for name, data in served.take_inputs(Raw):
            if isinstance(data, Raw):
                data = Tensor(DataType(data.data_type), data.shape, data.memory).as_numpy()
            self.arrays[name] = data


class ArrayModel(abc.ABC):
    """Maps the stacked arrays of a batch to its outputs."""

    is_streaming = False
    may_be_async = False
    keeps_rows = False
    """Whether even a lone request must get as many rows as it gave."""
    has_own_frames = False
    """Whether the traceback of a failure shows any code of the user's."""

    def prepare(self, request: Request) -> Hashable:
        """Check or convert one request's arrays. Only requests with equal results are merged."""
        return None

    @abc.abstractmethod
    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        """A result for `to_outputs`, or an awaitable of one. A stream gives a generator of them."""

    @abc.abstractmethod
    def to_outputs(self, result: Any) -> Outputs:
        """Raise if the result is of no use."""


def requested_outputs(requests: list[Request]) -> set[str]:
    return {name for request in requests for name in request.served.details()[5]}


def to_tensor(array: NDArray[Any]) -> Tensor:
    """It shares the array's memory where it can."""
    return _native.lend_array(Tensor, array) or Tensor.from_object(array)
