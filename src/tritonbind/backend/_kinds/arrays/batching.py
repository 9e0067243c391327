"""Joins the requests of a batch into one set of arrays, and deals the results back out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy

from _tritonbind_model.api.errors import TritonModelException

from ...._tensor.tensor import Tensor
from . import ragged
from .config import output_dims
from .model import Arrays, Outputs, Request, to_tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Batcher(Protocol):
    def stack(self, requests: list[Request]) -> Arrays: ...
    def deal(self, outputs: Outputs, requests: list[Request], /) -> Sequence[Outputs | Exception]:
        """An exception fails its request alone."""


class Batching:
    """How one model's batches are put together."""

    def __init__(self, config: dict[str, Any], *, keeps_rows: bool) -> None:
        self._config = config
        self._is_batched = config["max_batch_size"] > 0
        self._has_batch_inputs = bool(config["batch_input"])
        self._ragged = {each["name"] for each in config["input"] if each["allow_ragged_batch"]}
        self._sources = {
            name: each["source_input"][0]
            for each in config["batch_output"]
            for name in each["target_name"]
        }
        self._dims = output_dims(config)
        self._deals_to_one = bool(self._sources) or (keeps_rows and self._is_batched)

    def stack(self, requests: list[Request]) -> Arrays:
        """Each input, with the rows of all requests. A ragged one is flattened first."""
        if len(requests) == 1 and not self._ragged:
            arrays = requests[0].arrays.copy()
        else:
            parts: dict[str, list[NDArray[Any]]] = {}
            for request in requests:
                for name, array in request.arrays.items():
                    flat = array.ravel() if name in self._ragged else array
                    parts.setdefault(name, []).append(flat)
            arrays = {name: numpy.concatenate(each) for name, each in parts.items()}
        if self._has_batch_inputs:
            arrays |= ragged.batch_inputs(self._config, requests)
        return arrays

    def deal(self, outputs: Outputs, requests: list[Request]) -> list[Outputs]:
        """Each request's share of the outputs."""
        for name, tensor in outputs.items():
            if not tensor.shape:
                outputs[name] = self._with_declared_shape(name, tensor)
        if len(requests) == 1 and not self._deals_to_one:
            return [outputs]
        counts = [len(next(iter(request.arrays.values()))) for request in requests]
        shares: list[Outputs] = [{} for _ in requests]
        for name, tensor in outputs.items():
            is_scattered = name in self._sources
            parts = (
                self._scatter(name, tensor, requests)
                if is_scattered
                else _split(name, tensor, counts)
            )
            for share, part in zip(shares, parts, strict=True):
                share[name] = part
        return shares

    def _with_declared_shape(self, name: str, scalar: Tensor) -> Tensor:
        """Only a state can do without dimensions."""
        return Tensor(scalar.data_type, [1] * (len(self._dims[name]) + self._is_batched), scalar)

    def _scatter(self, name: str, tensor: Tensor, requests: list[Request]) -> list[Tensor]:
        shape = [-1, *self._dims[name]] if self._is_batched else self._dims[name]
        array = tensor.to_host().as_numpy()
        parts = ragged.scatter(name, array, shape, self._sources[name], requests)
        return [to_tensor(part) for part in parts]


def _split(name: str, tensor: Tensor, counts: list[int]) -> list[Tensor]:
    if (rows := tensor.shape[0]) != sum(counts):
        raise TritonModelException(f"output {name!r} has {rows} rows for a batch of {sum(counts)}")
    if len(counts) == 1:
        return [tensor]
    array = tensor.to_host().as_numpy()
    ends = itertools.accumulate(counts, initial=0)
    return [to_tensor(array[start:end]) for start, end in itertools.pairwise(ends)]
