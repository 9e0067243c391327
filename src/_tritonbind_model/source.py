"""The life of a `model.py`, in this process or in a worker."""

import codecs
import gc
import importlib.util
import json
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Generic, Protocol, TypeVar

from .api.config import ModelConfig
from .api.errors import describe
from .enums import ErrorCode
from .failure import Failure
from .place import Place, running_in
from .runner import Runner
from .spec import ModelSpec
from .waking import IS_FREE_THREADED

SOURCE_NAME = "model.py"


class Importer(Protocol):
    """Imports the code of one instance."""

    place: Place

    def run(self, file: Path) -> ModuleType: ...
    def close(self) -> None: ...


_Scope = TypeVar("_Scope", bound=Importer)
_Result = TypeVar("_Result")


class SourceModel(Generic[_Scope]):
    """Makes the instances of a `model.py`."""

    def __init__(
        self, spec: ModelSpec, new_scope: Callable[[Sequence[Path], Place], _Scope]
    ) -> None:
        self._spec = spec
        self._new_scope = new_scope
        # What auto-completion imported. The first instance takes it, to import only once.
        self._spare: tuple[_Scope, Any] | None = None
        if spec.config.get("runtime") == SOURCE_NAME:
            self._file = Path(spec.backend_directory, SOURCE_NAME).absolute()
            self._search_path = [self._file.parent]
        else:
            name = spec.config.get("default_model_filename") or SOURCE_NAME
            self._file = Path(spec.directory, str(spec.version), name).absolute()
            self._search_path = [self._file.parent, self._file.parent.parent]
        if not self._file.is_file():
            raise Failure(f"model {spec.name!r} has no file {self._file}", ErrorCode.NOT_FOUND)

    def complete_config(self) -> str | None:
        """The configuration after `auto_complete_config`, or None if the model has none."""
        scope, model_class = self._spare = self._import()

        def complete() -> str:
            config = model_class.auto_complete_config(ModelConfig(self._spec.config_text))
            if not isinstance(config, ModelConfig):
                raise TypeError(f"it must return its ModelConfig, not {type(config).__name__}")
            return json.dumps(config.as_dict())

        if not hasattr(model_class, "auto_complete_config"):
            return None
        return self._step("auto_complete_config", scope, complete)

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

        def initialize() -> Runner:
            model = model_class()
            if hasattr(model, "initialize"):
                model.initialize(arguments)
            return self._new_runner(model, json.loads(config), scope)

        return self._step("initialize", scope, initialize)

    def close(self) -> None:
        """Free the model's memory now: its modules and classes are cycles."""
        if self._spare is not None:
            self._spare[0].close()
            self._spare = None
        # A server that stops unloads every model, and a collection for each would hold it up.
        if not self._spec.host.is_stopping():
            gc.collect()
            if IS_FREE_THREADED:
                # The first only lets go of what idle threads made and others dropped.
                gc.collect()

    def _import(self) -> tuple[_Scope, Any]:
        scope = self._new_scope(self._search_path, self._spec.new_place())
        return scope, self._step("the import", scope, lambda: import_class(scope, self._file))

    def _step(self, what: str, scope: _Scope, action: Callable[[], _Result]) -> _Result:
        try:
            with running_in(scope.place):
                return self._run(scope, action)
        except BaseException as error:
            message = self._report(f"{what} of model {self._spec.name!r} failed", error, scope)
            scope.close()
            raise Failure(message, ErrorCode.INTERNAL) from None

    # A model that shares its process needs more of these three.

    def _run(self, scope: _Scope, action: Callable[[], _Result]) -> _Result:
        return action()

    def _new_runner(self, model: object, config: dict[str, Any], scope: _Scope) -> Runner:
        return Runner(model, config, scope.place, scope.close)

    def _report(self, summary: str, error: BaseException, scope: _Scope) -> str:
        return describe(summary, error)


class UncachedLoader(machinery.SourceFileLoader):
    """Bytecode misses an edit within the same second, and writing it makes a poll reload."""

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ImportError(f"{self.path} is UTF-16: save it as UTF-8")
        return self.source_to_code(source, self.path)


def find_files(folder: str, loader: type[UncachedLoader]) -> machinery.FileFinder:
    """Python's own finder, with another loader for source."""
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (loader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def module_name(file: Path) -> str:
    """As with NVIDIA's backend, a version's folder is a package, and so `model` is a free name."""
    name = file.stem.replace(".", "_")
    return f"{file.parent.name}.{name}" if file.parent.name.isdecimal() else name


def run_module(loader: machinery.SourceFileLoader) -> ModuleType:
    """Import a model's main file, whose name need not be one that an import could find."""
    if package := loader.name.rpartition(".")[0]:
        importlib.import_module(package)
        if loader.name in sys.modules:  # The package's `__init__.py` has imported it.
            return sys.modules[loader.name]
    spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def import_class(scope: Importer, file: Path) -> type[Any]:
    """The `TritonPythonModel` of a model's main file."""
    module = scope.run(file)
    if not hasattr(module, "TritonPythonModel"):
        raise ImportError(f"{file} defines no TritonPythonModel")
    model_class: type[Any] = module.TritonPythonModel
    return model_class
