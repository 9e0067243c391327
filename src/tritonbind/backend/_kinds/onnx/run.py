"""An ONNX Runtime session as an `ArrayModel`."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from _tritonbind_model.outputs import states
from _tritonbind_model.place import Place

from ....capi import CancelledError, InternalError, InvalidArgumentError
from ..arrays.config import output_dims
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, to_tensor
from ..arrays.runner import ArrayRunner
from . import values
from .config import Config
from .graph import Graph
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
        self._options = run_options(config)

        inputs = graph.inputs | graph.initializers
        self._texts = [name for name, port in inputs.items() if port.data_type == "TYPE_STRING"]
        self._scalars = [name for name, port in inputs.items() if port.is_scalar]
        self._states = [state["output_name"] for state in states(config)]
        self._outputs = list(output_dims(config))

    def prepare(self, request: Request) -> Hashable:
        """A run has one value for each scalar, so only requests that agree on them are merged."""
        arrays = request.arrays
        for name in self._texts:
            if name in arrays:
                arrays[name] = values.to_text(name, arrays[name])
        if not self._scalars:
            return None
        return tuple(_only_value(name, arrays[name]) for name in self._scalars if name in arrays)

    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        names = self._outputs if len(self._outputs) == 1 else self._wanted(requests)
        for name in self._scalars:
            if name in arrays:
                arrays[name] = arrays[name].ravel()[:1].reshape(())
        try:
            return zip(names, self._run(names, arrays, self._options), strict=True)
        except _Refusal as error:
            raise InvalidArgumentError(str(error)) from None
        except Exception:
            if self._options.terminate:
                raise CancelledError("the server was stopped before the model finished") from None
            raise

    def interrupt(self) -> None:
        """End the run under way, between two nodes, and every later one."""
        self._options.terminate = True

    def to_outputs(self, result: Iterable[tuple[str, NDArray[Any] | None]]) -> Outputs:
        outputs = {}
        for name, array in result:
            if array is None:
                raise InternalError(f"the graph left its optional output {name!r} empty")
            outputs[name] = to_tensor(array)
        return outputs

    def _wanted(self, requests: list[Request]) -> list[str]:
        wanted = set(self._states).union(*(each.served.details()[5] for each in requests))
        # The sequence batcher's padding wants nothing, and to ONNX Runtime that means everything.
        return [name for name in self._outputs if name in wanted] or self._outputs


class SessionRunner(ArrayRunner):
    def __init__(self, model: SessionModel, config: Config, place: Place) -> None:
        super().__init__(model, config, place)
        # A cancelling stop calls it, from another thread.
        self.interrupt = model.interrupt


def _only_value(name: str, array: NDArray[Any]) -> str:
    """As text, which tells -0.0 from 0.0, and finds NaN equal to itself."""
    distinct = set(map(repr, array.ravel().tolist()))
    if len(distinct) != 1:
        raise InvalidArgumentError(
            f"input {name!r} is a scalar in the graph, so all rows need one and the same value"
        )
    return distinct.pop()
