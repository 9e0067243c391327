"""A worker's main thread: it loads the model, and runs one instance of it."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import functools
import io
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

from ..api.errors import describe
from ..enums import ErrorCode
from ..failure import Failure
from ..place import PLACE_KEY, Place
from ..port import offer_platform
from ..runner import Runner, drop_if_cancelled
from ..source import SourceModel, UncachedLoader, find_files, module_name, run_module
from ..spec import Kind, ModelSpec
from ..wire.line import Gone, Line, PipeLine
from ..wire.peer import SECONDS_BETWEEN_TRIMS, SECONDS_OF_A_QUICK_REQUEST, Answers, Peer
from .remote import RemoteHost, RemoteServed

_UNPICKLED = (
    "A worker does not run your main script. Move what it lacks into a module that can be "
    "imported, or use python_backend='in_process'."
)


def serve(
    own_path: list[str],
    calls: int,
    answers: int,
    early: int,
    bell: int,
    outbox: int,
    inbox: int,
    control: int,
) -> None:
    """Answer the host until it has had the model finalised. `own_path` is the interpreter's."""
    peer = Peer(socket.socket(fileno=control), outbox, inbox, Failure)
    line = PipeLine(io.FileIO(calls), io.FileIO(answers, "w"), is_host=False)
    host = RemoteHost(peer)
    offer_platform(host)
    bell_line = PipeLine(None, io.FileIO(bell, "w"), is_host=False)
    early_line = PipeLine(None, io.FileIO(early, "w"), is_host=False, bell=bell_line)
    worker = peer.handler = _Worker(host, early_line, own_path)
    threading.Thread(target=_listen, args=[peer], name="tritonbind-control", daemon=True).start()
    # This leaves a line open for `finalize`, when a host that exits may start no more threads.
    host.is_stopping()
    try:
        while not worker.is_finalized:
            host.loop.run_until_readable(calls)
            peer.answer(line)
    except Gone:
        _die()


def _listen(peer: Peer) -> None:
    while peer.listen(SECONDS_BETWEEN_TRIMS):
        pass
    _die()


def _die() -> None:
    """The host has gone. Take along whatever the model has started."""
    os.killpg(0, signal.SIGKILL)


class _Worker:
    """What the host may call."""

    _kind: Kind
    _runner: Runner

    def __init__(self, host: RemoteHost, early: Line, own_path: list[str]) -> None:
        self._new_script = functools.partial(_Script, own_path)
        self._host = host
        self._early = early
        self.is_finalized = False

    def open(
        self, fields: dict[str, Any], function: bytes | None, sources: dict[str, tuple[int, ...]]
    ) -> None:
        spec = _OnlyModel(**fields, host=self._host)
        self._sources = sources
        self._kind = (
            SourceModel(spec, self._new_script) if function is None else _unpickled(spec, function)
        )

    def complete_config(self) -> str | None:
        return self._kind.complete_config()

    def start_instance(self, config: str, name: str, kind: str, device: int) -> list[str]:
        """Tells which of the optional methods the model has."""
        runner = self._kind.start_instance(config, name, kind, device)
        assert isinstance(runner, Runner)
        self._runner, _LoadedOnly.sources = runner, self._sources
        return runner.abilities

    def execute(self, batches: list[list[Any]]) -> Answers:
        """The answers of the last batch. The others' leave at once, so that no crash takes them."""
        if len(batches) == 1:
            return self._execute(batches[0])
        # The host has just looked for cancellations, and to ask costs more than a quick batch.
        stale_at = time.monotonic() + SECONDS_OF_A_QUICK_REQUEST * len(batches)
        answers = self._execute(batches[0])
        for requests in batches[1:]:
            self._host.peer.write(self._early, answers)
            answers = self._execute(requests, checks=time.monotonic() > stale_at)
        return answers

    def require_ready(self) -> None:
        self._runner.require_ready()

    def finalize(self) -> None:
        self.is_finalized = True
        self._runner.finalize()

    def wake(self, token: int) -> None:
        # The task may have been cancelled, and its loop closed.
        with contextlib.suppress(KeyError, RuntimeError):
            self._host.waiting[token]()

    def _execute(self, requests: list[Any], *, checks: bool = False) -> Answers:
        answers: Answers = []
        batch = []
        for key, inputs, details in requests:
            batch.append(RemoteServed(self._host, answers, key, inputs, details))
        if not (checks and drop_if_cancelled(batch)):
            self._runner.execute(batch)
        for served in batch:
            served.answers = None
        return answers


class _OnlyModel(ModelSpec):
    """Whatever runs in this process, on whichever thread, belongs to its one instance."""

    def new_place(self) -> Place:
        place = vars(builtins)[PLACE_KEY] = super().new_place()
        return place


def _unpickled(spec: ModelSpec, function: bytes) -> Kind:
    try:
        new_kind, content = pickle.loads(function)
        kind: Kind = new_kind(spec, content)
        return kind
    except BaseException as error:
        summary = f"the worker of model {spec.name!r} cannot rebuild its function"
        raise Failure(describe(summary, error, _UNPICKLED), ErrorCode.INTERNAL) from None


class _Script:
    """Imports a model as Python does a script, through the real `sys.path`."""

    def __init__(self, installed: list[str], directories: Sequence[Path], place: Place) -> None:
        self.place = place
        self._folder = directories[-1]
        # As with NVIDIA's backend, a model's `csv.py` does not take the place of the real one.
        programs = [entry for entry in sys.path if entry not in installed]
        if sys.version_info >= (3, 14):
            # Models count on `get_event_loop`, which no longer makes one.
            asyncio.set_event_loop(asyncio.new_event_loop())
        sys.path[:] = [*installed, *map(str, directories), *programs]
        sys.path_hooks.insert(0, self._finder_for)

    def run(self, file: Path) -> ModuleType:
        return run_module(UncachedLoader(module_name(file), str(file)))

    def close(self) -> None:
        pass

    def _finder_for(self, entry: str) -> machinery.FileFinder:
        folder = Path(entry).absolute()
        is_own = folder.is_relative_to(self._folder) and "site-packages" not in folder.parts
        if not (is_own and folder.is_dir()):
            raise ImportError
        return find_files(entry, _LoadedOnly)


class _LoadedOnly(UncachedLoader):
    """Keeps an import within a request from mixing a newer file into the loaded model."""

    sources: ClassVar[dict[str, tuple[int, ...]]] = {}

    def get_code(self, fullname: str) -> CodeType:
        code, now = super().get_code(fullname), os.stat(self.path)
        loaded = self.sources.get(os.path.abspath(self.path))
        if loaded not in (None, (now.st_ino, now.st_size, now.st_mtime_ns)):
            raise ImportError(f"{self.path} has changed since the model was loaded: load it again")
        return code
