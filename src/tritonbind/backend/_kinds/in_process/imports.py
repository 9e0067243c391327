"""Imports each model instance's files into a package of its own.

So two models can each have a `utils.py`, and a reload runs the files as they now are. The code gets
its own `__import__`, which sends the names of those files into that package.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import itertools
import os
import site
import sys
from collections.abc import Mapping, Sequence
from importlib import machinery
from pathlib import Path
from types import ModuleType

from _tritonbind_model.place import PLACE_KEY, Place
from _tritonbind_model.source import UncachedLoader, find_files, module_name, run_module

from .advice import SHADOWED

_PREFIX = "_tritonbind_instance_"
# NVIDIA's worker has imported these before it imports a model.
_ALWAYS_SHARED = {"triton_python_backend_utils", "c_python_backend_utils", "numpy"}

_scopes: dict[str, Scope] = {}
_numbers = itertools.count(1)


class Scope:
    """The modules of one instance: in `directories`, or in folders of theirs on `sys.path`."""

    def __init__(self, directories: Sequence[Path], place: Place) -> None:
        self.place = place
        self.package = f"{_PREFIX}{next(_numbers)}"
        self.builtins = {**vars(builtins), "__import__": self._import, PLACE_KEY: place}
        self.folders: dict[str, str | None] = {}
        """Where each top-level name was found; None if it is the process's."""
        self._directories = [os.path.abspath(each) for each in directories]
        self._installed = {*site.getsitepackages(), site.getusersitepackages()}
        self._added: list[str] = []
        self._path_at_start, self._modules_at_start = set(sys.path), set(sys.modules)
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(import_module=self._import_module, __getattr__=_of_importlib)
        spec = machinery.ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = self._directories
        sys.modules[self.package] = importlib.util.module_from_spec(spec)
        _scopes[self.package] = self

    def run(self, file: Path) -> ModuleType:
        """Import the model's main file, whatever its name."""
        return run_module(_FreshLoader(f"{self.package}.{module_name(file)}", str(file)))

    def close(self) -> None:
        """Forget the modules, so that they can be collected."""
        _scopes.pop(self.package, None)
        self.tidy()
        for name in sys.modules.copy():
            if _top(name) == self.package:
                sys.modules.pop(name, None)

    def tidy(self) -> None:
        """Take the model's folders off `sys.path`, with what a library has imported from them."""
        for entry in [each for each in sys.path if each not in self._path_at_start]:
            if self._is_own(entry):
                with contextlib.suppress(ValueError):  # Another version may be at it.
                    sys.path.remove(entry)
                self._added.append(entry)
        for name in sys.modules.copy().keys() - self._modules_at_start:
            file = _attribute(sys.modules.get(name), "__file__")
            if not name.startswith(_PREFIX) and file and self._is_own(file):
                sys.modules.pop(name, None)

    def provides(self, name: str) -> bool:
        """Whether a top-level name means one of the model's own modules."""
        if name not in self.folders:
            folder = self._find(name)
            # The model may yet write the file, or add its folder.
            if folder is None and name not in sys.modules:
                return False
            self.folders[name] = folder
        return self.folders[name] is not None

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level or not self.provides(top := _top(name)):
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        # C code, such as pickle's, passes a list and then looks in sys.modules for itself.
        if isinstance(fromlist, list):
            if self._is_the_programs(top):
                raise ImportError(SHADOWED.format(name=top))
            sys.modules[name] = sys.modules[f"{self.package}.{name}"]
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        is_own = not name.startswith(".") and self.provides(_top(name))
        return importlib.import_module(f"{self.package}.{name}" if is_own else name, package)

    def _find(self, name: str) -> str | None:
        """Installed modules come first, as with NVIDIA's backend. The program's own come last."""
        if name in sys.stdlib_module_names or name in _ALWAYS_SHARED:
            return None
        mere_folder = None
        for entry in (*self._added, *sys.path, *self._directories):
            if entry in self._installed:
                if machinery.PathFinder.find_spec(name, [entry]):
                    return None
            elif self._is_own(entry) and (spec := _find_spec(name, [entry])):
                if spec.loader:
                    return entry
                mere_folder = mere_folder or entry
        # It may hold only data, so any real module of that name beats it.
        return None if mere_folder is None or self._is_the_programs(name) else mere_folder

    def _is_own(self, entry: object) -> bool:
        path = os.path.join(os.path.abspath(entry), "") if isinstance(entry, str) else ""
        inside = next((each for each in self._directories if path.startswith(each + os.sep)), None)
        if inside is None or "site-packages" in path[len(inside) :]:
            return False
        # A numbered folder beside the version's own is another version.
        return not path[len(inside) :].split(os.sep)[1].isdigit()

    def _is_the_programs(self, name: str) -> bool:
        if name in sys.modules:
            return not _attribute(sys.modules[name], "__name__").startswith(_PREFIX)
        others = [entry for entry in sys.path if not self._is_own(entry)]
        return bool((spec := machinery.PathFinder.find_spec(name, others)) and spec.loader)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _of_importlib(name: str) -> object:
    return getattr(importlib, name)


def _attribute(module: object, name: str) -> str:
    # Asking a lazy module would wake it.
    return str(vars(module).get(name) or "") if type(module) is ModuleType else ""


class _FreshLoader(UncachedLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _scopes[_top(self.name)].builtins
        super().exec_module(module)


def _find_spec(name: str, directories: Sequence[str]) -> machinery.ModuleSpec | None:
    found = (find_files(folder, _FreshLoader).find_spec(name) for folder in directories)
    return min(filter(None, found), key=lambda spec: spec.loader is None, default=None)


class _Finder:
    """Answers only for the modules inside a scope."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> machinery.ModuleSpec | None:
        package, _, inner = name.partition(".")
        if path is None or (scope := _scopes.get(package)) is None:
            return None
        folder = scope.folders.get(inner)
        return _find_spec(name, [folder] if folder else path)


sys.meta_path.insert(0, _Finder())
