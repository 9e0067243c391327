"""A plain function as an `ArrayModel`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy

from _tritonbind_model.api.errors import TritonModelException
from _tritonbind_model.outputs import states
from _tritonbind_model.spec import ModelSpec

from ...._server.functions.function import Function, is_generator
from ...._tensor.dtypes import to_data_type
from ...._tensor.tensor import Tensor, has_own_type
from ....capi import InvalidArgumentError
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, to_tensor
from ..arrays.runner import ArrayRunner


class FunctionKind:
    """Makes the instances of a function."""

    def __init__(self, spec: ModelSpec, function: Function) -> None:
        self._spec = spec
        self._function = function

    def complete_config(self) -> None:
        return None

    def start_instance(self, config: str, name: str, kind: str, device: int) -> ArrayRunner:
        function, parsed, place = self._function, json.loads(config), self._spec.new_place()
        if not function.is_typed:
            return ArrayRunner(FunctionModel(function, parsed), parsed, place)
        from .typed import start_runner  # Only a typed model pays for importing pydantic.

        return start_runner(function.target, parsed, place)

    def close(self) -> None:
        pass


class FunctionModel(ArrayModel):
    """Calls a function once for each batch."""

    may_be_async = True
    keeps_rows = True
    has_own_frames = True

    def __init__(self, function: Function, config: dict[str, Any]) -> None:
        types = {each["name"]: each["data_type"] for each in config["output"]}
        types |= {each["output_name"]: each["data_type"] for each in states(config)}
        self.is_streaming = is_generator(function.target)
        self._function = function.target
        self._by_keyword = function.takes_keywords
        self._outputs = {name: to_data_type(each) for name, each in types.items()}
        self._other_keywords = function.other_keywords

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
