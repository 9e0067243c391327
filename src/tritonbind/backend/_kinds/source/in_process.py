"""A `model.py` that shares this process with the program and with other models."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ...._server import raised
from ..._api.config import using_decoupled_model_transaction_policy
from ..._api.place import Place
from ..._port import Served
from ..._runner import Runner
from .. import ModelSpec
from ..waking import IS_FREE_THREADED, WakefulThread
from . import spawning
from .advice import MOVED, describe_with_remedy
from .imports import Scope
from .model import SourceModel
from .threads import ThreadState

if TYPE_CHECKING:
    from ...._aio.loop_thread import LoopThread

_Result = TypeVar("_Result")


class InProcessModel(SourceModel["_Tenant"]):
    """Makes the instances of a `model.py`, each with the illusion of a process of its own."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, _Tenant)
        spawning.enable()

    def _run(self, scope: _Tenant, action: Callable[[], _Result]) -> _Result:
        before = _working_directory()
        try:
            with self._spec.model_writes():
                return scope.threads.visit(action, scope.holders)
        finally:
            scope.path.reclaim()
            if (after := _working_directory()) != before:
                message = MOVED.format(name=self._spec.name, folder=after)
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _new_runner(self, model: object, config: dict[str, Any], scope: _Tenant) -> Runner:
        scope.model, scope.model_writes = model, self._spec.model_writes
        is_async = inspect.iscoroutinefunction(getattr(model, "execute", None))
        if IS_FREE_THREADED and (is_async or using_decoupled_model_transaction_policy(config)):
            return _WakefulRunner(model, config, scope)
        return _TenantRunner(model, config, scope)

    def _report(self, summary: str, error: BaseException) -> str:
        message = describe_with_remedy(summary, error)
        raised.note(message, error)
        return message


def _working_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


class _Tenant(Scope):
    """An instance's modules, and what it has set on threads that are not its own."""

    def __init__(self, directories: Sequence[Path], place: Place) -> None:
        super().__init__(directories, place)
        self.threads = ThreadState(place)
        self.model: object = None
        self.model_writes: Callable[[], contextlib.AbstractContextManager[None]]
        self.model_writes = contextlib.nullcontext

    def holders(self) -> list[object]:
        return [*self.modules(), self.model, type(self.model)]

    def close(self) -> None:
        super().close()
        self.model = None


class _TenantRunner(Runner):
    def __init__(self, model: object, config: dict[str, Any], tenant: _Tenant) -> None:
        super().__init__(model, config, tenant.place, tenant.close)
        self._threads, self._model_writes = tenant.threads, tenant.model_writes

    def _take_thread(self) -> None:
        self._threads.settle()

    def _open_loop(self) -> LoopThread:
        loop = super()._open_loop()
        loop.call_soon(ThreadState.copy_here, self._threads)
        return loop

    def _describe(self, summary: str, error: BaseException) -> str:
        return describe_with_remedy(summary, error)

    def _finalize_model(self) -> None:
        if "finalize" in self.abilities:
            with self._model_writes():
                self._threads.visit(super()._finalize_model, tuple)


class _WakefulRunner(_TenantRunner):
    """For a model whose requests go to other threads, which may drop them."""

    def __init__(self, model: object, config: dict[str, Any], tenant: _Tenant) -> None:
        super().__init__(model, config, tenant)
        self._thread = WakefulThread(f"tritonbind-{tenant.place.model_name}", self._wake_loop)

    def execute(self, batch: Sequence[Served]) -> None:
        self._thread.run(functools.partial(super().execute, batch))

    def finalize(self) -> None:
        self._thread.close()
        super().finalize()

    def _wake_loop(self) -> None:
        if self._loop is not None:
            self._loop.call_soon(bool, None)
