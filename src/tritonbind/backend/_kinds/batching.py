"""Joins the requests of a batch into one set of arrays, and deals the results back out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy

from .._api.errors import TritonModelException
from .._api.request import InferenceRequest
from .._api.tensor import Tensor
from .._outputs import states
from . import ragged

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Batching:
    """How one model's batches are put together. Its configuration may leave defaults out."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._is_batched = config.get("max_batch_size", 0) > 0
        self._has_batch_inputs = bool(config.get("batch_input"))
        self._ragged = {each["name"] for each in config["input"] if each.get("allow_ragged_batch")}
        self._sources = {
            name: each["source_input"][0]
            for each in config.get("batch_output", ())
            for name in each["target_name"]
        }
        self._dims = {output["name"]: model_dims(output) for output in config["output"]}

    def stack(self, requests: list[InferenceRequest]) -> dict[str, NDArray[Any]]:
        """Each input, with the rows of all requests. A ragged one is flattened first."""
        if len(requests) == 1 and not self._ragged:
            arrays = {tensor._name: tensor.as_numpy() for tensor in requests[0]._inputs}
        else:
            parts: dict[str, list[NDArray[Any]]] = {}
            for request in requests:
                for tensor in request._inputs:
                    array, name = tensor.as_numpy(), tensor._name
                    parts.setdefault(name, []).append(
                        array.ravel() if name in self._ragged else array
                    )
            arrays = {name: numpy.concatenate(each) for name, each in parts.items()}
        if self._has_batch_inputs:
            arrays |= ragged.batch_inputs(self._config, requests)
        return arrays

    def is_whole(self, requests: list[InferenceRequest]) -> bool:
        """Whether the outputs go to a single request as they are."""
        return len(requests) == 1 and not self._sources

    def deal(self, tensors: list[Tensor], requests: list[InferenceRequest]) -> list[list[Tensor]]:
        """Each request's share of the outputs."""
        counts = [request._inputs[0]._view.shape[0] for request in requests]
        shares = [
            self._scatter(each, requests) if each._name in self._sources else _split(each, counts)
            for each in tensors
        ]
        return [[each[i] for each in shares] for i in range(len(requests))]

    def _scatter(self, tensor: Tensor, requests: list[InferenceRequest]) -> list[Tensor]:
        dims = self._dims[tensor._name]
        shape = [-1, *dims] if self._is_batched else dims
        return ragged.scatter(tensor, shape, self._sources[tensor._name], requests)


def _split(tensor: Tensor, counts: list[int]) -> list[Tensor]:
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


def model_dims(tensor: dict[str, Any]) -> list[int]:
    """The shape that the model sees, less the batch dimension."""
    return list(tensor["reshape"].get("shape", ()) if "reshape" in tensor else tensor["dims"])


def added_inputs(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The name and type of each input that does not come from the client."""
    yield from controls(config)
    for state in states(config):
        yield state["input_name"], state["data_type"]
    for batch_input in config.get("batch_input", ()):
        for name in batch_input["target_name"]:
            yield name, batch_input["data_type"]


def controls(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Those of them that the sequence batcher signals with."""
    for tensor in config.get("sequence_batching", {}).get("control_input", ()):
        for control in tensor["control"]:
            given = (
                each for each in ("int32", "fp32", "bool") if control.get(f"{each}_false_true")
            )
            flag_type = next(given, None)
            yield tensor["name"], f"TYPE_{flag_type.upper()}" if flag_type else control["data_type"]
