"""A function or a class of `@tritonbind.model`, as an `ArrayModel`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Sized
from typing import Any

from _tritonbind_model.api.errors import TritonModelException, describe
from _tritonbind_model.place import Place, running_in

from ...._server.functions.declared import declaration_of
from ...._tensor.memory import bytes_of
from ...._tensor.tensor import Tensor
from ....capi import InternalError, InvalidArgumentError
from ..arrays.model import ArrayModel, Outputs, Request
from ..arrays.runner import ArrayRunner
from .interface import OUTPUT, UNFIT, Interface, Misfit


def start_runner(target: Callable[..., Any], config: dict[str, Any], place: Place) -> ArrayRunner:
    """One instance, built and warmed up."""
    model = _TypedModel(declaration_of(target).interface, target)
    runner = _TypedRunner(model, config, place, batching=model)
    try:
        with running_in(place):
            runner.warm_up(config["name"])
    except BaseException:
        runner.finalize()
        raise
    return runner


class _TypedModel(ArrayModel):
    """A request's `arrays` are lists of values here, so it makes its own batches."""

    may_be_async = True
    has_own_frames = True

    def __init__(self, interface: Interface, target: Callable[..., Any]) -> None:
        self.interface = interface
        self.is_streaming = interface.is_streaming
        self._function: Any = target
        self._output = interface.outputs[OUTPUT]

    def build(self) -> None:
        if inspect.isclass(self._function):
            self._function = self._function()

    def prepare(self, request: Any) -> None:
        parameters = request.served.details()[4] if self.interface.any_rank else {}
        try:
            request.arrays = self.interface.to_rows(request.arrays, parameters)
        except Misfit as error:
            raise InvalidArgumentError(str(error)) from None

    def stack(self, requests: list[Request]) -> Any:
        if len(requests) == 1:
            return requests[0].arrays
        return {
            name: [value for request in requests for value in request.arrays[name]]
            for name in self.interface.inputs
        }

    def run(self, arrays: Any, requests: list[Request]) -> object:
        # The function may change its lists, whose lengths `deal` still needs.
        take = list if self.interface.is_batched else list.pop
        result = self._function(**{name: take(column) for name, column in arrays.items()})
        if not self.is_streaming or isinstance(result, Generator | AsyncGenerator):
            return result
        if isinstance(result, AsyncIterable):
            return (each async for each in result)
        return (each for each in result) if isinstance(result, Iterable) else result

    def to_outputs(self, result: Any) -> Any:
        return result

    def deal(self, result: Any, requests: list[Request]) -> list[Outputs | Exception]:
        if not self.interface.is_batched:
            return [self._share([result])]
        return self.shares(result, [len(next(iter(each.arrays.values()))) for each in requests])

    def shares(self, result: Any, counts: list[int]) -> list[Outputs | Exception]:
        """For requests of that many rows each."""
        if not isinstance(result, Sized) or isinstance(result, str | bytes | dict):
            raise TritonModelException(f"the result must be a list, not {type(result).__name__}")
        if len(result) != sum(counts):
            raise TritonModelException(
                f"the result has {len(result)} rows for a batch of {sum(counts)}"
            )
        rows = iter(result)  # type: ignore[call-overload]
        return [self._share([*itertools.islice(rows, count)]) for count in counts]

    def _share(self, rows: list[object]) -> Outputs | Exception:
        tensors = []
        for row in rows:
            if isinstance(row, Exception):
                return row
            try:
                tensors.append(self._output.from_result(row))
            except (*UNFIT, TypeError) as error:
                return TritonModelException(f"its result is wrong: {Misfit.of(OUTPUT, error)}")
        if len(tensors) == 1:
            return {OUTPUT: tensors[0]}
        if len({each.shape for each in tensors}) > 1:
            return InvalidArgumentError("the rows' results differ in shape: send one row a request")
        shape, data = tensors[0].shape[1:], b"".join(map(bytes_of, tensors))
        return {OUTPUT: Tensor(self._output.data_type, (len(rows), *shape), data)}


class _TypedRunner(ArrayRunner):
    _model: _TypedModel

    def warm_up(self, name: str) -> None:
        """Build the instance, and run each example to its end."""
        doing = "could not be built"
        try:
            self._model.build()
            for number, example in enumerate(self._model.interface.examples):
                doing = f"failed on examples[{number}]"
                self._try(example)
        except (Exception, SystemExit) as error:
            raise InternalError(describe(f"model {name!r} {doing}", error)) from None

    def _try(self, example: dict[str, Any]) -> None:
        model, interface = self._model, self._model.interface
        tensors, parameters = interface.to_inputs(example)
        arrays = {name: tensor.as_numpy() for name, tensor in tensors.items()}
        result = model.run(interface.to_rows(arrays, parameters), [])
        if inspect.isawaitable(result):
            result = self._running_loop().run(result)
        elif isinstance(result, AsyncGenerator):
            result = self._running_loop().run(_listed(result))
        for each in result if interface.is_streaming else [result]:  # type: ignore[attr-defined]
            [share] = model.shares(each if interface.is_batched else [each], [1])
            if isinstance(share, Exception):
                raise share

    def _describe(self, summary: str, error: BaseException) -> str:
        # The client's mistake needs no traceback, and no line in the log.
        if isinstance(error, InvalidArgumentError):
            return str(error)
        return super()._describe(summary, error)


async def _listed(results: AsyncIterable[object]) -> list[object]:
    return [each async for each in results]
