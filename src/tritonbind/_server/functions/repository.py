"""Puts functions into a server, behind `Server.add_model`.

Triton loads only what is in a repository, so each server gets a temporary one. A model's folder
there holds its configuration and a link to this extension, as the backend named `tritonbind`.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ... import _native, capi
from ...config._forms import to_pbtxt
from .. import control
from ..stage import Stage, is_folder_name
from .config import BACKEND, completed
from .declared import declaration_of
from .function import Function, is_generator

_KEY = "tritonbind_function"
_LIBRARY, _CONFIG = f"libtriton_{BACKEND}.so", "config.pbtxt"

_by_key: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()


def find(config: Mapping[str, Any]) -> Function | None:
    """The function that a configuration stands for; None if it is that of a `model.py`."""
    if config["backend"] != BACKEND:
        return None
    if (entry := _entry_of(config)) is None:
        raise capi.NotFoundError(f"model {config['name']!r} was not made by add_model")
    if (model := entry.model()) is None:
        raise capi.NotFoundError(
            f"the function of model {config['name']!r} was freed by its unload: add it again"
        )
    return model


def function_of(config: Mapping[str, Any]) -> Callable[..., object] | None:
    """What `add_model` was given, if that happened in this process."""
    return entry.function() if (entry := _entry_of(config)) else None


def _entry_of(config: Mapping[str, Any]) -> _Entry | None:
    return _by_key.get(config["parameters"].get(_KEY, {}).get("string_value"))


class _Entry:
    """Only a loaded model holds its function. It can be loaded again while the program does too."""

    def __init__(self, function: Callable[..., object], config: dict[str, Any]) -> None:
        key = uuid.uuid4().hex
        config["parameters"][_KEY] = {"string_value": key}
        self.config = config
        versions = config.get("version_policy", {}).get("specific", {}).get("versions", [1])
        self.contents = {_LIBRARY, _CONFIG, *map(str, versions)}
        self.function: Callable[[], Callable[..., object] | None] = lambda: None
        self._model: Callable[[], Function | None] = lambda: None
        with contextlib.suppress(TypeError):  # Not every callable takes weak references.
            is_method = inspect.ismethod(function)
            self.function = weakref.WeakMethod(function) if is_method else weakref.ref(function)
        _by_key[key] = self

    def build(self, function: Callable[..., object]) -> Function:
        model = Function(function, self.config)
        self._model = weakref.ref(model)
        return model

    def model(self) -> Function | None:
        model, function = self._model(), self.function()
        return self.build(function) if model is None and function is not None else model

    def is_freed(self) -> bool:
        return self._model() is None and self.function() is None


class FunctionRepository:
    """The functions of one running server."""

    def __init__(self, core: capi.Server, stage: Stage) -> None:
        self._stage = stage
        repository = stage.add_repository(None)
        self._folder = repository.staged
        self._names: set[str] = set()
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        try:
            core.register_model_repository(repository.path, [])
        except capi.UnsupportedError:
            stage.remove_repository(repository)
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
        declaration = declaration_of(function)
        is_streaming = declaration.interface.is_streaming if declaration else is_generator(function)
        entry = _Entry(function, completed(name, arguments, config, is_streaming))
        try:
            # The loaded model takes this reference over.
            model = entry.build(function)
        except KeyError as missing:
            raise capi.InvalidArgumentError(f"a part of the config has no {missing}") from None
        with self._lock, self._stage.folder.in_use():
            self._stage.renew()
            self._forget_freed()
            self._load(core, name, entry)
        del model

    def restore(self) -> None:
        """Before a load, put back what a cleaner has removed."""
        # The thread that has the lock may be waiting for this one: a warm-up can load a model.
        if not self._lock.acquire(blocking=False):
            return
        try:
            with self._stage.folder.in_use():
                self._stage.renew()
                for name, entry in self._entries.items():
                    folder = self._folder / name
                    if not all(os.path.lexists(folder / each) for each in entry.contents):
                        _write(folder, entry)
        finally:
            self._lock.release()

    def _forget_freed(self) -> None:
        """Each folder makes every later load slower."""
        for name in [name for name, entry in self._entries.items() if entry.is_freed()]:
            _native.remove_model_folder(os.fsencode(self._folder / name))
            del self._entries[name]

    def _load(self, core: capi.Server, name: str, entry: _Entry) -> None:
        previous = self._entries.get(name)
        if previous is None and self._is_taken(core, name):
            raise capi.AlreadyExistsError(f"the server already has a model named {name!r}")
        folder = self._folder / name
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
    for stale in {each.name for each in folder.glob("[0-9]*")} - entry.contents:
        (folder / stale).rmdir()
    for version in entry.contents - {_LIBRARY, _CONFIG}:
        (folder / version).mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / _LIBRARY).symlink_to(Path(_native.__file__).resolve())
    (folder / _CONFIG).write_text(to_pbtxt(entry.config), encoding="utf-8")
    # Triton reloads only if the time has changed, and the file system's own clock is coarse.
    os.utime(folder / _CONFIG, ns=(time.time_ns(),) * 2)
