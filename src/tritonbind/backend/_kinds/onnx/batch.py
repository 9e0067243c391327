"""Answers each batch of requests with one run of a session."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ....capi import InvalidArgumentError
from ..._api.errors import TritonError, TritonModelException
from ..._api.request import InferenceRequest
from ..._api.response import InferenceResponse
from ..._api.tensor import Tensor
from ..._outputs import states
from ..batching import Batching, model_dims
from . import values
from .config import Config
from .graph import Graph
from .session import onnxruntime, run_options

if TYPE_CHECKING:
    from numpy.typing import NDArray


class BatchRunner:
    """A session in the role of a `TritonPythonModel`."""

    def __init__(self, session: Any, graph: Graph, config: Config) -> None:
        self._config = config
        self._run = session.run
        if values.has_bfloat16(graph):
            self._run = functools.partial(values.run_with_bfloat16, session)
        self._options = run_options(config)
        self._batching = Batching(config)

        inputs = graph.inputs | graph.initializers
        self._texts = {name for name, port in inputs.items() if port.data_type == "TYPE_STRING"}
        self._scalars = [name for name, port in inputs.items() if not port.dims]

        self._states = [state["output_name"] for state in states(config)]
        self._dims = {state["output_name"]: state["dims"] for state in states(config)}
        self._dims |= {output["name"]: model_dims(output) for output in config["output"]}
        self._outputs = list(self._dims)

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        """The responses. A request with bad text fails alone."""
        if not self._texts:
            return self._respond(requests)
        refusals = [self._decode(request) for request in requests]
        good = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
        responses = iter(self._respond(good) if good else ())
        return [refusal or next(responses) for refusal in refusals]

    def _decode(self, request: InferenceRequest) -> InferenceResponse | None:
        try:
            for tensor in request._inputs:
                if tensor._name in self._texts:
                    tensor._array = values.to_text(tensor._name, tensor.as_numpy())
        except InvalidArgumentError as error:
            return InferenceResponse(error=TritonError(str(error), TritonError.INVALID_ARG))
        return None

    def _respond(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        names = self._outputs if len(self._outputs) == 1 else self._wanted(requests)
        feed = self._feed(requests)
        try:
            arrays = self._run(names, feed, self._options)
        except Exception as error:
            return [InferenceResponse(error=self._to_error(error))] * len(requests)
        tensors = list(map(self._to_tensor, names, arrays))
        if self._batching.is_whole(requests):
            return [InferenceResponse(tensors)]
        return [*map(InferenceResponse, self._batching.deal(tensors, requests))]

    def _wanted(self, requests: list[InferenceRequest]) -> list[str]:
        wanted = set(self._states).union(*(each.requested_output_names() for each in requests))
        # The sequence batcher's padding wants nothing, and to ONNX Runtime that means everything.
        return [name for name in self._outputs if name in wanted] or self._outputs

    def _feed(self, requests: list[InferenceRequest]) -> dict[str, NDArray[Any]]:
        feed = self._batching.stack(requests)
        for name in self._scalars:
            if name in feed:
                feed[name] = feed[name].reshape(())
        return feed

    def _to_tensor(self, name: str, array: NDArray[Any] | None) -> Tensor:
        if array is None:
            raise TritonModelException(f"the graph left its optional output {name!r} empty")
        return Tensor(name, array if array.ndim else array.reshape(self._dims[name]))

    def _to_error(self, error: Exception) -> TritonError:
        """Without a traceback, which would show only tritonbind's own frames."""
        is_refusal = isinstance(error, onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument)
        code = TritonError.INVALID_ARG if is_refusal else TritonError.INTERNAL
        return TritonError(f"model {self._config['name']!r} failed: {error}", code)
