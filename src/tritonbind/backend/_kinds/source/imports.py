"""Imports each model instance's code into a package of its own.

So two models can each have a `utils.py`, and instances share no globals. The code gets its own
`__import__`, which sends the names of its sibling modules into that package.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.util
import itertools
import site
import sys
from collections.abc import Mapping, Sequence
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..._api.place import PLACE_KEY, Place, find_place

_scopes: dict[str, Scope] = {}
_numbers = itertools.count(1)


class Scope:
    """The modules of one model instance, found in `directories`."""

    def __init__(self, directories: Sequence[Path], place: Place) -> None:
        self.place = place
        self.package = f"_tritonbind_model_{next(_numbers)}"
        self.builtins = {**vars(builtins), "__import__": self._import, PLACE_KEY: place}
        self._directories = [str(directory) for directory in directories]
        self._provided: dict[str, bool] = {}
        spec = machinery.ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = self._directories
        sys.modules[self.package] = importlib.util.module_from_spec(spec)
        _scopes[self.package] = self

    def run(self, file: Path) -> ModuleType:
        """Import the model's main file, whatever its name."""
        name = f"{self.package}.{file.stem.replace('.', '_')}"
        loader = _FreshLoader(name, str(file))
        spec = importlib.util.spec_from_file_location(name, file, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    def close(self) -> None:
        """Forget the modules, so that they can be collected."""
        _scopes.pop(self.package, None)
        for name, module in sys.modules.copy().items():
            top = _top(name)
            if top == self.package or (type(module) is _Alias and not _providers(top)):
                sys.modules.pop(name, None)

    def provides(self, name: str) -> bool:
        """Whether a top-level name means one of the model's own modules."""
        if name not in self._provided:
            spec = _find_spec(name, self._directories)
            if spec is None and name not in sys.modules:
                return False  # The model may yet write the file.
            self._provided[name] = spec is not None and not _is_taken(name, spec)
        return self._provided[name]

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = _top(name)
        if level or not self.provides(top):
            if not level and type(sys.modules.get(top)) is _Alias:
                sys.modules.pop(top, None)  # It stands for another model's module.
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        # C code, such as pickle's, passes a list and then looks in sys.modules for itself.
        if isinstance(fromlist, list) and name not in sys.modules:
            sys.modules[name] = _Alias(name)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_taken(name: str, sibling: machinery.ModuleSpec) -> bool:
    """Installed modules come first, as with NVIDIA's backend. The host program's own do not."""
    if name in sys.stdlib_module_names or name == "triton_python_backend_utils":
        return True
    if sibling.loader is None:  # A mere folder, which may hold only data.
        rival = machinery.PathFinder.find_spec(name)
        is_imported = getattr(sys.modules.get(name), "__file__", None) is not None
        if (is_imported and type(sys.modules[name]) is not _Alias) or (rival and rival.loader):
            return True
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    return machinery.PathFinder.find_spec(name, installed) is not None


class _FreshLoader(machinery.SourceFileLoader):
    """Neither reads nor writes bytecode, whose check misses an edit within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _scopes[_top(self.name)].builtins
        super().exec_module(module)


def _find_spec(name: str, directories: Sequence[str]) -> machinery.ModuleSpec | None:
    loaders: list[Any] = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]
    found = (machinery.FileFinder(folder, *loaders).find_spec(name) for folder in directories)
    return min(filter(None, found), key=lambda spec: spec.loader is None, default=None)


def _providers(top: str) -> list[Scope]:
    return [scope for scope in _scopes.copy().values() if scope._provided.get(top)]


def _calling_scope(top: str) -> Scope | None:
    place = find_place()
    scope = next((scope for scope in _scopes.copy().values() if scope.place is place), None)
    return scope if scope is not None and scope.provides(top) else None


class _Alias(ModuleType):
    """A sibling module under its bare name, for `importlib` and `pickle`.

    All models share `sys.modules`, so each access goes to the module of the model that makes it.
    """

    def __resolve(self) -> ModuleType:
        top = _top(self.__name__)
        scopes = [scope] if (scope := _calling_scope(top)) else _providers(top)
        if len(scopes) != 1:
            raise AttributeError(f"cannot tell which model's module {self.__name__!r} is meant")
        return importlib.import_module(f"{scopes[0].package}.{self.__name__}")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__resolve(), name)

    def __dir__(self) -> list[str]:
        return dir(self.__resolve())


class _AliasFinder:
    """Comes last, so it gets only the names that nothing else can import."""

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        scope = _calling_scope(_top(name)) if _scopes else None
        if scope is None or importlib.util.find_spec(f"{scope.package}.{name}") is None:
            return None
        importlib.import_module(f"{scope.package}.{name}")
        return machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _ScopeFinder:
    """Comes first, for the modules inside a scope or an alias."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, *_: object
    ) -> machinery.ModuleSpec | None:
        if path is None:
            return None
        if _top(name) in _scopes:
            return _find_spec(name, path)
        is_aliased = type(sys.modules.get(_top(name))) is _Alias
        return _AliasFinder().find_spec(name) if is_aliased else None


sys.meta_path.insert(0, _ScopeFinder())
sys.meta_path.append(_AliasFinder())
