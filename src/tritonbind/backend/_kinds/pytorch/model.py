"""One version of a PyTorch model."""

from __future__ import annotations

import contextlib
import gc
import json
from pathlib import Path
from typing import Any

from _tritonbind_model.api.errors import describe
from _tritonbind_model.api.monitoring import Logger
from _tritonbind_model.place import running_in
from _tritonbind_model.spec import ModelSpec

from .... import capi
from ...._server.diagnosis import CPU_ONLY_ADVICE
from ...._server.frameworks import EXPORT_FILE
from ..arrays.config import is_complete
from ..arrays.files import find_file
from ..arrays.resources import import_library, return_free_memory
from ..arrays.runner import ArrayRunner
from ..arrays.settings import Settings
from ..in_process.imports import Scope
from . import training
from .archive import Archive, Format, read_archive
from .exported import Compiled, Exported, load_graph
from .library import torch
from .modules import Eager, Script, build_module
from .program import Program
from .run import BoundModel

_SCRIPT_FILE, _SOURCE_FILE = "model.pt", "model.py"
_COMPILE_PARAMETER = "TORCH_COMPILE_OPTIONAL_PARAMETERS"


class PyTorchModel:
    """Makes the instances of a `model.pt`, a `model.pt2`, or a module's class."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._settings = spec, Settings.of(spec.config)
        self._has_python_runtime = spec.config["runtime"] == _SOURCE_FILE
        self._file = self._find_file()
        self._scopes: list[Scope] = []
        # By device, or None for the one that the file names: what the next instance can take.
        self._spares: dict[str | None, Program] = {}
        self._set_inter_op_threads()

    def complete_config(self) -> str | None:
        """The configuration with what a graph adds, or None if it needs nothing."""
        config = self._spec.config
        if is_complete(config):
            return None
        group = config["instance_group"][0]
        device = _device(group["kind"].removeprefix("KIND_"), next(iter(group["gpus"]), 0))
        program = self._spares[device] = self._load(device)
        return json.dumps(program.completed(config))

    def start_instance(self, config: str, name: str, kind: str, device: int) -> ArrayRunner:
        """Create an instance, and check the configuration against the model."""
        place, parsed = _device(kind, device), json.loads(config)
        program = self._spares.pop(place, None) or self._load(place)
        if self._settings.truth("ENABLE_WEIGHT_SHARING", False):
            self._spares[place] = program
        model = BoundModel(program.bind(parsed), parsed, device if kind == "GPU" else None)
        return ArrayRunner(model, parsed, self._spec.new_place())

    def close(self) -> None:
        """Free the weights, which graphs and classes hold in cycles."""
        self._spares.clear()
        while self._scopes:
            self._scopes.pop().close()
        # A server that stops unloads every model, and a collection for each would hold it up.
        if not self._spec.host.is_stopping():
            gc.collect()
        return_free_memory()

    def _find_file(self) -> Path:
        # Triton fills in model.pt, whatever the folder holds.
        names = [self._spec.config["default_model_filename"] or _SCRIPT_FILE]
        if names == [_SCRIPT_FILE]:
            names = [_SOURCE_FILE] * self._has_python_runtime + [_SCRIPT_FILE, EXPORT_FILE]
        return find_file(self._spec, names)

    def _set_inter_op_threads(self) -> None:
        key = "NUM_INTEROP_THREADS" if self._has_python_runtime else "INTER_OP_THREAD_COUNT"
        count = self._settings.integer(key, 0)
        if count and count != torch.get_num_interop_threads():
            try:
                torch.set_num_interop_threads(count)
            except RuntimeError:
                Logger.log_warn(
                    f"{key} of model {self._spec.name!r} is ignored: PyTorch takes it once for a "
                    f"process, and has {torch.get_num_interop_threads()} such threads"
                )

    def _load(self, device: str | None) -> Program:
        if device not in (None, "cpu") and not torch.cuda.is_available():
            raise capi.UnsupportedError(
                f"KIND_GPU needs a build of PyTorch that can use the GPU. {CPU_ONLY_ADVICE}"
            )
        is_source = self._file.suffix == ".py"
        archive = None if is_source else read_archive(self._file)
        summary = f"PyTorch cannot load {self._file}"
        try:
            return self._load_archive(archive, device) if archive else self._load_class(device)
        except capi.TritonError as error:
            raise type(error)(f"{summary}: {error}") from None
        except BaseException as error:
            raise capi.InvalidArgumentError(describe(summary, error)) from None

    def _load_class(self, device: str | None) -> Program:
        weights = self._file.with_suffix(".pt")
        if weights.exists():
            read_archive(weights)
        else:
            Logger.log_warn(f"model {self._spec.name!r} has no state dict {weights}")
        folders = [self._file.parent, self._file.parent.parent]
        self._scopes.append(scope := Scope(folders, self._spec.new_place()))
        with running_in(scope.place), self._spec.model_writes():
            module = build_module(scope.run(self._file), weights if weights.exists() else None)
        return Eager(module.to(device) if device else module, self._compile_options())

    def _compile_options(self) -> dict[str, Any] | None:
        if (text := self._spec.parameter(_COMPILE_PARAMETER)) is None:
            return None
        with contextlib.suppress(ValueError):
            if isinstance(options := json.loads(text), dict):
                return options
        raise capi.InvalidArgumentError(f"{_COMPILE_PARAMETER} must be a JSON object, not {text!r}")

    def _load_archive(self, archive: Archive, device: str | None) -> Program:
        if archive.format is Format.PICKLE:
            raise capi.InvalidArgumentError(
                "it is a state dict or another pickle, and has no code. Save the model with "
                "torch.export.save or torch.jit.save, or put the module's class in a model.py "
                'beside its state dict, and runtime: "model.py" in config.pbtxt'
            )
        if archive.needs_torchvision:
            import_library("torchvision", "torchvision")
        evaluates = not self._settings.truth(training.KEEP_PARAMETER, False)
        if archive.format is Format.COMPILED:
            if evaluates and archive.has_training_kernels:
                raise capi.InvalidArgumentError(
                    f"it was compiled in training mode: {training.REMEDY}"
                )
            return Compiled(archive.file, device or "cpu")
        if archive.format is Format.GRAPH:
            program = load_graph(archive.file, device)
            if evaluates and training.evaluate_graph(program):
                self._warn_of_training()
            return Exported(program)
        with archive.file.open("rb") as opened:
            module = torch.jit.load(opened, map_location=device)
        if not hasattr(module, "forward"):
            raise capi.InvalidArgumentError("it has no method forward: add one, and save it again")
        if evaluates and (frozen := training.evaluating_script(module.eval())) is not None:
            module = frozen
            self._warn_of_training()
        return Script(module, in_order=self._has_python_runtime)

    def _warn_of_training(self) -> None:
        Logger.log_warn(
            f"model {self._spec.name!r} was saved in training mode, and runs in evaluation mode "
            f"here. To end this warning, {training.REMEDY}"
        )


def _device(kind: str, number: int) -> str | None:
    """With KIND_MODEL, the model stays where it was saved."""
    return {"CPU": "cpu", "GPU": f"cuda:{number}"}.get(kind)
