"""Requests: those that a model is given, and those that it makes to other models."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import operator
from collections.abc import Iterable
from typing import Any, Final, Literal, overload

from ..data import Raw
from ..enums import MemoryType
from ..place import Place, find_place
from ..port import Call, Served
from . import MaybeNone
from .calls import ResponseIterator, start_call
from .errors import TritonModelException
from .response import InferenceResponse, InferenceResponseSender, Parameters, checked_parameters
from .tensor import Tensor, require_tensors
from .text import Text, to_str

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START: Final = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END: Final = 2
TRITONSERVER_REQUEST_RELEASE_ALL: Final = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE: Final = 2
TRITONSERVER_MEMORY_CPU: Final = MemoryType.CPU
TRITONSERVER_MEMORY_GPU: Final = MemoryType.GPU

_new = object.__new__
# For required arguments that follow optional ones.
_REQUIRED: Any = object()


@dataclasses.dataclass(frozen=True)
class PreferredMemory:
    """Where the outputs of a call to another model should be put."""

    preferred_memory_type: MemoryType
    preferred_device_id: int = 0


class InferenceTrace:
    """A request's trace. Give it to a call to another model, to trace that call as its child."""

    def __init__(self, parent: Served | None = None, context: str = "") -> None:
        self._parent = parent
        self._context = context

    def get_context(self) -> str | None:
        """The context that the trace's maker set, such as OpenTelemetry's, or None."""
        return self._context or None


class InferenceRequest:
    """A request given to `execute`, or one built to call another model or to test this one."""

    # `to_requests` sets these too. All but the inputs is read when it is first asked for.
    __slots__ = ("__dict__", "__weakref__", "_inputs", "_known_call", "_place", "_served")
    _inputs: list[Tensor]
    _known_call: Call | None
    _place: Place | None
    _served: Served | None
    _sender: InferenceResponseSender | None = None
    _trace: InferenceTrace | None = None

    def __init__(
        self,
        request_id: Text = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = _REQUIRED,
        requested_output_names: Iterable[Text] = _REQUIRED,
        model_name: Text = _REQUIRED,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        if any(value is _REQUIRED for value in (inputs, requested_output_names, model_name)):
            raise TypeError("a request needs inputs, requested_output_names and model_name")
        if isinstance(requested_output_names, Text):
            raise TypeError("requested_output_names must be a list of names, not one str")
        if not isinstance(correlation_id, int | str):
            raise TritonModelException(f"correlation_id must be int or str: {correlation_id!r}")
        self._inputs = list(inputs)
        require_tensors(self._inputs, "inputs")
        outputs = {to_str(name, "an output name") for name in requested_output_names}
        if "" in outputs:
            raise TritonModelException("requested_output_names must not contain an empty name")
        self._served = None
        self._place = find_place()
        self._trace = trace
        self._known_call = Call(
            to_str(model_name, "model_name"),
            operator.index(model_version),
            to_str(request_id, "request_id"),
            correlation_id,
            operator.index(flags),
            operator.index(timeout),
            checked_parameters({} if parameters is None else parameters),
            outputs,
            None if preferred_memory is None else dataclasses.astuple(preferred_memory),
        )

    @property
    def _call(self) -> Call:
        if self._known_call is None:
            assert self._served is not None and self._place is not None
            details = self._served.details()
            name, version = self._place.model_name, self._place.model_version
            # First, since another thread that finds the call expects the trace.
            self._trace = InferenceTrace(self._served, details[6])
            self._known_call = Call(name, version, *details[:5], set(details[5]))
        return self._known_call

    def inputs(self) -> list[Tensor]:
        """The input tensors."""
        return self._inputs.copy()

    def request_id(self) -> str:
        """The client's id for the request, or an empty string."""
        return self._call.request_id

    def correlation_id(self) -> int | str:
        """The id of the request's sequence, or 0."""
        return self._call.correlation_id

    def flags(self) -> int:
        """The bits `TRITONSERVER_REQUEST_FLAG_SEQUENCE_START` and `..._END`."""
        return self._call.flags

    def set_flags(self, flags: int) -> None:
        """Set the flags for the next `exec`."""
        self._call.flags = flags

    def timeout(self) -> int:
        """The time limit in microseconds, or 0."""
        return self._call.timeout

    def parameters(self) -> str:
        """The parameters, as JSON."""
        return json.dumps(self._call.parameters)

    def requested_output_names(self) -> set[str]:
        """The outputs that the client wants. Others are left out of the response."""
        return self._call.outputs.copy()

    def trace(self) -> InferenceTrace:
        """The trace, which is empty if the request is not traced."""
        _ = self._call
        return self._trace or InferenceTrace()

    def is_cancelled(self) -> bool:
        """Whether the client has cancelled the request."""
        return self._served is not None and self._served.is_cancelled()

    def set_release_flags(self, flags: int) -> None:
        """With `TRITONSERVER_REQUEST_RELEASE_RESCHEDULE`, have `execute` get the request again."""
        if flags not in (TRITONSERVER_REQUEST_RELEASE_ALL, TRITONSERVER_REQUEST_RELEASE_RESCHEDULE):
            raise TritonModelException(f"release flags must be ALL or RESCHEDULE, not {flags!r}")
        if self._served is not None:
            self._served.wants_reschedule = flags == TRITONSERVER_REQUEST_RELEASE_RESCHEDULE

    def get_response_sender(self) -> InferenceResponseSender:
        """The sender of this request's responses. A model that is not decoupled may send one."""
        if self._sender is None:
            if self._served is None and self._place is not None:
                raise TritonModelException("a request to another model has no response sender")
            self._sender = InferenceResponseSender(self._served)
        return self._sender

    @overload
    def exec(self, decoupled: Literal[False] = False) -> InferenceResponse: ...
    @overload
    def exec(self, decoupled: Literal[True]) -> ResponseIterator: ...
    @overload
    def exec(self, decoupled: bool) -> InferenceResponse | ResponseIterator: ...
    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        """Call the model. A failure comes back as a response with an error."""
        responses = self._start(decoupled, lends=not decoupled)
        return responses if decoupled else responses._only()

    @overload
    def async_exec(
        self, decoupled: Literal[False] = False
    ) -> asyncio.Future[InferenceResponse]: ...
    @overload
    def async_exec(self, decoupled: Literal[True]) -> asyncio.Future[ResponseIterator]: ...
    @overload
    def async_exec(self, decoupled: bool) -> asyncio.Future[Any]: ...
    def async_exec(self, decoupled: bool = False) -> asyncio.Future[Any]:
        """`exec`, without blocking the event loop. The call starts at once."""
        loop = asyncio.get_running_loop()
        responses = self._start(decoupled, lends=False)
        return loop.create_task(responses._started() if decoupled else responses._async_only())

    def _start(self, decoupled: bool, *, lends: bool) -> ResponseIterator:
        place = self._place or find_place()
        return start_call(place, self._call, self._inputs, self.trace()._parent, decoupled, lends)

    def __repr__(self) -> str:
        return f"InferenceRequest({self._call.model_name!r}, {self._inputs})"


def to_requests(batch: Iterable[Served], place: Place) -> list[InferenceRequest]:
    """A batch as `execute` gets it."""
    # Plain loops: before CPython 3.12 a comprehension costs a call, and most batches are of one.
    requests = []
    for served in batch:
        request = _new(InferenceRequest)
        request._served = served
        request._place = place
        request._known_call = None
        request._inputs = inputs = []
        for name, data in served.take_inputs(Raw):
            tensor = _new(Tensor)
            tensor._name, tensor._data, tensor._array = name, data, None
            inputs.append(tensor)
        requests.append(request)
    return requests


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | MaybeNone:
    """The input of that name, or None."""
    if type(inference_request) is InferenceRequest:
        # Nearly every model calls this for each input, so it spares the method calls.
        for tensor in inference_request._inputs:
            if tensor._name == name:
                return tensor
        return None
    for tensor in inference_request.inputs():
        if tensor.name() == name:
            return tensor
    return None
