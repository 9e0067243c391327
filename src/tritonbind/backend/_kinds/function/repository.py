"""Puts functions into a server, behind `Server.add_model`.

Triton loads only what is in a repository, so each server gets a temporary one. A model's folder
there holds its configuration and a link to this extension, as the backend named `tritonbind`.
"""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .... import _native, capi
from ...._arguments import to_integer
from ...._server import control
from ...._tensor.dtypes import DataTypeLike, to_config_type, to_data_type
from .model import FunctionModel

TensorSpecs: TypeAlias = "Mapping[str, DataTypeLike | tuple[DataTypeLike, Sequence[int]]]"

_BACKEND = "tritonbind"
_KEY = "tritonbind_function"
_INT32_MAX = 2**31 - 1

_by_key: weakref.WeakValueDictionary[str, FunctionModel] = weakref.WeakValueDictionary()


def find(config: Mapping[str, Any]) -> FunctionModel | None:
    """The function that a configuration stands for; None if it is that of a `model.py`."""
    if config["backend"] != _BACKEND:
        return None
    function = _by_key.get(config["parameters"].get(_KEY, {}).get("string_value"))
    if function is None:
        raise capi.NotFoundError(f"model {config['name']!r} was not made by add_model")
    return function


@dataclasses.dataclass
class _Entry:
    function: FunctionModel
    config: str


class FunctionRepository:
    """The functions of one running server."""

    def __init__(self, core: capi.Server) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="tritonbind-functions-"))
        self.close = weakref.finalize(self, _remove, self._directory, os.getpid())
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        try:
            core.register_model_repository(self._directory, [])
        except capi.UnsupportedError:
            raise capi.UnsupportedError(
                "add_model needs a server that may load models on request: give it "
                "model_control_mode='explicit', and startup_models=['*'] to load its repository"
            ) from None

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(
        self,
        core: capi.Server,
        name: str,
        function: Callable[..., object],
        inputs: TensorSpecs,
        outputs: TensorSpecs,
        max_batch_size: int,
        max_queue_delay_microseconds: int,
        instance_count: int,
    ) -> None:
        """Load a function as a model, in place of any earlier function of that name."""
        if name in ("", ".", "..") or "/" in name or "\0" in name or len(name.encode()) > 255:
            raise capi.InvalidArgumentError(f"{name!r} cannot be the name of a model")
        batch = to_integer(max_batch_size, "max_batch_size", 0, _INT32_MAX)
        delay = to_integer(max_queue_delay_microseconds, "max_queue_delay_microseconds", 0, 2**63)
        count = to_integer(instance_count, "instance_count", 1, _INT32_MAX)
        if not batch and delay:
            raise capi.InvalidArgumentError("max_queue_delay_microseconds needs a max_batch_size")
        input_specs, output_specs = _read(inputs, "input", batch), _read(outputs, "output", batch)
        if batch and not input_specs:
            raise capi.InvalidArgumentError("a model with a max_batch_size needs an input")
        output_types = {output: spec[0] for output, spec in output_specs.items()}
        model = FunctionModel(function, list(input_specs), output_types, batch > 0)
        key = uuid.uuid4().hex
        _by_key[key] = model
        lines = [
            f'backend: "{_BACKEND}"',
            f'parameters {{ key: "{_KEY}" value {{ string_value: "{key}" }} }}',
            f"max_batch_size: {batch}",
            f"instance_group {{ kind: KIND_CPU count: {count} }}",
            f"model_transaction_policy {{ decoupled: {json.dumps(model.is_streaming)} }}",
            f"dynamic_batching {{ max_queue_delay_microseconds: {delay} }}" if batch else "",
            *(_tensor_config("input", each, *spec) for each, spec in input_specs.items()),
            *(_tensor_config("output", each, *spec) for each, spec in output_specs.items()),
        ]
        with self._lock:
            self._load(core, name, _Entry(model, "\n".join(lines)))

    def _load(self, core: capi.Server, name: str, entry: _Entry) -> None:
        previous = self._entries.get(name)
        if previous is None and any(row["name"] == name for row in control.model_index(core)):
            raise capi.AlreadyExistsError(f"the server already has a model named {name!r}")
        folder = self._directory / name
        try:
            if previous is None:
                (folder / "1").mkdir(parents=True)
                (folder / f"libtriton_{_BACKEND}.so").symlink_to(Path(_native.__file__).resolve())
            _write_config(folder, entry.config)
            control.load(core, name, {})
        except BaseException:
            if previous is None:
                shutil.rmtree(folder, ignore_errors=True)
            else:
                _write_config(folder, previous.config)
            raise
        self._entries[name] = entry


def _remove(directory: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)


def _write_config(folder: Path, config: str) -> None:
    path = folder / "config.pbtxt"
    path.write_text(config, encoding="utf-8")
    # Triton reloads only if the time has changed, and the file system's own clock is coarse.
    os.utime(path, ns=(time.time_ns(),) * 2)


def _read(specs: TensorSpecs, kind: str, batch: int) -> dict[str, tuple[capi.DataType, list[int]]]:
    if not isinstance(specs, Mapping):
        raise TypeError(f"{kind}s must map each name to a data type, or to a (type, shape) pair")
    result = {}
    for name, spec in specs.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise capi.InvalidArgumentError(f"{name!r} cannot be the name of an {kind}")
        pair: Any = spec if isinstance(spec, tuple | list) else (spec, [-1])
        if len(pair) != 2 or not isinstance(pair[1], Sequence):
            raise TypeError(f"{kind} {name!r} needs a pair such as ('FP32', [3]), not {spec!r}")
        dims = [to_integer(each, f"a dimension of {name!r}", -1, 2**63 - 1) for each in pair[1]]
        if 0 in dims or not (dims or batch):
            raise capi.InvalidArgumentError(
                f"{kind} {name!r} needs dimensions that are positive or -1, not {dims}"
            )
        result[name] = to_data_type(pair[0]), dims
    return result


def _tensor_config(kind: str, name: str, data_type: capi.DataType, dims: list[int]) -> str:
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    quoted = json.dumps(name, ensure_ascii=False)
    return f"{kind} {{ name: {quoted} data_type: {to_config_type(data_type)} {shape} }}"
