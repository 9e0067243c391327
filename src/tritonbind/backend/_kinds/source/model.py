"""The life of a `model.py`, in this process or in a worker."""

import contextlib
import gc
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from ..._api.config import ModelConfig
from ..._api.errors import describe
from ..._api.place import Place, running_in
from ..._platform import InternalError, NotFoundError
from ..._runner import Runner
from .. import ModelSpec

_SOURCE_NAME = "model.py"


class Importer(Protocol):
    """Imports the code of one instance."""

    place: Place

    def run(self, file: Path) -> ModuleType: ...
    def close(self) -> None: ...


class SourceModel:
    """Makes the instances of a `model.py`."""

    def __init__(
        self, spec: ModelSpec, new_scope: Callable[[Sequence[Path], Place], Importer]
    ) -> None:
        self._spec = spec
        self._new_scope = new_scope
        # What auto-completion imported. The first instance takes it, to import only once.
        self._spare: tuple[Importer, Any] | None = None
        if spec.config.get("runtime") == _SOURCE_NAME:
            self._file = Path(spec.backend_directory, _SOURCE_NAME).absolute()
            self._search_path = [self._file.parent]
        else:
            name = spec.config.get("default_model_filename") or _SOURCE_NAME
            self._file = Path(spec.directory, str(spec.version), name).absolute()
            self._search_path = [self._file.parent, self._file.parent.parent]
        if not self._file.is_file():
            raise NotFoundError(f"model {spec.name!r} has no file {self._file}")

    def complete_config(self) -> str | None:
        """The configuration after `auto_complete_config`, or None if the model has none."""
        scope, model_class = self._spare = self._import()
        if not hasattr(model_class, "auto_complete_config"):
            return None
        with self._step("auto_complete_config", scope):
            config = model_class.auto_complete_config(ModelConfig(self._spec.config_text))
            if not isinstance(config, ModelConfig):
                raise TypeError(f"it must return its ModelConfig, not {type(config).__name__}")
            return json.dumps(config.as_dict())

    def start_instance(self, config: str, name: str, kind: str, device: int) -> Runner:
        """Create and initialise an instance."""
        (scope, model_class), self._spare = self._spare or self._import(), None
        arguments = {
            "model_config": config,
            "model_instance_kind": kind,
            "model_instance_name": name,
            "model_instance_device_id": str(device),
            "model_repository": self._spec.directory,
            "model_version": str(self._spec.version),
            "model_name": self._spec.name,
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
        # A server that stops unloads every model, and a collection for each would hold it up.
        if not self._spec.host.is_stopping():
            gc.collect()

    def _import(self) -> tuple[Importer, Any]:
        scope = self._new_scope(self._search_path, self._spec.new_place())
        with self._step("the import", scope):
            module = scope.run(self._file)
            if not hasattr(module, "TritonPythonModel"):
                raise ImportError(f"{self._file} defines no TritonPythonModel")
            return scope, module.TritonPythonModel

    @contextlib.contextmanager
    def _step(self, what: str, scope: Importer) -> Iterator[None]:
        try:
            with running_in(scope.place):
                yield
        except BaseException as error:
            scope.close()
            message = describe(f"{what} of model {self._spec.name!r} failed", error)
            raise InternalError(message) from None
