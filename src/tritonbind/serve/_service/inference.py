"""Submits the calls of network clients, and keeps count of those in flight."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ... import (
    AsyncResponseIterator,
    InferenceResponse,
    InvalidArgumentError,
    Model,
    ModelTxnPropertyFlag,
    Server,
    TritonError,
    UnavailableError,
    UnsupportedError,
)
from .._protocol.calls import Call
from .._protocol.headers import Headers
from .crowd import Crowd

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

    from ..._native import Burst

STOPPING = "the server is stopping"
_MAX_MODELS_KEPT = 4096
# Enough to keep a model busy. The bound in bytes is the `Backlog` that they go to.
_MAX_BUFFERED = 16


class Inference:
    """The way in for every inference request of one server's endpoints."""

    def __init__(self, server: Server, max_requests: int, tracer: Tracer | None) -> None:
        self.server = server
        self.max_requests = max_requests
        self.tracer = tracer
        self.tickets: set[Ticket] = set()
        # Those that were last seen to send one response, by name and version. Asking Triton for
        # each request would pass the GIL to a Python model and back.
        self.plain_models: dict[tuple[str, str], Crowd] = {}

    def cancel_all(self) -> None:
        for ticket in list(self.tickets):
            ticket.cancel(UnavailableError(STOPPING))


class Ticket:
    """The place of one request in flight. Leaving `with` cancels it if it has not ended."""

    __slots__ = ("_cause", "_inference", "_model_key", "_responses", "_span", "is_decoupled")

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._responses: AsyncResponseIterator | None = None
        self._span: Span | None = None
        self._cause: Exception | None = None
        self._model_key = "", ""
        self.is_decoupled = False

    def __enter__(self) -> Ticket:
        tickets, limit = self._inference.tickets, self._inference.max_requests
        if len(tickets) >= limit:
            raise UnavailableError(f"the limit of {limit} requests in flight is reached")
        tickets.add(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._inference.tickets.discard(self)
        if self._responses is not None:
            self._responses.close()
        if error is not None:
            self._inference.plain_models.pop(self._model_key, None)  # A reload may have changed it.
        if self._span is not None:
            from .tracing import end_span

            end_span(self._span, error)
        if self._cause is not None and (error is None or isinstance(error, TritonError)):
            cause, self._cause = self._cause, None
            raise cause from None

    def cancel(self, cause: Exception) -> None:
        """End the wait for responses. The `with` block then raises `cause`."""
        self._cause = cause
        if self._responses is not None:
            self._responses.close()

    def single(self, call: Call, headers: Headers) -> AsyncResponseIterator:
        """Submit to a model that is not decoupled, to await the `result()`."""
        known = self._inference.plain_models
        key = self._model_key = call.model_name, call.model_version
        if (crowd := known.get(key)) is not None:
            try:
                burst = crowd.burst(len(self._inference.tickets))
                return self._submit(crowd.model, call, headers, burst)
            except TritonError:
                if _is_loaded(crowd.model):  # If not, it may be of an earlier run of the server.
                    raise
        model = self._find(call)
        if self.is_decoupled:
            raise UnsupportedError(
                f"model {model.name!r} has the decoupled transaction policy: "
                "use generate_stream or a gRPC stream"
            )
        if len(known) < _MAX_MODELS_KEPT:
            known[key] = Crowd(model)
        return self._submit(model, call, headers)

    def stream(self, call: Call, headers: Headers) -> AsyncResponseIterator:
        """Submit to any model."""
        model = self._find(call)
        if self.is_decoupled:
            call.options["max_buffered"] = _MAX_BUFFERED
        return self._submit(model, call, headers)

    def _find(self, call: Call) -> Model:
        model = model_of(self._inference.server, call.model_name, call.model_version)
        self.is_decoupled = ModelTxnPropertyFlag.DECOUPLED in model.transaction_properties()
        return model

    def _submit(
        self, model: Model, call: Call, headers: Headers, burst: Burst | None = None
    ) -> AsyncResponseIterator:
        if self._cause is not None:
            raise self._cause
        if (tracer := self._inference.tracer) is None:
            self._responses = _submit(model, call, burst)
        else:
            from .tracing import start_span, tracing

            self._span = self._span or start_span(tracer, headers)
            with tracing(self._span, tracer, call):
                self._responses = _submit(model, call)
        return self._responses

    def is_end_marker(self, response: InferenceResponse) -> bool:
        """Whether a response says only that a decoupled model has finished."""
        is_empty = not response.outputs and not response.parameters
        return self.is_decoupled and response.final and is_empty


def model_of(server: Server, name: str, version: str) -> Model:
    if not version:
        return server.model(name)
    if not (version.isascii() and version.isdigit() and len(version) < 19):
        raise InvalidArgumentError(f"the model version {version!r} is not a whole number")
    return server.model(name, int(version))


def _is_loaded(model: Model) -> bool:
    try:
        model.transaction_properties()
    except TritonError:
        return False
    return True


def _submit(model: Model, call: Call, burst: Burst | None = None) -> AsyncResponseIterator:
    try:
        if burst is None:
            return model.async_infer(inputs=call.inputs, **call.options)
        request = model.create_request(inputs=call.inputs, **call.options) if call.options else None
        return model._submit(AsyncResponseIterator, request, call.inputs, True, burst)
    except InvalidArgumentError:
        priority = call.options.pop("priority", 0)
        if priority <= 0 or priority <= _priority_levels(model):
            raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(str(error)) from None
    # The protocol gives the default to a priority that the model lacks; `infer` refuses it.
    return _submit(model, call, burst)


def _priority_levels(model: Model) -> int:
    return int(model.config().get("dynamic_batching", {}).get("priority_levels", 0)) or 2**64
