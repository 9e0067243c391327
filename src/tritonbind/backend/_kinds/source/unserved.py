"""Imports a model for a unit test, with no server."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ....capi import NotFoundError
from ....config._forms import from_pbtxt
from ..._api.place import Place, running_in
from . import spawning
from .imports import Scope
from .model import SOURCE_NAME, import_class


def load_class(path: Path) -> Any:
    """The class in a model's folder, a version's folder or a file."""
    file = _source_file(path.absolute())
    version = file.parent
    is_in_repository = version.name.isdecimal()
    # A backend that is written in Python has no versions.
    folders = [version, version.parent] if is_in_repository else [version]
    number = int(version.name) if is_in_repository else 1
    scope = Scope(folders, Place(None, folders[-1].name, number, str(version)))
    spawning.enable()
    try:
        with running_in(scope.place):
            return import_class(scope, file)
    except BaseException:
        scope.close()
        raise
    finally:
        scope.path.reclaim()


def _source_file(path: Path) -> Path:
    if path.is_dir():
        versions = [each for each in path.iterdir() if each.name.isdecimal() and each.is_dir()]
        version = max(versions, key=lambda each: int(each.name), default=path)
        config = version.parent / "config.pbtxt"
        name = from_pbtxt(config).get("default_model_filename") if config.is_file() else None
        path = version / (name or SOURCE_NAME)
    if not path.is_file():
        raise NotFoundError(f"there is no Python model at {path}")
    return path
