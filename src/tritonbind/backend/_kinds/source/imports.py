"""Imports each model instance's code into a package of its own.

So two models can each have a `utils.py`, and instances share no globals. The code gets its own
`__import__`, which sends the names on its own `sys.path` into that package.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import itertools
import os
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._api.place import PLACE_KEY, Place, find_place
from .model import UncachedLoader, module_name, run_module
from .overlay import Modules, Overlay
from .search import Found, SearchPath, share

open_scopes: dict[str, Scope] = {}
_numbers = itertools.count(1)


class Scope:
    """The modules of one model instance, found in `directories` and the folders that it adds."""

    def __init__(self, directories: Sequence[Path], place: Place, package: str = "") -> None:
        self.place = place
        self.package = package or next(_new_packages())
        self.builtins = {**vars(builtins), "__import__": self._import, PLACE_KEY: place}
        self.path = SearchPath([os.path.abspath(each) for each in directories], _find_spec)
        self.found: dict[str, Found | None] = {}
        self._modules = vars(self.path.sys)["modules"] = Modules(self.package, self.found)
        self._overlays = {
            "sys": self.path.sys,
            "site": Overlay(site, addsitedir=self.path.add_site),
            "importlib": Overlay(importlib, import_module=self._import_module, reload=_reload),
        }
        spec = machinery.ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = self.path.directories
        sys.modules[self.package] = importlib.util.module_from_spec(spec)
        open_scopes[self.package] = self

    def run(self, file: Path) -> ModuleType:
        """Import the model's main file, whatever its name."""
        return run_module(_FreshLoader(f"{self.package}.{module_name(file)}", str(file)))

    def modules(self) -> list[ModuleType]:
        """Those that it has imported for itself."""
        return [module for name, module in sys.modules.copy().items() if _top(name) == self.package]

    def close(self) -> None:
        """Forget the modules, so that they can be collected."""
        open_scopes.pop(self.package, None)
        self.path.reclaim()
        for name, module in sys.modules.copy().items():
            top = _top(name)
            if top == self.package or (type(module) is _Alias and not _providers(top)):
                sys.modules.pop(name, None)

    def provides(self, name: str) -> bool:
        """Whether a top-level name means one of the model's own modules."""
        if name in self._modules.assigned:
            return True
        if name not in self.found:
            found = self.path.find(name)
            # The model may yet write the file, or add its folder.
            if found is None and type(sys.modules.get(name, _Alias(name))) is _Alias:
                return False
            if found is not None and not found.is_private:
                _drop_alias(name)
                share(name, found, self.place.model_name)
            self.found[name] = found if found and found.is_private else None
        return self.found[name] is not None

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = _top(name)
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        if not self.provides(top):
            _drop_alias(top)
            module = builtins.__import__(name, globals, locals, fromlist)
            return self._overlays.get(name if fromlist else top, module)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        # C code, such as pickle's, passes a list and then looks in sys.modules for itself.
        if isinstance(fromlist, list) and name not in sys.modules:
            sys.modules[name] = _Alias(name)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        if name.startswith("."):
            name = importlib.util.resolve_name(name, package)
        if self.provides(_top(name)):
            return importlib.import_module(f"{self.package}.{name}")
        _drop_alias(_top(name))
        return self._overlays.get(name) or importlib.import_module(name)


def _new_packages() -> Iterator[str]:
    # A spawned child has its parent's packages, under their names.
    names = (f"_tritonbind_model_{number}" for number in _numbers)
    return (name for name in names if name not in open_scopes)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _drop_alias(name: str) -> None:
    """It stands for another model's module."""
    if type(sys.modules.get(name)) is _Alias:
        sys.modules.pop(name, None)


def _reload(module: ModuleType) -> ModuleType:
    return module if type(module) is Overlay else importlib.reload(module)


class _FreshLoader(UncachedLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = open_scopes[_top(self.name)].builtins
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
    return [scope for scope in open_scopes.copy().values() if scope.found.get(top)]


def _current_scope() -> Scope | None:
    place = find_place() if open_scopes else None
    return next((scope for scope in open_scopes.copy().values() if scope.place is place), None)


def _calling_scope(top: str) -> Scope | None:
    scope = _current_scope()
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

    def __getattribute__(self, name: str) -> Any:
        # `importlib.resources` finds a package's files through it.
        if name == "__spec__":
            with contextlib.suppress(AttributeError, ImportError):
                return self.__resolve().__spec__
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__resolve(), name)

    def __dir__(self) -> list[str]:
        return dir(self.__resolve())


class _AliasFinder:
    """Comes last, so it gets only the names that nothing else can import."""

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        scope = _calling_scope(_top(name))
        if scope is None:
            # Asking may have put a folder of the model's on the real sys.path.
            return machinery.PathFinder.find_spec(name) if open_scopes and "." not in name else None
        if (real := importlib.util.find_spec(f"{scope.package}.{name}")) is None:
            return None
        importlib.import_module(real.name)
        spec = machinery.ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def get_data(self, path: str) -> bytes:
        """Without this, `pkgutil.get_data` gives None."""
        return Path(path).read_bytes()

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _ScopeFinder:
    """Comes first, for the modules inside a scope or an alias."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> machinery.ModuleSpec | None:
        if path is None:
            # A library has put a folder of the model's where the ordinary import would share it.
            scope = _current_scope()
            is_astray = scope is not None and scope.path.adopt() and scope.provides(name)
            return _AliasFinder().find_spec(name) if is_astray else None
        package, _, inner = name.partition(".")
        if scope := open_scopes.get(package):
            # A spawned child gets such a name from a pickle, before any import has found it.
            is_on_path = "." not in inner and scope.provides(inner)
            found = scope.found.get(inner) if is_on_path else None
            return _find_spec(name, [found.folder] if found else path)
        is_aliased = type(sys.modules.get(_top(name))) is _Alias
        return _AliasFinder().find_spec(name) if is_aliased else None


sys.meta_path.insert(0, _ScopeFinder())
sys.meta_path.append(_AliasFinder())
