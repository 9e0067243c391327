"""The `Host` of models in this process: tritonbind's own client, in the port's terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from _tritonbind_model.data import Data, Raw
from _tritonbind_model.failure import code_of
from _tritonbind_model.port import Call, NamedData, Reply, Served

from ... import _native, capi
from ..._aio.wakeup import readable
from ..._model.model import Model, signature_now
from ..._model.request import InferenceRequest
from ..._model.streams import ResponseIterator
from ..._server import control
from ..._server.parameters import load_parameters
from ..._tensor import cuda
from ..._tensor.memory import bytes_of
from ..._tensor.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class ServerHost:
    """Knows its server by address, since a model must not keep its server alive."""

    _address: int
    _model_name: str = dataclasses.field(compare=False)

    def call(
        self, call: Call, inputs: NamedData, parent: Served | None, decoupled: bool, lends: bool
    ) -> _Replies:
        model = Model(self, call.model_name, call.model_version)
        signature = signature_now(model)
        if signature.is_decoupled and not decoupled:
            raise capi.InvalidArgumentError(
                f"model {call.model_name!r} is decoupled: call it with decoupled=True"
            )
        tensors: dict[str, Any] = {name: _to_tensor(data, lends) for name, data in inputs}
        settings = call.request_id, call.flags, call.correlation_id, call.timeout, call.parameters
        wants_all = not call.outputs or call.outputs == signature.outputs.keys()
        if wants_all and not (any(settings) or call.output_memory or parent):
            return _Replies(model.infer(None, False, inputs=tensors))
        request = InferenceRequest(
            model,
            call.request_id,
            call.flags,
            call.correlation_id,
            timeout=call.timeout,
            inputs=tensors,
            parameters=dict(call.parameters),
            output_memory_type=_gpu_or_none(call.output_memory),
            requested_outputs=call.outputs or None,
            trace=cast(Any, parent),
        )
        return _Replies(model.infer(request, raise_on_error=False))

    def load(self, name: str, config: str, files: Mapping[str, bytes] | None) -> None:
        parameters = load_parameters(files, config or None, None)
        control.load(self._running(), name, parameters, self._model_name)

    def unload(self, name: str, with_dependents: bool) -> None:
        control.unload(self._running(), name, with_dependents, self._model_name)

    def is_ready(self, name: str, version: int) -> bool:
        return Model(self, name, version).ready()

    def config(self, name: str, version: int) -> Mapping[str, Any]:
        return Model(self, name, version).config()

    def is_stopping(self) -> bool:
        return _native.stop_timeout(self._address) is not None

    def exit_timeout(self) -> int | None:
        timeout = _native.stop_timeout(self._address)
        return _native.exit_timeout(self._address) if timeout is None else timeout

    def count_serving(self, name: str, version: int) -> int | None:
        try:
            rows = _native.model_index(self._running())
        except capi.TritonError:
            return None
        states = [(row["name"], row.get("version"), row.get("state")) for row in rows]
        return sum(states.count((name, str(version), each)) for each in ("READY", "LOADING"))

    def _running(self) -> capi.Server:
        core = _native.server_at(self._address)
        if core is None:
            raise capi.UnavailableError("the server is still starting, or has been closed")
        return core


class _Replies:
    def __init__(self, responses: ResponseIterator) -> None:
        self._responses = responses

    def take(self) -> tuple[Reply | None, bool]:
        response = next(self._responses, None)
        if response is None:
            return None, True
        failure = response.error
        error = None if failure is None else (int(code_of(failure)), str(failure))
        outputs = [(name, _to_data(tensor)) for name, tensor in response.outputs.items()]
        return (outputs, error, response.parameters), response.final

    async def wait(self) -> None:
        await readable(self._responses._stream)

    def cancel(self) -> None:
        self._responses.cancel()


def _to_tensor(data: Data, lends: bool) -> Tensor:
    """`infer` lends a `Tensor` as it is."""
    if not isinstance(data, Raw):
        return _native.import_tensor(Tensor, data if lends else data.copy())
    memory = data.memory if lends or data.is_on_gpu else bytearray(data.memory)
    return Tensor(capi.DataType(data.data_type), data.shape, memory)


def _to_data(tensor: Tensor) -> Data:
    if (array := _native.array_over(tensor)) is not None:
        return array
    if tensor.memory_type is capi.MemoryType.GPU:
        return Raw(tensor.data_type, tensor.shape, tensor, is_on_gpu=True)
    return Raw(tensor.data_type, tensor.shape, bytes_of(tensor))


def _gpu_or_none(preferred: tuple[int, int] | None) -> str | None:
    """Only a preference: without that GPU, the outputs go to host memory."""
    memory_type, device = preferred or (capi.MemoryType.CPU, 0)
    is_there = memory_type == capi.MemoryType.GPU and device < cuda.device_count()
    return f"gpu:{device}" if is_there else None
