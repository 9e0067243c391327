"""Makes the instances of a `model.py` in this process."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from _tritonbind_model.api.config import using_decoupled_model_transaction_policy
from _tritonbind_model.port import Served
from _tritonbind_model.runner import Runner
from _tritonbind_model.source import SourceModel
from _tritonbind_model.spec import ModelSpec
from _tritonbind_model.waking import IS_FREE_THREADED, WakefulThread

from ...._server import raised
from .advice import describe_with_remedy
from .imports import Scope

_Result = TypeVar("_Result")


class InProcessModel(SourceModel[Scope]):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, Scope)

    def _run(self, scope: Scope, action: Callable[[], _Result]) -> _Result:
        try:
            with self._spec.model_writes():
                return action()
        finally:
            scope.tidy()

    def _new_runner(self, model: object, config: dict[str, Any], scope: Scope) -> Runner:
        is_async = inspect.iscoroutinefunction(getattr(model, "execute", None))
        if IS_FREE_THREADED and (is_async or using_decoupled_model_transaction_policy(config)):
            return _WakefulRunner(model, config, scope, self._spec)
        return _InProcessRunner(model, config, scope, self._spec)

    def _report(self, summary: str, error: BaseException, scope: Scope) -> str:
        message = describe_with_remedy(summary, error, scope.provides)
        raised.note(message, error)
        return message


class _InProcessRunner(Runner):
    def __init__(
        self, model: object, config: dict[str, Any], scope: Scope, spec: ModelSpec
    ) -> None:
        super().__init__(model, config, scope.place, scope.close)
        self._provides, self._model_writes = scope.provides, spec.model_writes

    def _describe(self, summary: str, error: BaseException) -> str:
        return describe_with_remedy(summary, error, self._provides)

    def _finalize_model(self) -> None:
        if "finalize" in self.abilities:
            with self._model_writes():
                super()._finalize_model()


class _WakefulRunner(_InProcessRunner):
    """For a model whose requests go to other threads, which may drop them."""

    def __init__(
        self, model: object, config: dict[str, Any], scope: Scope, spec: ModelSpec
    ) -> None:
        super().__init__(model, config, scope, spec)
        self._thread = WakefulThread(f"tritonbind-{scope.place.model_name}")

    def execute(self, batch: Sequence[Served]) -> None:
        self._thread.run(functools.partial(super().execute, batch))

    def finalize(self) -> None:
        self._thread.close()
        super().finalize()
