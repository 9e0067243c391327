"""A plain function in the role of a `TritonPythonModel`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from typing import Any

import numpy

from ...._tensor.dtypes import to_data_type
from ...._tensor.tensor import Tensor as View
from ...._tensor.tensor import has_own_type
from ....capi import InvalidArgumentError
from ..._api.errors import TritonModelException
from ..._api.request import InferenceRequest
from ..._api.response import TRITONSERVER_RESPONSE_COMPLETE_FINAL as FINAL
from ..._api.response import InferenceResponse
from ..._api.tensor import Tensor, named
from ..._outputs import states
from ..._platform import send_paced
from ..._runner import Runner
from .. import ModelSpec
from ..batching import Batching, added_inputs
from .cancelling import cancelled_with, tell_cancelled


class FunctionKind:
    """Makes the instances of a function."""

    def __init__(self, spec: ModelSpec, model: FunctionModel) -> None:
        self._spec = spec
        self._model = model

    def complete_config(self) -> None:
        return None

    def start_instance(self, config: str, name: str, kind: str, device: int) -> Runner:
        parsed = json.loads(config)
        overlaps = not (parsed["max_batch_size"] or "sequence_batching" in parsed)
        return Runner(self._model, parsed, self._spec.new_place(), overlaps=overlaps)

    def close(self) -> None:
        pass


class FunctionModel:
    """Calls a function once for each batch. Its instances share this object."""

    def __init__(self, function: Callable[..., object], config: dict[str, Any]) -> None:
        inputs = [each["name"] for each in config["input"]]
        inputs += [name for name, _ in added_inputs(config)]
        types = {each["name"]: each["data_type"] for each in config["output"]}
        types |= {each["output_name"]: each["data_type"] for each in states(config)}
        self.is_streaming = is_generator(function)
        self._function = function
        self._by_keyword = _takes_keywords(function, inputs)
        self._outputs = {name: to_data_type(each) for name, each in types.items()}
        self._is_batched = config.get("max_batch_size", 0) > 0
        self._batching = Batching(config)

    def execute(self, requests: list[InferenceRequest]) -> object:
        """The responses, or None for a stream, or an awaitable of either."""
        inputs = self._batching.stack(requests)
        function = self._function
        result = function(**inputs) if self._by_keyword else function(*inputs.values())
        if self.is_streaming:
            if isinstance(result, AsyncGenerator):
                return self._stream_async(requests, result)
            if isinstance(result, Generator):
                self._stream(requests, result)
                return None
            raise TypeError(f"the function must return a generator, not {type(result).__name__}")
        if type(result) is not dict and inspect.isawaitable(result):
            return self._respond_later(requests, result)
        return self._responses(requests, result)

    async def _respond_later(
        self, requests: list[InferenceRequest], result: Awaitable[object]
    ) -> list[InferenceResponse] | None:
        with cancelled_with(requests):
            return self._responses(requests, await result)
        return None

    def _stream(self, requests: list[InferenceRequest], results: Generator[Any, None, Any]) -> None:
        listeners = set(requests)
        with contextlib.closing(results):
            for result in results:
                for share in zip(requests, self._responses(requests, result), strict=True):
                    _send(listeners, *share)
                if not listeners:
                    break
        _finish(listeners)

    async def _stream_async(
        self, requests: list[InferenceRequest], results: AsyncGenerator[Any, None]
    ) -> None:
        listeners = set(requests)
        with cancelled_with(requests):
            async with contextlib.aclosing(results):
                async for result in results:
                    for share in zip(requests, self._responses(requests, result), strict=True):
                        await send_paced(functools.partial(_send, listeners, *share))
                    if not listeners:
                        break
            _finish(listeners)

    def _responses(
        self, requests: list[InferenceRequest], result: object
    ) -> list[InferenceResponse]:
        tensors = [self._to_tensor(*output) for output in self._by_name(result).items()]
        if not self._is_batched:
            return [InferenceResponse(tensors)]
        return [*map(InferenceResponse, self._batching.deal(tensors, requests))]

    def _by_name(self, result: object) -> Mapping[str, Any]:
        if not isinstance(result, dict | Mapping):
            if len(self._outputs) != 1 or result is None:
                raise TritonModelException(
                    f"the function must give a dict of {list(self._outputs)}, "
                    f"not {type(result).__name__}"
                )
            return dict.fromkeys(self._outputs, result)
        given, declared = result.keys(), self._outputs.keys()
        if not (given <= declared if self.is_streaming else given == declared):
            raise TritonModelException(
                f"the function gave the outputs {list(given)}, but declares {list(declared)}"
            )
        return result

    def _to_tensor(self, name: str, value: Any) -> Tensor:
        if type(value) is numpy.ndarray and value.ndim and value.dtype.kind != "O":
            return Tensor(name, value)
        try:
            view = View.from_object(value, None if has_own_type(value) else self._outputs[name])
        except InvalidArgumentError as error:
            raise TritonModelException(f"output {name!r}: {error}") from None
        # Triton has no tensors without dimensions.
        return named(name, view if view.shape else View(view.data_type, (1,), view))


def is_generator(function: Callable[..., object]) -> bool:
    """Whether it streams, be it async, wrapped or an object's `__call__`."""
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inspect.unwrap(function), type(function).__call__)
    )


def _takes_keywords(function: Callable[..., object], inputs: list[str]) -> bool:
    """A lone input goes by position if the function has no parameter of its name."""
    try:
        inspect.signature(function).bind(**dict.fromkeys(inputs))
    except ValueError:  # Some built-in functions have no signature.
        return len(inputs) != 1
    except TypeError as error:
        with contextlib.suppress(TypeError):
            if len(inputs) == 1:
                inspect.signature(function).bind(None)
                return False
        raise TypeError(f"the function cannot take the inputs {inputs}: {error}") from None
    # A wrapper, such as a torch.nn.Module, takes any keyword and passes it on.
    return len(inputs) != 1 or _names(function, inputs[0])


def _names(function: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    return name in parameters or inspect.Parameter.VAR_POSITIONAL not in kinds


def _send(
    listeners: set[InferenceRequest], request: InferenceRequest, response: InferenceResponse
) -> None:
    """Send a request its share, or take it off the listeners."""
    if request.is_cancelled():
        tell_cancelled(request)
        listeners.discard(request)
        return
    try:
        request.get_response_sender().send(response)
    except TritonModelException:  # The request has ended, and has been told why.
        listeners.discard(request)


def _finish(requests: Iterable[InferenceRequest]) -> None:
    for request in requests:
        with contextlib.suppress(TritonModelException):
            request.get_response_sender().send(flags=FINAL)
