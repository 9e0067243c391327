"""A plain function as an `ArrayModel`."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from _tritonbind_model.api.errors import TritonModelException
from _tritonbind_model.outputs import states
from _tritonbind_model.spec import ModelSpec

from ...._tensor.dtypes import to_data_type
from ...._tensor.tensor import Tensor, has_own_type
from ....capi import InvalidArgumentError
from ..arrays.config import added_inputs
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, to_tensor
from ..arrays.runner import ArrayRunner


class FunctionKind:
    """Makes the instances of a function."""

    def __init__(self, spec: ModelSpec, model: FunctionModel) -> None:
        self._spec = spec
        self._model = model

    def complete_config(self) -> None:
        return None

    def start_instance(self, config: str, name: str, kind: str, device: int) -> ArrayRunner:
        return ArrayRunner(self._model, json.loads(config), self._spec.new_place())

    def close(self) -> None:
        pass


class FunctionModel(ArrayModel):
    """Calls a function once for each batch. Its instances share this object."""

    keeps_rows = True
    has_own_frames = True

    def __init__(self, function: Callable[..., object], config: dict[str, Any]) -> None:
        inputs = [each["name"] for each in config["input"]]
        inputs += [name for name, _ in added_inputs(config)]
        types = {each["name"]: each["data_type"] for each in config["output"]}
        types |= {each["output_name"]: each["data_type"] for each in states(config)}
        self.is_streaming = is_generator(function)
        self._function = function
        self._by_keyword = _takes_keywords(function, inputs)
        self._outputs = {name: to_data_type(each) for name, each in types.items()}
        self._other_keywords = _keywords(function).difference(inputs)

    def prepare(self, request: Request) -> None:
        """No client may replace a default argument, nor be left to think that it has."""
        if self._other_keywords and (
            named := self._other_keywords & request.served.details()[4].keys()
        ):
            raise InvalidArgumentError(
                f"parameter {min(named)!r} cannot reach the function, which gets only inputs: "
                "declare it as an optional input"
            )

    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        return self._function(**arrays) if self._by_keyword else self._function(*arrays.values())

    def to_outputs(self, result: object) -> Outputs:
        outputs = {}
        for name, value in self._by_name(result).items():
            outputs[name] = self._to_tensor(name, value)
        return outputs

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
            return to_tensor(value)
        try:
            return Tensor.from_object(value, None if has_own_type(value) else self._outputs[name])
        except InvalidArgumentError as error:
            raise TritonModelException(f"output {name!r}: {error}") from None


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


def _keywords(function: Callable[..., object]) -> set[str]:
    """The names of its arguments that have defaults."""
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(function).parameters.values()
        return {each.name for each in parameters if each.default is not each.empty}
    return set()
