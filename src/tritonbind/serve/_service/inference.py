"""Submits the calls of network clients, and keeps count of those in flight."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from ... import (
    AsyncResponseIterator,
    InferenceResponse,
    InvalidArgumentError,
    Model,
    Server,
    TritonError,
    UnavailableError,
    UnsupportedError,
)
from ..._model.gathering import Gatherer
from ..._model.model import signature_now
from ..._server.server import control_of
from .._protocol.calls import InferCall, size_of
from .._protocol.headers import Headers
from .._protocol.limits import MAX_INLINE, Limits
from . import monitoring
from .buffers import Buffers, Lease

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_Result = TypeVar("_Result")
Encode = Callable[..., bytes]

STOPPING = "the server is stopping"
_MAX_MODELS_KEPT = 4096
# Enough to keep a model busy. The bound in bytes is the `SendQueue` that they go to.
_MAX_BUFFERED = 16
# These give a model nothing but its inputs.
_BACKENDS_WITHOUT_PARAMETERS = ("tritonbind", "onnxruntime", "pytorch", "fil")

_all: weakref.WeakSet[Inference] = weakref.WeakSet()
monitoring.in_flight.set_function(lambda: sum(len(each.tickets) for each in _all))


class Inference:
    """The way in for every inference request of one server's endpoints."""

    def __init__(self, server: Server, limits: Limits, tracer: Tracer | None) -> None:
        self.server = server
        self.limits = limits
        self.buffers = Buffers(limits.buffer_size)
        self.tracer = tracer
        self.tickets: set[Ticket] = set()
        _all.add(self)
        # The later steps of sequences, which count only as bytes.
        self.steps: set[Ticket] = set()
        self._descriptions: tuple[object, dict[object, Any]] = None, {}
        # Few, since they compete with the event loop for the GIL, and each needs much memory.
        self._converters = ThreadPoolExecutor(2, "tritonbind-convert")

    def described(self, name: str, version: str, describe: Callable[[Model], _Result]) -> _Result:
        """What `describe` says of a model, which is kept until any model changes.

        To ask Triton for each request would pass the GIL to a Python model and back.
        """
        generation = control_of(self.server).generation()
        known_at, known = self._descriptions
        if known_at != generation or len(known) > _MAX_MODELS_KEPT:
            self._descriptions = _, known = generation, {}
        if (key := (name, version, describe)) not in known:
            known[key] = describe(model_of(self.server, name, version))
        description: _Result = known[key]
        return description

    def cancel_all(self) -> None:
        for ticket in [*self.tickets, *self.steps]:
            ticket.close(UnavailableError(STOPPING))

    def close(self) -> None:
        self._converters.shutdown(wait=False, cancel_futures=True)

    async def convert(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """Decode or encode something large, while the event loop goes on."""
        return await asyncio.get_running_loop().run_in_executor(self._converters, work, *arguments)


class Ticket(Lease):
    """The place and the bytes of one request in flight, which may make several calls.

    Leaving `with` cancels a request that has not ended. It keeps both until Triton has ended it.
    """

    __slots__ = (
        "_cause",
        "_draining",
        "_inference",
        "_is_step",
        "_is_unfinished_stream",
        "_responses",
        "_span",
        "is_decoupled",
    )

    def __init__(self, inference: Inference, is_step: bool = False) -> None:
        Lease.__init__(self, inference.buffers)
        self._inference = inference
        self._is_step = is_step
        self._responses: list[AsyncResponseIterator] = []
        self._span: Span | None = None
        self._cause: Exception | None = None
        self._is_unfinished_stream = False
        self.is_decoupled = False

    def __enter__(self) -> Ticket:
        inference = self._inference
        if self._is_step:
            inference.steps.add(self)
        elif len(inference.tickets) < (limit := inference.limits.max_requests):
            inference.tickets.add(self)
        else:
            raise UnavailableError(f"the limit of {limit} requests in flight is reached")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        may_run_on = error is not None or self._is_unfinished_stream
        if may_run_on and self._responses and not isinstance(error, GeneratorExit):
            for responses in self._responses:
                responses.cancel()
            self._draining = asyncio.create_task(_drain(self._responses))
            self._draining.add_done_callback(self._leave)
        else:
            self._leave()
        if self._span is not None:
            from .tracing import end_span

            end_span(self._span, error)
        if self._cause is not None and (error is None or isinstance(error, TritonError)):
            cause, self._cause = self._cause, None
            raise cause from None

    def _leave(self, _: object = None) -> None:
        (self._inference.steps if self._is_step else self._inference.tickets).discard(self)
        for responses in self._responses:
            responses.close()
        self.release()

    def cancel(self, cause: Exception) -> None:
        """Ask the model to stop. Once it has, the `with` block raises `cause`."""
        self._cause = cause
        for responses in self._responses:
            responses.cancel()

    def close(self, cause: Exception) -> None:
        """Like `cancel`, but with no wait for the model."""
        self._cause = cause
        for responses in self._responses:
            responses.close()

    def require_wanted(self) -> None:
        if self._cause is not None:
            raise self._cause

    def forget_answered(self) -> None:
        """Every call so far has had its response."""
        self._responses = []

    def single(self, call: InferCall, headers: Headers) -> AsyncResponseIterator:
        """Submit to a model that is not decoupled, to await the `result()`."""
        gatherer = self._inference.described(call.model_name, call.model_version, _gatherer)
        return self._submit(gatherer.model, call, headers, gatherer)

    async def answer(self, call: InferCall, headers: Headers) -> InferenceResponse:
        responses = self.single(call, headers)
        await asyncio.sleep(0)  # By then a quick model has answered, and nothing has to wake us.
        return await responses.result()

    async def encoded(self, encode: Encode, response: InferenceResponse, *more: object) -> bytes:
        """A large one is encoded on a thread, which counts its pieces through `hold`."""
        self.hold(size := size_of(response))
        if size <= MAX_INLINE:
            return encode(response, *more)
        return await self._inference.convert(lambda: encode(response, *more, hold=self.hold))

    def stream(self, call: InferCall, headers: Headers) -> AsyncIterator[InferenceResponse]:
        """Submit to any model. Errors come as responses, and the last response is `final`."""
        model = model_of(self._inference.server, call.model_name, call.model_version)
        self.is_decoupled = signature_now(model).is_decoupled
        call.options["raise_on_error"] = False
        if self.is_decoupled:
            call.options["max_buffered"] = _MAX_BUFFERED
        responses = self._submit(model, call, headers)
        self._is_unfinished_stream = True
        return self._read(responses)

    async def _read(self, responses: AsyncResponseIterator) -> AsyncIterator[InferenceResponse]:
        async for response in responses:
            # Even a model that is not decoupled may send FINAL apart from its response.
            response.final |= not self.is_decoupled
            self._is_unfinished_stream = not response.final
            if self._cause is None:
                yield response
            if response.final:
                return

    def _submit(
        self, model: Model, call: InferCall, headers: Headers, gatherer: Gatherer | None = None
    ) -> AsyncResponseIterator:
        self.require_wanted()
        if (tracer := self._inference.tracer) is None:
            responses = _submit(model, call, gatherer)
        else:
            from .tracing import start_span, tracing

            self._span = self._span or start_span(tracer, headers)
            with tracing(self._span, tracer, call):
                responses = _submit(model, call)
        self._responses.append(responses)
        return responses


def _gatherer(model: Model) -> Gatherer:
    if signature_now(model).is_decoupled:
        raise UnsupportedError(
            f"model {model.name!r} has the decoupled transaction policy: "
            "use generate_stream or a gRPC stream"
        )
    return Gatherer(model)


async def _drain(calls: list[AsyncResponseIterator]) -> None:
    for responses in calls:
        while True:
            try:
                await anext(responses)
            except TritonError:
                pass
            except StopAsyncIteration:
                break


def model_of(server: Server, name: str, version: str) -> Model:
    if not version:
        return server.model(name)
    if not (version.isascii() and version.isdigit() and len(version) < 64 and int(version) < 2**63):
        raise InvalidArgumentError(f"the model version {version!r} is no whole number below 2**63")
    return server.model(name, int(version))


def reads_parameters(model: Model) -> bool:
    """Whether a request's parameters can reach any code of the model, or of its steps."""
    configs = signature_now(model).scheduling.configs
    return any(each.get("backend") not in _BACKENDS_WITHOUT_PARAMETERS for each in configs)


def _submit(
    model: Model, call: InferCall, gatherer: Gatherer | None = None
) -> AsyncResponseIterator:
    try:
        if gatherer is None:
            return model.async_infer(inputs=call.inputs, **call.options)
        return gatherer.submit(call.inputs, call.options, call.trickles)
    except InvalidArgumentError:
        priority = call.options.pop("priority", 0)
        if priority <= 0 or priority <= (signature_now(model).priority_levels or priority):
            raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(str(error)) from None
    # The protocol gives the default to a priority that the model lacks; `infer` refuses it.
    return _submit(model, call, gatherer)
