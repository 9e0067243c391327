"""`tritonbind.call`: one model calls another, with values in place of tensors."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any

from _tritonbind_model.api.calls import host_of
from _tritonbind_model.data import Raw, to_array, to_data
from _tritonbind_model.place import possible_places
from _tritonbind_model.port import Call, Reply

from .... import capi
from ...._server.functions.declared import declaration_of
from ..errors import to_exception
from .interface import OUTPUT, Misfit, interface_of


def call(model: str | Callable[..., object], /, **arguments: object) -> Any:
    """From within a model, send one request to another model of its server.

    `model` is a name, or what `tritonbind.model` has decorated. A typed model gives its result,
    and any other a dict of arrays. One that streams gives an iterator of those.
    """
    results = _Results(model, arguments)
    if results.is_streaming:
        return iter(results)
    first, *_ = results
    return first


async def async_call(model: str | Callable[..., object], /, **arguments: object) -> Any:
    """`call`, for an `async def`. A model that streams gives an async iterator."""
    results = _Results(model, arguments)
    if results.is_streaming:
        return aiter(results)
    first, *_ = [each async for each in results]
    return first


class _Results:
    def __init__(self, model: str | Callable[..., object], arguments: Mapping[str, object]) -> None:
        if declaration := declaration_of(model):
            name = declaration.name
        elif isinstance(model, str):
            name = model
        else:
            raise TypeError(f"{model!r} is neither a name nor decorated with @tritonbind.model")
        host = host_of(places := possible_places(), name)
        if {place.model_name for place in places} == {name}:
            raise capi.UnsupportedError(f"model {name!r} would wait for itself: call it directly")
        interface = declaration.interface if declaration else interface_of(host.config(name, -1))
        interface = self._interface = interface.fitting(arguments)
        try:
            tensors, parameters = interface.to_inputs(arguments, is_json=False)
        except Misfit as error:
            raise capi.InvalidArgumentError(f"in the call of model {name!r}, {error}") from None
        self.is_streaming = interface.is_streaming
        inputs = [(key, to_data(tensor.as_numpy())) for key, tensor in tensors.items()]
        request = Call(name, -1, "", 0, 0, 0, parameters, set())
        self._replies = host.call(request, inputs, None, self.is_streaming, False)

    def __iter__(self) -> Iterator[object]:
        is_last = False
        try:
            while not is_last:
                reply, is_last = self._replies.take()
                yield from self._results(reply)
        finally:
            if not is_last:
                self._replies.cancel()

    async def __aiter__(self) -> AsyncIterator[object]:
        is_last = False
        try:
            while not is_last:
                await self._replies.wait()
                reply, is_last = self._replies.take()
                for result in self._results(reply):
                    yield result
        finally:
            if not is_last:
                self._replies.cancel()

    def _results(self, reply: Reply | None) -> list[object]:
        """That of a reply, unless it only ends a stream."""
        outputs, error, _ = reply or ((), None, None)
        if error is not None:
            raise to_exception(error[1], error[0])
        interface = self._interface
        rows = {
            name: interface.row_of(name, to_array(data) if isinstance(data, Raw) else data)
            for name, data in outputs
        }
        if not rows:
            return [] if self.is_streaming else [rows]
        return [interface.outputs[OUTPUT].to_result(rows[OUTPUT]) if interface.is_typed else rows]
