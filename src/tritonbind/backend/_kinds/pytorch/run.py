"""A PyTorch model as an `ArrayModel`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy

from _tritonbind_model.error_text import with_details
from _tritonbind_model.outputs import states

from ...._tensor.tensor import Tensor
from ....capi import InternalError
from ..arrays.config import Config, output_dims
from ..arrays.inputs import decode_texts, scalar_values, unwrap_scalars
from ..arrays.model import ArrayModel, Arrays, Outputs, Request, to_tensor
from ..arrays.settings import Settings
from .library import CONFIG_TYPES, default_threads, from_array, to_array, torch, use_threads
from .program import Binding, input_types

# PyTorch has only private switches for these, each for the whole process.
_OPTIMIZERS = ("ENABLE_JIT_EXECUTOR", "ENABLE_JIT_PROFILING", "ENABLE_TENSOR_FUSER")
_SCRIPT_TRACEBACK = "Traceback of TorchScript"


class BoundModel(ArrayModel):
    """Its inputs go to the GPU of that number, if any."""

    def __init__(self, binding: Binding, config: Config, gpu: int | None) -> None:
        self._binding, self._gpu = binding, gpu
        settings = Settings.of(config)
        # One for all runs, which never overlap: making it costs as much as entering it.
        self._mode = (
            torch.inference_mode() if settings.truth("INFERENCE_MODE", True) else torch.no_grad()
        )
        self._optimizes = not settings.truth("DISABLE_OPTIMIZED_EXECUTION", False) and all(
            settings.truth(each, True) for each in _OPTIMIZERS
        )
        self.has_own_frames = config["runtime"] == "model.py"
        if self.has_own_frames:
            self._threads = settings.integer("NUM_THREADS", 1) or default_threads()
        else:
            self._threads = settings.integer("INTRA_OP_THREAD_COUNT", 0) or default_threads()
        self._texts = [name for name, each in input_types(config).items() if each == "TYPE_STRING"]
        self._types = {each["output_name"]: each["data_type"] for each in states(config)}
        self._types |= {each["name"]: each["data_type"] for each in config["output"]}
        batch = [-1] if config["max_batch_size"] else []
        self._shapes = {name: batch + dims for name, dims in output_dims(config).items()}

    def prepare(self, request: Request) -> Hashable:
        if self._texts:
            decode_texts(self._texts, request.arrays)
        scalars = self._binding.scalars
        return scalar_values(scalars, request.arrays) if scalars else None

    def run(self, arrays: Arrays, requests: list[Request]) -> object:
        binding = self._binding
        if torch.get_num_threads() != self._threads:
            use_threads(self._threads)
        if binding.scalars:
            unwrap_scalars(binding.scalars, arrays)
        arguments = binding.arguments.copy()
        for name, position in binding.inputs.items():
            if name in arrays:
                value = from_array(arrays[name])
                is_moved = self._gpu is not None and name not in self._texts
                arguments[position] = value.cuda(self._gpu) if is_moved else value
        try:
            with self._mode:
                if self._optimizes:
                    return binding.call(*arguments)
                with torch.jit.optimized_execution(False):
                    return binding.call(*arguments)
        except (RuntimeError, torch.jit.Error) as error:
            if _SCRIPT_TRACEBACK not in (text := str(error).strip()):
                raise
            # The model's source is not for clients.
            raise InternalError(with_details(text.splitlines()[-1], text)) from None

    def to_outputs(self, result: Any) -> Outputs:
        if isinstance(result, torch.Tensor) or _is_texts(result):
            result = (result,)
        is_named = not isinstance(result, tuple) and isinstance(result, Mapping)
        outputs = {}
        for name, position in self._binding.outputs.items():
            try:
                value = result[name if is_named else position]
            except (LookupError, TypeError):
                found = list(result) if is_named else f"a {type(result).__name__}"
                raise InternalError(f"output {name!r} is not in the result, {found}") from None
            outputs[name] = self._to_output(name, value)
        return outputs

    def _to_output(self, name: str, value: Any) -> Tensor:
        wanted = self._types[name]
        if isinstance(value, torch.Tensor):
            found = CONFIG_TYPES.get(value.dtype, value.dtype)
            if found == wanted:
                return to_tensor(to_array(value))
        elif not _is_texts(value):
            found = f"a {type(value).__name__}"
        elif (found := "TYPE_STRING") == wanted:
            return to_tensor(numpy.array(value, object).reshape(self._shapes[name]))
        raise InternalError(f"output {name!r} is {wanted} in the configuration, but {found} here")


def _is_texts(value: object) -> bool:
    return type(value) is list and all(isinstance(each, str) for each in value)
