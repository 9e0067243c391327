"""Lets a process that `multiprocessing` spawns import the modules of this process's models.

A pickled function names its scope's package, which exists only in `sys.modules`. A child is told
nothing but what `get_preparation_data` returns, and that has no hook, so it is wrapped.
"""

from __future__ import annotations

import dataclasses
import sys
from multiprocessing import spawn
from pathlib import Path
from typing import Any

from ... import install
from ..._api.place import Place, find_place
from .imports import Scope, open_scopes

_prepare_plainly = spawn.get_preparation_data


class _Recipe:
    """Unpickles as a scope like the parent's."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __reduce__(self) -> tuple[object, ...]:
        scope, path = self._scope, self._scope.path
        place = dataclasses.replace(scope.place, host=None, is_serving=False)
        return _reopen, (scope.package, place, path.directories, list(path.sys.path), sys.path)


def _reopen(
    package: str, place: Place, directories: list[str], path: list[str], program_path: list[str]
) -> None:
    install()
    enable()
    # The child's own path is set only after this, and a scope has to know it.
    sys.path[:] = program_path
    Scope([*map(Path, directories)], place, package).path.sys.path = path


def _prepare(name: str) -> dict[str, Any]:
    data = _prepare_plainly(name)
    scopes = list(open_scopes.values())
    # Every scope, since a pool replaces a child from a thread that belongs to no model.
    data["tritonbind_scopes"] = [*map(_Recipe, scopes)]
    place = find_place()
    if any(scope.place is place for scope in scopes):
        # The child would run the program's own script again, server and all.
        data.pop("init_main_from_path", None)
        data.pop("init_main_from_name", None)
    return data


def enable() -> None:
    """From now on, children get the scopes that are open when they start."""
    spawn.get_preparation_data = _prepare
