"""Finds a model's modules on a `sys.path` of its own, as if it had the process to itself."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import site
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import machinery
from pathlib import Path
from typing import TypeAlias

from ..._api.errors import TritonModelException
from .overlay import Overlay

FindSpec: TypeAlias = Callable[[str, Sequence[str]], machinery.ModuleSpec | None]

# NVIDIA's worker has imported these before it imports a model.
_ALWAYS_SHARED = {"triton_python_backend_utils", "c_python_backend_utils", "numpy"}
# What models have added to the real sys.path, for modules that a process can import only once.
_published: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Found:
    """A top-level module, in a folder of the model's or one that it added to its path."""

    folder: str
    spec: machinery.ModuleSpec
    is_private: bool
    """Whether each instance imports a copy of its own."""


class SearchPath:
    """The program's `sys.path` and then the model's folders, for the model to change at will."""

    def __init__(self, directories: Sequence[str], find_spec: FindSpec) -> None:
        self.directories = list(directories)
        inherited = [entry for entry in sys.path if entry not in _published]
        self.sys = Overlay(sys, path=[*inherited, *directories])
        self._inherited = set(inherited).difference(directories)
        self._at_start = set(inherited)
        self._installed = {*site.getsitepackages(), site.getusersitepackages()}
        self._find_spec = find_spec

    def find(self, name: str) -> Found | None:
        """Installed modules come first, as with NVIDIA's backend. The program's own come last."""
        if name in sys.stdlib_module_names or name in _ALWAYS_SHARED:
            return None
        self.adopt()
        mere_folder = None
        for entry in self.sys.path:
            if entry in self._installed and entry in self._inherited:
                if machinery.PathFinder.find_spec(name, [entry]):
                    return None
            # Python, too, skips a pathlib.Path.
            elif isinstance(entry, str) and entry not in self._inherited:
                found = self._find_in(os.path.abspath(entry), name)
                if found and found.spec.loader:
                    return found
                mere_folder = mere_folder or found
        # It may hold only data, so any real module of that name beats it.
        return None if mere_folder is None or _is_real_module(name) else mere_folder

    def add_site(self, folder: str, known_paths: set[str] | None = None) -> None:
        """In place of `site.addsitedir`."""
        self.sys.path.append(os.path.abspath(folder))
        if any(Path(folder).glob("*.pth")):
            _published.add(self.sys.path[-1])
            site.addsitedir(folder, known_paths)

    def adopt(self) -> list[str]:
        """Copy the model's own folders that a library has put on the real `sys.path`."""
        added = set(sys.path) - self._at_start - _published
        strays = [entry for entry in sys.path if entry in added and self._is_own(entry)]
        self.sys.path[:0] = [entry for entry in strays if entry not in self.sys.path]
        return strays

    def reclaim(self) -> None:
        """Take those off it. Not within a step of the model's, since the library may do so too."""
        for entry in self.adopt():
            # Another instance may be at it.
            with contextlib.suppress(ValueError):
                sys.path.remove(entry)

    def _is_own(self, entry: object) -> bool:
        if not isinstance(entry, str):
            return False
        path = Path(os.path.abspath(entry))
        inside = next((each for each in self.directories if path.is_relative_to(each)), None)
        # A numbered folder beside the version's own is another version.
        return inside is not None and not "".join(path.relative_to(inside).parts[:1]).isdigit()

    def _find_in(self, folder: str, name: str) -> Found | None:
        if folder in self.directories:
            spec = self._find_spec(name, [folder])
            return Found(folder, spec, is_private=True) if spec else None
        spec = machinery.PathFinder.find_spec(name, [folder])
        return Found(folder, spec, _can_be_imported_twice(folder, spec)) if spec else None


def _can_be_imported_twice(folder: str, spec: machinery.ModuleSpec) -> bool:
    """Plain source can. Compiled code cannot, nor can what pip has installed be trusted to."""
    if not os.path.isdir(folder) or any(Path(folder).glob("*.dist-info")):
        return False
    if spec.loader is None:
        return True
    packages: Iterable[str] = spec.submodule_search_locations or ()
    is_compiled = isinstance(spec.loader, machinery.ExtensionFileLoader)
    return not is_compiled and not any(any(Path(each).rglob("*.so")) for each in packages)


def _is_real_module(name: str) -> bool:
    rival = machinery.PathFinder.find_spec(name)
    module = sys.modules.get(name)
    is_imported = getattr(module, "__dict__", {}).get("__file__") is not None
    return is_imported or bool(rival and rival.loader)


def share(name: str, found: Found, model_name: str) -> None:
    """Let the process import a module once, for all. Raise if that would give another one."""
    if found.folder not in sys.path:
        _published.add(found.folder)
        sys.path.append(found.folder)
    rival = getattr(sys.modules.get(name), "__spec__", None) or machinery.PathFinder.find_spec(name)
    theirs, ours = rival and rival.origin, found.spec.origin
    if theirs and ours and os.path.realpath(theirs) != os.path.realpath(ours):
        # Not an ImportError, which a model may catch and carry on.
        raise TritonModelException(
            f"model {model_name!r} needs {name!r} from {ours}, but in this process that name means "
            f"{theirs}. An installed or compiled module can be imported only once: run the model "
            "with python_backend='worker'"
        )
