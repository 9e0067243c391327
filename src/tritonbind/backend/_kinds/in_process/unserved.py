"""Imports a model for a unit test, with no server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from _tritonbind_model.aliases import install
from _tritonbind_model.place import Place, running_in
from _tritonbind_model.source import SOURCE_NAME, import_class

from ....capi import NotFoundError
from ....config._forms import from_pbtxt
from .imports import Scope


def load_model(path: str | os.PathLike[str]) -> type[Any]:
    """A model's `TritonPythonModel`, imported as in process, but with no server.

    `path` is a model's folder, which means its latest version, a version's folder or a file. Each
    call imports the model anew, and its modules are kept until the process ends.
    """
    install()
    file = _source_file(Path(path).absolute())
    version = file.parent
    is_in_repository = version.name.isdecimal()
    # A backend that is written in Python has no versions.
    folders = [version, version.parent] if is_in_repository else [version]
    number = int(version.name) if is_in_repository else 1
    scope = Scope(folders, Place(None, folders[-1].name, number, str(version)))
    try:
        with running_in(scope.place):
            return import_class(scope, file)
    except BaseException:
        scope.close()
        raise
    finally:
        scope.tidy()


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
