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

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

STOPPING = "the server is stopping"
_DECOUPLED = int(ModelTxnPropertyFlag.DECOUPLED)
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
        self._models: dict[tuple[str, str], Model] = {}

    def admit(self) -> Ticket:
        """A place for one request, to use in `with`."""
        if len(self.tickets) >= self.max_requests:
            raise UnavailableError(
                f"the limit of {self.max_requests} requests in flight is reached"
            )
        return Ticket(self)

    def cancel_all(self) -> None:
        for ticket in list(self.tickets):
            ticket.cancel(UnavailableError(STOPPING))

    def find(self, name: str, version: str) -> tuple[Model, bool]:
        """A loaded model, and whether it is decoupled. Kept, since it caches its signature."""
        if (model := self._models.get((name, version))) is not None:
            try:
                return model, int(model.transaction_properties()) & _DECOUPLED != 0
            except TritonError:
                # It was unloaded, or belongs to an earlier run of the server.
                self._models.pop((name, version), None)
        model = model_of(self.server, name, version)
        is_decoupled = ModelTxnPropertyFlag.DECOUPLED in model.transaction_properties()
        if len(self._models) < _MAX_MODELS_KEPT:
            self._models[name, version] = model
        return model, is_decoupled


class Ticket:
    """One request in flight. Leaving `with` cancels it if it has not ended."""

    __slots__ = ("_cause", "_inference", "_responses", "_span", "is_decoupled")

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._responses: AsyncResponseIterator | None = None
        self._span: Span | None = None
        self._cause: Exception | None = None
        self.is_decoupled = False

    def __enter__(self) -> Ticket:
        self._inference.tickets.add(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._inference.tickets.discard(self)
        if self._responses is not None:
            self._responses.close()
        if self._span is not None:
            from .tracing import end_span

            end_span(self._span, error)
        if self._cause is not None and (error is None or isinstance(error, TritonError)):
            cause, self._cause = self._cause, None
            raise cause from None

    def cancel(self, cause: Exception) -> None:
        """End the wait for responses. The `with` block then raises `cause`."""
        if self._responses is not None:
            self._cause = cause
            self._responses.close()

    def submit(self, call: Call, headers: Headers, *, streams: bool) -> AsyncResponseIterator:
        model, self.is_decoupled = self._inference.find(call.model_name, call.model_version)
        if self.is_decoupled:
            if not streams:
                raise UnsupportedError(
                    f"model {model.name!r} has the decoupled transaction policy: "
                    "use generate_stream or a gRPC stream"
                )
            call.options["max_buffered"] = _MAX_BUFFERED
        if (tracer := self._inference.tracer) is None:
            self._responses = _submit(model, call)
        else:
            from .tracing import start_span, tracing

            self._span = start_span(tracer, headers)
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


def _submit(model: Model, call: Call) -> AsyncResponseIterator:
    try:
        return model.async_infer(inputs=call.inputs, **call.options)
    except InvalidArgumentError:
        priority = call.options.pop("priority", 0)
        if priority <= 0 or priority <= _priority_levels(model):
            raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(str(error)) from None
    # The protocol gives the default to a priority that the model lacks; `infer` refuses it.
    return _submit(model, call)


def _priority_levels(model: Model) -> int:
    return int(model.config().get("dynamic_batching", {}).get("priority_levels", 0)) or 2**64
