"""What a model asks of its server: calls to other models, loads and unloads."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from ..enums import ErrorCode
from ..failure import Failure, code_of, is_failure
from ..place import Place, possible_places
from ..port import Call, Host, Replies, Reply, Served
from .errors import TritonError, TritonModelException, as_model_exception
from .response import InferenceResponse
from .tensor import Tensor, named
from .text import Text, to_str

if TYPE_CHECKING:
    from typing_extensions import Self

_Value = TypeVar("_Value")


class ResponseIterator:
    """The responses of a call with `decoupled=True`, for `for` or `async for`.

    The last one may be empty. A loop that was left goes on where it stopped; once all have been
    read, the next loop starts over. Dropping a half-read iterator cancels the call.
    """

    def __init__(self, source: Replies | InferenceResponse, place: Place | None = None) -> None:
        self._place = place
        self._source = None if isinstance(source, InferenceResponse) else source
        self._responses = [source] if isinstance(source, InferenceResponse) else []
        self._position = 0
        self._canceller: weakref.finalize[[], ResponseIterator] | None = None
        self._lock = threading.Lock()

    def __iter__(self) -> Self:
        if self._source is None and self._position == len(self._responses):
            self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        with self._lock:
            if self._position == len(self._responses) and not self._fetch():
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
        if source := self._source:
            source.cancel()

    def _fetch(self) -> bool:
        reply, is_last = self._source.take() if self._source else (None, True)
        if is_last:
            self._source = None
            if self._canceller:
                self._canceller.detach()
                if self._place:
                    self._place.half_read_calls.discard(weakref.ref(self))
        else:
            self._cancel_when_dropped()
        if reply is not None:
            self._responses.append(_to_response(reply))
        return reply is not None

    def _cancel_when_dropped(self) -> None:
        if self._canceller is None and self._source:
            self._canceller = weakref.finalize(self, self._source.cancel)
            self._canceller.atexit = False
            if self._place:
                calls = self._place.half_read_calls
                calls.add(weakref.ref(self, calls.discard))

    async def _started(self) -> Self:
        """Wait until `next` would not block."""
        if self._position == len(self._responses) and self._source:
            self._cancel_when_dropped()
            await self._source.wait()
            self._fetch()
        return self

    def _only(self) -> InferenceResponse:
        """The answer of a model that is not decoupled, which may send FINAL apart from it."""
        while self._fetch():
            pass
        return self._responses[-1 if self._responses[-1].has_error() else 0]

    async def _async_only(self) -> InferenceResponse:
        async for _ in self:
            pass
        return self._only()


def _to_response(reply: Reply) -> InferenceResponse:
    outputs, error, parameters = reply
    if error is not None:
        return InferenceResponse(error=TritonError(error[1], ErrorCode(error[0])))
    return InferenceResponse([named(*output) for output in outputs], None, parameters)


def start_call(
    place: Place | None,
    call: Call,
    inputs: list[Tensor],
    parent: Served | None,
    decoupled: bool,
    lends: bool,
) -> ResponseIterator:
    """Submit a request. If Triton refuses it, its one response has the error."""
    places = [place] if place else possible_places()
    host = host_of(places, call.model_name)
    if not any(each.is_serving for each in places):
        raise TritonModelException("other models cannot be called during initialize or finalize")
    by_name = {tensor._name: tensor._data for tensor in inputs}
    try:
        if len(by_name) < len(inputs):
            raise Failure("two inputs have the same name")
        return ResponseIterator(host.call(call, by_name.items(), parent, decoupled, lends), place)
    except Exception as error:
        if not is_failure(error):
            raise
        return ResponseIterator(InferenceResponse(error=TritonError(str(error), code_of(error))))


def host_of(places: list[Place], callee: str | None = None) -> Host:
    hosts = {place.host for place in places if place.host}
    if len(hosts) > 1 and callee is not None:
        hosts = {host for host in hosts if host.is_ready(callee, -1)} or hosts
    return _only(hosts, "server")


def _only(candidates: set[_Value], what: str) -> _Value:
    if not candidates:
        raise TritonModelException("this works only in a model that a server has loaded")
    if len(candidates) > 1:
        raise TritonModelException(
            f"this thread runs no model's own code, so it cannot tell which {what} is meant: start "
            "its work with contextvars.copy_context().run, or use python_backend='worker'"
        )
    return candidates.pop()


def get_model_dir() -> str:
    """The folder of the running model's version."""
    return _only({place.version_directory for place in possible_places()}, "model")


def load_model(
    model_name: Text, config: Text = "", files: Mapping[str, bytes] | None = None
) -> None:
    """Load a model, in explicit mode. `config` is JSON; `files` has keys like `file:1/model.py`."""
    with as_model_exception():
        host = host_of(possible_places())
        host.load(to_str(model_name, "model_name"), to_str(config, "config"), files)


def unload_model(model_name: Text, unload_dependents: bool = False) -> None:
    """Start to unload a model, in explicit mode."""
    with as_model_exception():
        host = host_of(possible_places())
        host.unload(to_str(model_name, "model_name"), bool(unload_dependents))


def is_model_ready(model_name: Text, model_version: Text | int = "") -> bool:
    """Whether a model can take requests. The default version is the latest."""
    model_name = to_str(model_name, "model_name")
    try:
        version = int(model_version or -1)
    except ValueError:
        raise TritonModelException(f"{model_version!r} is not a model version") from None
    with as_model_exception():
        return host_of(possible_places(), model_name).is_ready(model_name, version)
