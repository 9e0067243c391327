"""Joins the requests of a batch into one set of arrays, and deals the results back out."""

from __future__ import annotations

import itertools
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy

from .._api.errors import TritonModelException
from .._api.request import InferenceRequest
from .._api.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def stack(requests: list[InferenceRequest], ragged: Container[str] = ()) -> dict[str, NDArray[Any]]:
    """Each input, with the rows of all requests. A `ragged` one is flattened first."""
    if len(requests) == 1 and not ragged:
        return {tensor._name: tensor.as_numpy() for tensor in requests[0]._inputs}
    parts: dict[str, list[NDArray[Any]]] = {}
    for request in requests:
        for tensor in request._inputs:
            array = tensor.as_numpy()
            parts.setdefault(tensor._name, []).append(
                array.ravel() if tensor._name in ragged else array
            )
    return {name: numpy.concatenate(arrays) for name, arrays in parts.items()}


def row_counts(requests: list[InferenceRequest]) -> list[int]:
    """How many rows of the batch each request has."""
    return [request._inputs[0]._view.shape[0] for request in requests]


def split(tensor: Tensor, counts: list[int]) -> list[Tensor]:
    """Each request's rows of an output."""
    shape = tensor.shape()
    if shape[:1] != [sum(counts)]:
        rows = f"{shape[0]} rows" if shape else "no rows"
        raise TritonModelException(
            f"output {tensor.name()!r} has {rows} for a batch of {sum(counts)}"
        )
    if len(counts) == 1:
        return [tensor]
    array = tensor.as_numpy() if tensor.is_cpu() else tensor._view.to_host().as_numpy()
    ends = itertools.accumulate(counts, initial=0)
    return [Tensor(tensor._name, array[start:end]) for start, end in itertools.pairwise(ends)]
