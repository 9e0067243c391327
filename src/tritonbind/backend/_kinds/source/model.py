"""Loads one version of a model. The native backend calls it on Triton's threads."""

import contextlib
import gc
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .... import _native, capi
from ... import install
from ..._api.config import ModelConfig
from ..._api.errors import describe
from ..._api.place import Place, running_in
from ..._runner import Runner
from ..function import repository as _functions
from .imports import Scope

_SOURCE_NAME = "model.py"


class HostedModel:
    """Makes the instances of a `model.py`, or of a function given to `Server.add_model`."""

    def __init__(
        self, config: str, version: int, directory: bytes, backend_directory: bytes, server: int
    ) -> None:
        self._config_text = config
        self._config: dict[str, Any] = json.loads(config)
        self._name: str = self._config["name"]
        self._version = version
        self._directory = os.fsdecode(directory)
        self._server_address = server
        self._function = _functions.find(self._config)
        # What auto-completion imported. The first instance takes it, to import only once.
        self._spare: tuple[Scope, Any] | None = None
        install()
        if self._function is not None:
            return
        self._refuse_own_environment()
        if self._config.get("runtime") == _SOURCE_NAME:
            self._file = Path(os.fsdecode(backend_directory), _SOURCE_NAME).absolute()
            self._search_path = [self._file.parent]
        else:
            name = self._config.get("default_model_filename") or _SOURCE_NAME
            self._file = Path(self._directory, str(version), name).absolute()
            self._search_path = [self._file.parent, self._file.parent.parent]
        if not self._file.is_file():
            raise capi.NotFoundError(f"model {self._name!r} has no file {self._file}")

    def complete_config(self) -> str | None:
        """The configuration after `auto_complete_config`, or None if the model has none."""
        if self._function is not None:
            return None
        scope, model_class = self._spare = self._import()
        if not hasattr(model_class, "auto_complete_config"):
            return None
        with self._step("auto_complete_config", scope):
            config = model_class.auto_complete_config(ModelConfig(self._config_text))
            if not isinstance(config, ModelConfig):
                raise TypeError(f"it must return its ModelConfig, not {type(config).__name__}")
            return json.dumps(config.as_dict())

    def start_instance(self, config: str, name: str, kind: str, device: int) -> Runner:
        """Create and initialise an instance."""
        if self._function is not None:
            overlaps = not self._config["max_batch_size"]
            return Runner(self._function, json.loads(config), self._new_place(), overlaps=overlaps)
        (scope, model_class), self._spare = self._spare or self._import(), None
        arguments = {
            "model_config": config,
            "model_instance_kind": kind,
            "model_instance_name": name,
            "model_instance_device_id": str(device),
            "model_repository": self._directory,
            "model_version": str(self._version),
            "model_name": self._name,
        }
        with self._step("initialize", scope):
            model = model_class()
            if hasattr(model, "initialize"):
                model.initialize(arguments)
            return Runner(model, json.loads(config), scope.place, scope.close)

    def close(self) -> None:
        """Free the model's memory now: its modules and classes are cycles."""
        if self._spare is not None:
            self._spare[0].close()
            self._spare = None
        server = _native.server_at(self._server_address)
        # A server that stops unloads every model, and a collection for each would hold it up.
        with contextlib.suppress(capi.TritonError):
            if self._function is None and server is not None and server.is_live():
                gc.collect()

    def _new_place(self) -> Place:
        folder = os.path.join(self._directory, str(self._version))
        return Place(self._server_address, self._name, self._version, folder)

    def _import(self) -> tuple[Scope, Any]:
        scope = Scope(self._search_path, self._new_place())
        with self._step("the import", scope):
            module = scope.run(self._file)
            if not hasattr(module, "TritonPythonModel"):
                raise ImportError(f"{self._file} defines no TritonPythonModel")
            return scope, module.TritonPythonModel

    @contextlib.contextmanager
    def _step(self, what: str, scope: Scope) -> Iterator[None]:
        try:
            with running_in(scope.place):
                yield
        except BaseException as error:
            scope.close()
            message = describe(f"{what} of model {self._name!r} failed", error)
            raise capi.InternalError(message) from None

    def _refuse_own_environment(self) -> None:
        has_worker = Path(self._directory, "triton_python_backend_stub").exists()
        if has_worker or "EXECUTION_ENV_PATH" in self._config.get("parameters", {}):
            cause = "a triton_python_backend_stub" if has_worker else "EXECUTION_ENV_PATH"
            raise capi.UnsupportedError(
                f"model {self._name!r} has {cause}, but a model that runs in this process cannot "
                "have a Python environment of its own: remove it and install the model's packages "
                "here, or use python_backend='subprocess'"
            )
