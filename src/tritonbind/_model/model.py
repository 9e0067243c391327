"""A model of a running server."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping
from typing import Any, Protocol, SupportsIndex, TypeVar, cast

from typing_extensions import Unpack

from .. import _native, capi
from .._arguments import to_version
from .._tensor.tensor import Tensor, TensorLike
from ..config import FullModelConfig, ModelMetadata, ModelState, Statistics
from .async_bulk import AsyncResponses
from .bulk import Responses, iter_rows
from .request import InferenceRequest, MapOptions, RequestOptions, shows_request_options
from .response import Classification, InferenceResponse
from .sequence import Sequence
from .signature import Signature, signature_of
from .streams import AsyncResponseIterator, ResponseIterator
from .submit import submit

_Iterator = TypeVar("_Iterator", ResponseIterator, AsyncResponseIterator)
_Parsed = TypeVar("_Parsed")


class ModelOwner(Protocol):
    """A `Server`, or the host of a model that calls another."""

    def _running(self) -> capi.Server: ...


class Model:
    """A model by name. With version -1 it follows whichever version is the latest."""

    name: str
    version: int
    state: ModelState | None
    """The state when `Server.models` listed it, such as "READY"."""
    reason: str | None
    """Why it was not ready then."""

    def __init__(
        self,
        server: ModelOwner,
        name: str,
        version: SupportsIndex | str = -1,
        state: ModelState | None = None,
        reason: str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the model name must be a str, not {type(name).__name__}")
        self._describe(name, to_version(version), state, reason, server, server._running())

    def _describe(
        self,
        name: str,
        version: int,
        state: ModelState | None,
        reason: str | None,
        owner: ModelOwner | None = None,
        server: capi.Server | None = None,
    ) -> None:
        self.name, self.version, self.state, self.reason = name, version, state, reason
        self._owner, self._server = owner, server
        # Not a method, since a cycle would put off stopping a server that was dropped.
        model_at = functools.partial(_described, name, state, reason, owner, server)
        self._responses = _native.ResponseFactory(
            InferenceResponse, Tensor, Classification, model_at
        )
        self._known: Signature | None = None

    @shows_request_options
    def create_request(
        self, *, inputs: Mapping[str, TensorLike] | None = None, **options: Unpack[RequestOptions]
    ) -> InferenceRequest:
        """A request that can be filled in and submitted any number of times."""
        self._require_own(cast(dict[str, Model], options).pop("model", self))
        given: Any = {} if inputs is None else inputs
        # Jedi finds the keywords by following `**options` from call to call, as far as here.
        return InferenceRequest(self, inputs=given, **options)  # type: ignore[arg-type]

    @shows_request_options
    def infer(
        self,
        inference_request: InferenceRequest | None = None,
        raise_on_error: bool = True,
        *,
        inputs: Mapping[str, TensorLike] | None = None,
        **options: Unpack[RequestOptions],
    ) -> ResponseIterator:
        """Submit a request and return at once. Iterate over the responses, or take `.result()`.

        The keywords are the fields of `InferenceRequest`, and override those of a given request.
        With `raise_on_error=False`, a failure comes as a response whose `error` is set.
        """
        if inference_request is not None or options or type(inputs) is not dict:
            inference_request = self._request(inference_request, inputs, **options)
        return self._submit(ResponseIterator, inference_request, inputs, raise_on_error)

    @shows_request_options
    def async_infer(
        self,
        inference_request: InferenceRequest | None = None,
        raise_on_error: bool = True,
        *,
        inputs: Mapping[str, TensorLike] | None = None,
        **options: Unpack[RequestOptions],
    ) -> AsyncResponseIterator:
        """Like `infer`, for asyncio: `await` the result, or use `async for`."""
        if inference_request is not None or options or type(inputs) is not dict:
            inference_request = self._request(inference_request, inputs, **options)
        return self._submit(AsyncResponseIterator, inference_request, inputs, raise_on_error)

    @shows_request_options
    def map(
        self,
        rows: Iterable[Mapping[str, TensorLike]],
        concurrency: SupportsIndex = 64,
        *,
        ordered: bool = True,
        raise_on_error: bool = True,
        **options: Unpack[MapOptions],
    ) -> Generator[InferenceResponse, None, None]:
        """Send each row of inputs as a request, `concurrency` at a time, and yield the responses.

        Rows are read as they are needed, and copied. A response's `row` is the number of its row,
        and so is that of an error. Closing or dropping the generator cancels what is in flight.
        """
        return Responses(self, iter_rows(rows), concurrency, ordered, raise_on_error, options)

    @shows_request_options
    def async_map(
        self,
        rows: Iterable[Mapping[str, TensorLike]] | AsyncIterable[Mapping[str, TensorLike]],
        concurrency: SupportsIndex = 64,
        *,
        ordered: bool = True,
        raise_on_error: bool = True,
        **options: Unpack[MapOptions],
    ) -> AsyncGenerator[InferenceResponse, None]:
        """Like `map`, for `async for`. The rows may come from an async iterable too."""
        source = rows if isinstance(rows, AsyncIterable) else iter_rows(rows)
        return AsyncResponses(self, source, concurrency, ordered, raise_on_error, options)

    def sequence(self, correlation_id: str | SupportsIndex | None = None) -> Sequence:
        """Begin a sequence of requests to a stateful model. The default id is a new one."""
        return Sequence(self, correlation_id)

    def ready(self) -> bool:
        """Whether the model can take requests."""
        return self._running().model_is_ready(self.name, self.version)

    def metadata(self) -> ModelMetadata:
        """The model's versions, inputs and outputs."""
        return _parse(ModelMetadata, self._running().model_metadata(self.name, self.version))

    def config(self, config_version: int = 1) -> FullModelConfig:
        """The model's configuration, after auto-completion."""
        message = self._running().model_config(self.name, self.version, config_version)
        return _parse(FullModelConfig, message)

    def statistics(self) -> Statistics:
        """Counts and durations of the model's requests."""
        return _parse(Statistics, self._running().model_statistics(self.name, self.version))

    def batch_properties(self) -> capi.ModelBatchFlag:
        """Whether the first dimension is a batch."""
        return self._running().model_batch_properties(self.name, self.version)[0]

    def transaction_properties(self) -> capi.ModelTxnPropertyFlag:
        """Whether the model sends one response for each request, or is decoupled."""
        return self._running().model_transaction_properties(self.name, self.version)[0]

    def __repr__(self) -> str:
        return str({"name": self.name, "version": self.version, "state": self.state})

    def __getstate__(self) -> tuple[str, int, ModelState | None, str | None]:
        return self.name, self.version, self.state, self.reason

    def __setstate__(self, state: tuple[str, int, ModelState | None, str | None]) -> None:
        self._describe(*state)

    def __copy__(self) -> Model:
        return _described(
            self.name, self.state, self.reason, self._owner, self._server, self.version
        )

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()

    def _running(self) -> capi.Server:
        if self._server is None:
            raise capi.UnavailableError(
                f"model {self.name!r} was unpickled and has no server: use Server.model()"
            )
        return self._server

    def _submit(
        self,
        iterator: type[_Iterator],
        request: InferenceRequest | None,
        inputs: Any,
        raise_on_error: bool,
        burst: _native.Burst | None = None,
    ) -> _Iterator:
        """Submit `request`, or if there is none, a dict of `inputs` by the quickest way."""
        if request is None:
            server, signature = self._server or self._running(), self._known
            if signature is None or signature.generation != server._generation:
                signature = self._signature()
            convert, settings = signature.convert, signature.default_settings
            name, version = self.name, self.version
            stream = _native.submit(server, name, version, inputs, convert, settings, burst)
        else:
            signature = request.model._signature()
            stream = submit(request, signature, burst)
        responses = iterator(self, stream, raise_on_error)
        responses._is_decoupled = signature.is_decoupled
        return responses

    def _request(
        self,
        request: InferenceRequest | None,
        inputs: Mapping[str, TensorLike] | None,
        /,
        **options: Unpack[RequestOptions],
    ) -> InferenceRequest:
        if request is None:
            return self.create_request(inputs=inputs, **options)
        if not isinstance(request, InferenceRequest):
            raise TypeError(
                f"expected an InferenceRequest, not {type(request).__name__}; "
                "inputs are passed as inputs=..."
            )
        self._require_own(request.model)
        changes: dict[str, Any] = {**options, **({} if inputs is None else {"inputs": inputs})}
        if request.model.version == -1 != self.version:
            changes["model"] = self
        return dataclasses.replace(request, **changes) if changes else request

    def _require_own(self, other: Model) -> None:
        same_version = self.version == other.version or -1 in (self.version, other.version)
        if other.name != self.name or other._server is not self._server or not same_version:
            raise capi.InvalidArgumentError(f"the request was made for {other}, not for {self}")

    def _signature(self) -> Signature:
        server = self._running()
        if self._known is None or self._known.generation != server._generation:
            lends_inputs = getattr(self._owner, "_lends_inputs", False)
            self._known = signature_of(server, self.name, self.version, lends_inputs)
        return self._known


def signature_now(model: Model) -> Signature:
    """For the package's other parts."""
    return model._signature()


def _described(
    name: str,
    state: ModelState | None,
    reason: str | None,
    owner: ModelOwner | None,
    server: capi.Server | None,
    version: int,
) -> Model:
    model = object.__new__(Model)
    model._describe(name, version, state, reason, owner, server)
    return model


def _parse(kind: type[_Parsed], message: capi.Message) -> _Parsed:
    parsed: _Parsed = json.loads(message.serialize_to_json())
    return parsed
