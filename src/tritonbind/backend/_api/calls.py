"""What a model asks of its server: calls to other models, loads and unloads."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

from typing_extensions import Self

from ... import _native, capi
from ..._server import control
from ..._tensor import cuda
from ..._tensor.memory import allocate
from .errors import TritonError, TritonModelException, as_model_exception, code_of
from .place import Place, find_place
from .response import InferenceResponse
from .tensor import Tensor, View, named
from .text import Text, to_str

if TYPE_CHECKING:
    from ..._native import ResponseFields


@dataclasses.dataclass
class Call:
    """A request without its inputs."""

    model_name: str
    model_version: int
    request_id: str
    correlation_id: int | str
    flags: int
    timeout: int
    parameters: dict[str, str | int | float | bool]
    outputs: set[str]
    output_memory: tuple[capi.MemoryType, int] | None = None


class ResponseIterator:
    """The responses of a call with `decoupled=True`, for `for` or `async for`.

    The last one may be empty. A loop that was left goes on where it stopped; once all have been
    read, the next loop starts over. Dropping a half-read iterator cancels the call.
    """

    def __init__(self, source: _native.Stream | InferenceResponse) -> None:
        self._stream = source if isinstance(source, _native.Stream) else None
        self._responses = [source] if isinstance(source, InferenceResponse) else []
        self._position = 0
        self._lock = threading.Lock()

    def __iter__(self) -> Self:
        if self._is_finished() and self._position == len(self._responses):
            self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        with self._lock:
            if self._position == len(self._responses) and not self._fetch(None):
                raise StopIteration
            self._position += 1
            return self._responses[self._position - 1]

    def __aiter__(self) -> Self:
        return self.__iter__()

    async def __anext__(self) -> InferenceResponse:
        await self._started()
        response = next(self, None)
        if response is None:
            raise StopAsyncIteration
        return response

    def cancel(self) -> None:
        """Ask the model to stop. Its remaining responses can still be read."""
        if self._stream is not None:
            self._stream.cancel()

    def _is_finished(self) -> bool:
        return self._stream is None or self._stream.finished

    def _fetch(self, timeout: float | None) -> bool:
        fields = None if self._stream is None else self._stream.take(View, timeout)
        if fields is not None:
            self._responses.append(_to_response(fields))
        return fields is not None

    async def _started(self) -> Self:
        """Wait until `next` would not block."""
        from ..._aio.wakeup import readable

        while self._position == len(self._responses) and not self._is_finished():
            if self._stream is not None and not self._fetch(0):
                await readable(self._stream)
        return self

    def _only(self) -> InferenceResponse:
        """The answer of a model that is not decoupled, which may send FINAL apart from it."""
        while self._fetch(None):
            pass
        return self._responses[-1 if self._responses[-1].has_error() else 0]

    async def _async_only(self) -> InferenceResponse:
        async for _ in self:
            pass
        return self._only()


def _to_response(fields: ResponseFields[View]) -> InferenceResponse:
    _, _, parameters, outputs, error, _, _ = fields
    if error is not None:
        return _to_failure(error)
    return InferenceResponse([named(*output) for output in outputs.items()], None, parameters)


def _to_failure(error: capi.TritonError) -> InferenceResponse:
    return InferenceResponse(error=TritonError(str(error), code_of(error)))


def start_call(
    place: Place | None,
    call: Call,
    inputs: list[Tensor],
    parent: _native.TraceParent | None,
    decoupled: bool,
) -> ResponseIterator:
    """Submit a request. If Triton refuses it, its one response has the error."""
    if not _required(place).is_serving:
        raise TritonModelException("other models cannot be called during initialize or finalize")
    views = {tensor._name: tensor._view for tensor in inputs}
    model = call.model_name, call.model_version
    try:
        server = _server_of(place)
        if len(views) < len(inputs):
            raise capi.InvalidArgumentError("two inputs have the same name")
        policy, _ = server.model_transaction_properties(*model)
        if policy & capi.ModelTxnPropertyFlag.DECOUPLED and not decoupled:
            raise capi.InvalidArgumentError(
                f"model {call.model_name!r} is decoupled: call it with decoupled=True"
            )
        settings = _native.RequestSettings(
            request_id=call.request_id,
            flags=call.flags,
            correlation_id=call.correlation_id,
            timeout=call.timeout,
            parameters=call.parameters,
            outputs=call.outputs,
        )
        allocator = call.output_memory and _allocator_for(*call.output_memory)
        stream, _ = _native.submit_with(
            server, *model, views, _never_converted, settings, allocator, parent=parent
        )
    except capi.TritonError as error:
        return ResponseIterator(_to_failure(error))
    return ResponseIterator(stream)


def _allocator_for(memory_type: capi.MemoryType, device: int) -> capi.ResponseAllocator | None:
    """Only a preference: without that GPU, the outputs go to host memory."""
    if memory_type != capi.MemoryType.GPU or device >= cuda.device_count():
        return None

    def alloc_fn(
        allocator: capi.ResponseAllocator, name: str, size: int, *_: object
    ) -> tuple[View, None, capi.MemoryType, int]:
        buffer = allocate(size, capi.MemoryType.GPU, device)
        return View(capi.DataType.UINT8, (size,), buffer), None, buffer.memory_type, device

    return capi.ResponseAllocator(alloc_fn)


def _never_converted(name: str, value: object) -> NoReturn:
    raise TypeError(f"input {name!r} is not a tensor")


def _required(place: Place | None) -> Place:
    if place is None:
        raise TritonModelException("this works only in a model that a server has loaded")
    return place


def _server_of(place: Place | None) -> capi.Server:
    server = _native.server_at(_required(place).server_address)
    if server is None:
        raise capi.UnavailableError("the server is still starting, or has been closed")
    return server


def get_model_dir() -> str:
    """The folder of the running model's version."""
    return _required(find_place()).version_directory


def load_model(
    model_name: Text, config: Text = "", files: Mapping[str, bytes] | None = None
) -> None:
    """Load a model, in explicit mode. `config` is JSON; `files` has keys like `file:1/model.py`."""
    with as_model_exception():
        parameters = control.load_parameters(files, to_str(config, "config") or None, None)
        control.load(_server_of(find_place()), to_str(model_name, "model_name"), parameters)


def unload_model(model_name: Text, unload_dependents: bool = False) -> None:
    """Start to unload a model, in explicit mode."""
    model_name = to_str(model_name, "model_name")
    with as_model_exception():
        server = _server_of(find_place())
        if unload_dependents:
            server.unload_model_and_dependents(model_name)
        else:
            server.unload_model(model_name)


def is_model_ready(model_name: Text, model_version: Text | int = "") -> bool:
    """Whether a model can take requests. The default version is the latest."""
    model_name = to_str(model_name, "model_name")
    try:
        version = int(model_version or -1)
    except ValueError:
        raise TritonModelException(f"{model_version!r} is not a model version") from None
    with as_model_exception():
        server = _server_of(find_place())
        is_loaded = server.model_is_ready(model_name, version)
        return is_loaded and _native.instances_are_ready(server, model_name, version)
