"""Carries what a model has set on one of Triton's threads to the next.

NVIDIA's backend imports, initialises and executes a model on one thread, and models rely on it.
Here Triton picks the threads, and a thread that loads models goes on to load others.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import itertools
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..._api.place import Place, current_place

_Result = TypeVar("_Result")

_opening = threading.RLock()


class _Loop(asyncio.SelectorEventLoop):
    """Nobody owns it, so nobody is warned for leaving it open."""

    def __del__(self) -> None:
        self.close()


class _LazyLoop(_Loop):
    """Becomes a `_Loop` at its first use. A loop has three file descriptors, and few are used."""

    def __init__(self) -> None:
        pass

    def __getattribute__(self, name: str) -> Any:
        with _opening:
            if not (state := object.__getattribute__(self, "__dict__")):
                state["_is_opening"] = True
                _Loop.__init__(self)
                # Held from outside, or the collector might close them before it closes the loop.
                sockets = [each for each in state.values() if isinstance(each, socket.socket)]
                weakref.finalize(self, sockets.clear).atexit = False
                object.__setattr__(self, "__class__", _Loop)
        return object.__getattribute__(self, name)

    def __del__(self) -> None:
        pass


class ThreadState:
    """The event loop, context variables, `threading.local` objects and PyTorch's modes."""

    def __init__(self, place: Place) -> None:
        self._context = contextvars.Context()
        self._context.run(current_place.set, place)
        self._loop: asyncio.AbstractEventLoop | None = _LazyLoop()
        self._locals: list[tuple[threading.local, dict[str, Any]]] = []
        self._torch_gradients = True
        self._torch_device: int | None = None

    def visit(self, action: Callable[[], _Result], holders: Callable[[], Iterable[Any]]) -> _Result:
        """Run a step of the load. Locals are looked for among the attributes of `holders`."""
        asyncio.set_event_loop(self._loop)
        self.copy_here()
        try:
            return self._context.run(action)
        finally:
            self._take_back(holders())

    def settle(self) -> None:
        """Move to this thread for good."""
        asyncio.set_event_loop(self._loop)
        self.copy_here()
        for variable, value in self._context.items():
            variable.set(value)

    def copy_here(self) -> None:
        """What a thread that has a loop of its own needs."""
        for local, values in self._locals:
            vars(local).update(values)
        if torch := _torch():
            torch.set_grad_enabled(self._torch_gradients)
            if self._torch_device is not None:
                torch.cuda.set_device(self._torch_device)

    def _take_back(self, holders: Iterable[Any]) -> None:
        # The model may have set a loop of its own. After asyncio.run there is none.
        self._loop = None
        with contextlib.suppress(RuntimeError):
            self._loop = asyncio.get_event_loop()
        asyncio.set_event_loop(None)
        attributes = (list(getattr(holder, "__dict__", {}).values()) for holder in holders)
        values = itertools.chain.from_iterable(attributes)
        found = (each for each in values if issubclass(type(each), threading.local))
        self._locals = [(local, _movable(local)) for local in found]
        if torch := _torch():
            self._torch_gradients = torch.is_grad_enabled()
            torch.set_grad_enabled(True)
            if torch.cuda.is_initialized():
                self._torch_device = torch.cuda.current_device()


def _movable(local: threading.local) -> dict[str, Any]:
    """Without SQLite's objects, which refuse another thread. The model may open new ones."""
    return {key: each for key, each in vars(local).items() if type(each).__module__ != "sqlite3"}


def _torch() -> Any:
    """PyTorch, unless it is absent or another thread is still importing it."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "set_grad_enabled") and hasattr(torch, "cuda") else None
