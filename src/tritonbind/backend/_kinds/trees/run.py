"""A forest as an `ArrayModel`, with the tensors and the answers of NVIDIA's FIL backend."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy

from ....capi import InvalidArgumentError
from ..arrays.config import Config, model_dims
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, requested_outputs, to_tensor
from ..arrays.settings import Settings
from .forests import Forest, blank_row

_INPUT, _OUTPUT, _SHAPLEY = "input__0", "output__0", "treeshap_output"


class ForestModel(ArrayModel):
    """Making one checks the configuration, and `config` is then complete."""

    def __init__(self, forest: Forest, config: Config) -> None:
        self._forest = forest
        settings = Settings.of(config)
        is_classifier = settings.truth("output_class", settings.truth("is_classifier", False))
        self._gives_class = is_classifier and not settings.truth("predict_proba", False)
        self._threshold = numpy.float32(settings.number("threshold", 0.5))
        self._scores: int = forest.predict(blank_row(forest)).size
        self.config = self._completed(config)
        self._check_input()
        self._shapes = {each["name"]: self._shape(each) for each in self.config["output"]}
        self._gives_both = self._scores == 1 and self._shapes.get(_OUTPUT) == [-1, 2]
        if _SHAPLEY in self._shapes:
            forest.explain(blank_row(forest))

    def answered_config(self) -> Config:
        """`config` with the shapes that the outputs really have."""
        start = 1 if self.config["max_batch_size"] else 0
        outputs = self.config["output"]
        shaped = [each | {"dims": self._shapes[each["name"]][start:]} for each in outputs]
        return self.config | {"output": shaped}

    def prepare(self, request: Request) -> Hashable:
        """Triton cannot check an extent that the configuration leaves open."""
        if (columns := request.arrays[_INPUT].shape[1]) != self._forest.features:
            raise InvalidArgumentError(
                f"{_INPUT} has {columns} columns, but the model takes {self._forest.features}"
            )
        return None

    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        rows = arrays[_INPUT]
        names = self._shapes if len(self._shapes) == 1 else requested_outputs(requests)
        if not len(rows):  # LightGBM refuses that.
            return dict.fromkeys(names, rows)
        answer, explain = self._answer, self._forest.explain
        return {name: answer(rows) if name == _OUTPUT else explain(rows) for name in names}

    def to_outputs(self, result: Arrays) -> Outputs:
        return {
            name: to_tensor(array.astype(numpy.float32, copy=False).reshape(self._shapes[name]))
            for name, array in result.items()
        }

    def _answer(self, rows: Any) -> Any:
        scores = self._forest.predict(rows)
        if not (self._gives_class or self._gives_both):
            return scores
        scores = scores.astype(numpy.float32, copy=False).reshape(-1, self._scores)
        if self._gives_both:
            return numpy.hstack([1 - scores, scores])
        return scores > self._threshold if self._scores == 1 else scores.argmax(axis=1)

    def _completed(self, config: Config) -> Config:
        result, width = dict(config), 1 if self._gives_class else self._scores
        rows = [] if config["max_batch_size"] else [-1]
        if not config["input"]:
            result["input"] = [_tensor(_INPUT, [*rows, self._forest.features])]
        if not config["output"]:
            result["output"] = [_tensor(_OUTPUT, rows if rows and width == 1 else [*rows, width])]
        return result

    def _full_shape(self, tensor: Config, names: list[str]) -> list[int]:
        if tensor["name"] not in names or tensor["data_type"] != "TYPE_FP32":
            raise InvalidArgumentError(
                f"{tensor['name']!r} is {tensor['data_type']} in the configuration, but a tree "
                f"model has only {' and '.join(names)}, as TYPE_FP32"
            )
        return [-1] * bool(self.config["max_batch_size"]) + model_dims(tensor)

    def _check_input(self) -> None:
        features = self._forest.features
        for each in self.config["input"]:
            shape = self._full_shape(each, [_INPUT])
            if shape[1:] not in ([features], [-1]):
                raise InvalidArgumentError(
                    f"{_INPUT} has shape {shape} in the configuration, but the model takes rows of "
                    f"{features} features: give it dims [{features}] with a max_batch_size, or "
                    f"else [-1, {features}]"
                )

    def _shape(self, output: Config) -> list[int]:
        """That of the configuration, less every extent of 1."""
        dims = self._full_shape(output, [_OUTPUT, _SHAPLEY])[1:]
        if output["name"] == _SHAPLEY:
            widths = [self._scores * (self._forest.features + 1)]
        elif self._gives_class:
            widths = [1]
        else:
            has_probability = Settings.of(self.config).truth("predict_proba", False)
            widths = [1, 2] if self._scores == 1 and has_probability else [self._scores]
        dims = widths[:1] if dims == [-1] else dims
        if math.prod(dims) not in widths or -1 in dims:
            raise InvalidArgumentError(
                f"{output['name']} has dims {dims} in the configuration, but the model gives "
                f"{' or '.join(map(str, widths))} for each row: change dims, or the parameters "
                "is_classifier and predict_proba"
            )
        return [-1, *(dims if "reshape" in output else (each for each in dims if each != 1))]


def _tensor(name: str, dims: list[int]) -> Config:
    return {"name": name, "data_type": "TYPE_FP32", "dims": dims}
