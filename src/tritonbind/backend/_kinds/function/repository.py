"""Puts functions into a server, behind `Server.add_model`.

Triton loads only what is in a repository, so each server gets a temporary one. A model's folder
there holds its configuration and a link to this extension, as the backend named `tritonbind`.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .... import _native, capi
from ...._server import control
from ...._server.stage import is_folder_name
from ...._server.temporary import TemporaryFolder
from ....config._forms import to_pbtxt
from .config import BACKEND, completed
from .model import FunctionModel, is_generator

_KEY = "tritonbind_function"
_CONTENTS = _VERSION, _LIBRARY, _CONFIG = "1", f"libtriton_{BACKEND}.so", "config.pbtxt"

_by_key: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()


def find(config: Mapping[str, Any]) -> FunctionModel | None:
    """The function that a configuration stands for; None if it is that of a `model.py`."""
    if config["backend"] != BACKEND:
        return None
    entry = _by_key.get(config["parameters"].get(_KEY, {}).get("string_value"))
    if entry is None:
        raise capi.NotFoundError(f"model {config['name']!r} was not made by add_model")
    if (model := entry.model()) is None:
        raise capi.NotFoundError(
            f"the function of model {config['name']!r} was freed by its unload: add it again"
        )
    return model


class _Entry:
    """Only a loaded model holds its function. It can be loaded again while the program does too."""

    def __init__(self, function: Callable[..., object], config: dict[str, Any]) -> None:
        key = uuid.uuid4().hex
        config["parameters"][_KEY] = {"string_value": key}
        self.config = config
        self._function: Callable[[], Callable[..., object] | None] = lambda: None
        self._model: Callable[[], FunctionModel | None] = lambda: None
        with contextlib.suppress(TypeError):  # Not every callable takes weak references.
            is_method = inspect.ismethod(function)
            self._function = weakref.WeakMethod(function) if is_method else weakref.ref(function)
        _by_key[key] = self

    def build(self, function: Callable[..., object]) -> FunctionModel:
        model = FunctionModel(function, self.config)
        self._model = weakref.ref(model)
        return model

    def model(self) -> FunctionModel | None:
        model, function = self._model(), self._function()
        return self.build(function) if model is None and function is not None else model

    def is_freed(self) -> bool:
        return self._model() is None and self._function() is None


class _Folder:
    """A temporary folder that a cleaner may remove, which Triton knows by a file descriptor.

    Without a repository's path, Triton can list and load nothing. This one reads as empty instead.
    """

    def __init__(self, parent: TemporaryFolder) -> None:
        self._parent = parent
        self._descriptor = os.open(os.devnull, os.O_RDONLY)
        self.path = Path(f"/proc/self/fd/{self._descriptor}")
        self.close = weakref.finalize(self, _remove, self.path, os.getpid())
        self.renew()

    def renew(self) -> None:
        """Make sure that it can be written to."""
        if not (self.path.is_dir() and self.path.resolve().exists()):
            fresh = os.open(
                tempfile.mkdtemp(prefix="functions-", dir=self._parent.renew()), os.O_RDONLY
            )
            os.dup2(fresh, self._descriptor, inheritable=False)
            os.close(fresh)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path.resolve(), ignore_errors=True)
        os.close(int(path.name))


class FunctionRepository:
    """The functions of one running server."""

    def __init__(self, core: capi.Server, parent: TemporaryFolder) -> None:
        self._folder = _Folder(parent)
        self.close = self._folder.close
        self._names: set[str] = set()
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        try:
            core.register_model_repository(self._folder.path, [])
        except capi.UnsupportedError:
            raise capi.UnsupportedError(
                "add_model needs a server that may load models on request: give it "
                "model_control_mode='explicit', and startup_models=['*'] to load its repository"
            ) from None

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def add(
        self,
        core: capi.Server,
        name: str,
        function: Callable[..., object],
        arguments: dict[str, Any],
        config: Mapping[str, object] | None,
    ) -> None:
        """Load a function as a model, in place of any earlier function of that name."""
        if not is_folder_name(name):
            raise capi.InvalidArgumentError(f"{name!r} cannot be the name of a model")
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        entry = _Entry(function, completed(name, arguments, config, is_generator(function)))
        try:
            # The loaded model takes this reference over.
            model = entry.build(function)
        except KeyError as missing:
            raise capi.InvalidArgumentError(f"a part of the config has no {missing}") from None
        with self._lock:
            self._folder.renew()
            self._forget_freed()
            self._load(core, name, entry)
        del model

    def restore(self) -> None:
        """Before a load, put back what a cleaner has removed."""
        # The thread that has the lock may be waiting for this one: a warm-up can load a model.
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._folder.renew()
            for name, entry in self._entries.items():
                folder = self._folder.path / name
                if not all(os.path.lexists(folder / each) for each in _CONTENTS):
                    _write(folder, entry)
        finally:
            self._lock.release()

    def _forget_freed(self) -> None:
        """Each folder makes every later load slower."""
        for name in [name for name, entry in self._entries.items() if entry.is_freed()]:
            _native.remove_model_folder(os.fsencode(self._folder.path / name))
            del self._entries[name]

    def _load(self, core: capi.Server, name: str, entry: _Entry) -> None:
        previous = self._entries.get(name)
        if previous is None and self._is_taken(core, name):
            raise capi.AlreadyExistsError(f"the server already has a model named {name!r}")
        folder = self._folder.path / name
        try:
            _write(folder, entry)
            control.load(core, name, {})
        except BaseException:
            if previous is None:
                _native.remove_model_folder(os.fsencode(folder))
            else:
                _write(folder, previous)
            raise
        self._names.add(name)
        self._entries[name] = entry

    def _is_taken(self, core: capi.Server, name: str) -> bool:
        rows = (row for row in control.model_index(core) if row["name"] == name)
        # A function that was freed a moment ago may still be listed.
        return any(name not in self or row.get("state") != "UNLOADING" for row in rows)


def _write(folder: Path, entry: _Entry) -> None:
    (folder / _VERSION).mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / _LIBRARY).symlink_to(Path(_native.__file__).resolve())
    (folder / _CONFIG).write_text(to_pbtxt(entry.config), encoding="utf-8")
    # Triton reloads only if the time has changed, and the file system's own clock is coarse.
    os.utime(folder / _CONFIG, ns=(time.time_ns(),) * 2)
