"""An ONNX Runtime session as an `ArrayModel`."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from _tritonbind_model.outputs import states
from _tritonbind_model.place import Place

from ....capi import CancelledError, InternalError, InvalidArgumentError
from ..arrays.config import Config, output_dims
from ..arrays.graph import Graph
from ..arrays.inputs import decode_texts, scalar_values, unwrap_scalars
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, requested_outputs, to_tensor
from ..arrays.runner import ArrayRunner
from . import values
from .session import onnxruntime, run_options

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Refusal = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument


class SessionModel(ArrayModel):
    """Each run computes only the outputs that its requests ask for."""

    def __init__(self, session: Any, graph: Graph, config: Config) -> None:
        self._run = session.run
        if values.has_bfloat16(graph):
            self._run = functools.partial(values.run_with_bfloat16, session)
        self.options = run_options(config)

        inputs = graph.inputs | graph.initializers
        self._texts = [name for name, port in inputs.items() if port.data_type == "TYPE_STRING"]
        self._scalars = [name for name, port in inputs.items() if port.is_scalar]
        self._states = [state["output_name"] for state in states(config)]
        self._outputs = list(output_dims(config))

    def prepare(self, request: Request) -> Hashable:
        if self._texts:  # ONNX Runtime would take `bytes` for their `repr`.
            decode_texts(self._texts, request.arrays)
        return scalar_values(self._scalars, request.arrays) if self._scalars else None

    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        names = self._outputs if len(self._outputs) == 1 else self._wanted(requests)
        if self._scalars:
            unwrap_scalars(self._scalars, arrays)
        try:
            return dict(zip(names, self._run(names, arrays, self.options), strict=True))
        except _Refusal as error:
            raise InvalidArgumentError(str(error)) from None
        except Exception:
            if self.options.terminate:
                raise CancelledError("the server was stopped before the model finished") from None
            raise

    def to_outputs(self, result: dict[str, NDArray[Any] | None]) -> Outputs:
        outputs = {}
        for name, array in result.items():
            if array is None:
                raise InternalError(f"the graph left its optional output {name!r} empty")
            outputs[name] = to_tensor(array)
        return outputs

    def _wanted(self, requests: list[Request]) -> list[str]:
        wanted = requested_outputs(requests).union(self._states)
        # The sequence batcher's padding wants nothing, and to ONNX Runtime that means everything.
        return [name for name in self._outputs if name in wanted] or self._outputs


class SessionRunner(ArrayRunner):
    def __init__(self, model: SessionModel, config: Config, place: Place) -> None:
        super().__init__(model, config, place)
        # Not the model, whose session must go as soon as the instance is finalised.
        self._options = model.options

    def interrupt(self) -> None:
        """End the run under way, between two nodes, and every later one. Any thread may call it."""
        self._options.terminate = True
