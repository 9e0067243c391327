"""Drives one model instance. The native backend calls it on Triton's threads."""

from __future__ import annotations

import abc
import contextlib
import inspect
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from . import outputs
from .api.causes import Cause
from .api.config import using_decoupled_model_transaction_policy
from .api.errors import TritonModelException, describe
from .api.monitoring import Logger
from .api.request import to_requests
from .api.response import InferenceResponse
from .enums import ErrorCode
from .failure import Failure, code_of
from .place import Place, current_place, running_in
from .port import Loop, Served, platform


class Instance(abc.ABC):
    """What the native backend reads and calls."""

    is_isolated = False
    """Whether the model runs elsewhere. Its inputs are then lent only until `execute` returns, and
    the memory of its outputs is given away."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.is_decoupled = using_decoupled_model_transaction_policy(config)
        self.is_batched = config["max_batch_size"] > 0
        self.has_sequences = "sequence_batching" in config
        self.has_strict_outputs = outputs.switch(config, outputs.STRICT_PARAMETER, default=False)
        self.input_names = [each["name"] for each in config["input"]]
        self.outputs = outputs.output_specs(config)
        self.states = outputs.state_specs(config)
        self.blank_states = outputs.blank_states(config)
        is_idempotent = outputs.switch(config, outputs.IDEMPOTENT_PARAMETER, default=True)
        self.may_repeat = is_idempotent and not (self.is_decoupled or self.has_sequences)

    @abc.abstractmethod
    def execute(self, batch: Sequence[Served]) -> bool | None:
        """Run a batch. Whatever goes wrong becomes the error of its requests.

        True has the next requests gathered, for a method `execute_each` that runs them one by one.
        """

    @abc.abstractmethod
    def require_ready(self) -> None:
        """Raise unless the instance can take requests."""

    @abc.abstractmethod
    def finalize(self) -> None:
        """Let go of the model."""

    def abandon(self) -> None:  # noqa: B027
        """A stop has given up waiting for it. Another thread may be in any of the above."""


class Runner(Instance):
    """Calls the methods of an initialised `TritonPythonModel`."""

    def __init__(
        self,
        model: Any,
        config: dict[str, Any],
        place: Place,
        on_finalized: Callable[[], None] = lambda: None,
        *,
        overlaps: bool = False,
    ) -> None:
        """With `overlaps`, or if decoupled, the next batch does not wait for an async one."""
        super().__init__(config)
        self.abilities = [name for name in ("is_ready", "finalize") if hasattr(model, name)]
        self._model = model
        self._place = place
        self._on_finalized = on_finalized
        self._overlaps = overlaps or self.is_decoupled
        self._loop: Loop | None = None
        self._loop_lock = threading.Lock()
        self._causes: weakref.WeakSet[Cause] = weakref.WeakSet()
        place.set_serving(True)

    def execute(self, batch: Sequence[Served]) -> None:
        if current_place.get() is not self._place:
            # It stays set: the thread does nothing but run instances.
            current_place.set(self._place)
        try:
            return self._run(batch)
        except BaseException as error:
            if len(batch) == 1 or not (self.may_repeat and isinstance(error, Exception)):
                return self._fail(batch, error)
        # Outside the handler, so that no request's error is chained to another's.
        for served in batch:
            if served.is_open and not drop_if_cancelled([served]):
                self.execute([served])

    def _run(self, batch: Sequence[Served]) -> None:
        result = self._model.execute(to_requests(batch, self._place))
        if type(result) is not list and inspect.isawaitable(result):
            self._await(batch, result)
        else:
            self._answer(batch, result)

    def require_ready(self) -> None:
        """Raise unless the model's `is_ready`, if it has one, returns True."""
        if "is_ready" not in self.abilities:
            return
        with running_in(self._place):
            try:
                is_ready = self._model.is_ready()
                if inspect.isawaitable(is_ready):
                    is_ready = self._running_loop().run(is_ready)
                if not isinstance(is_ready, bool):
                    raise TypeError(f"it must return a bool, not {type(is_ready).__name__}")
            except BaseException as error:
                is_ready = False
                Logger.log_error(describe(f"is_ready of {self._place.model_name!r} failed", error))
        if not is_ready:
            message = f"model {self._place.model_name!r} says it is not ready"
            raise Failure(message, ErrorCode.UNAVAILABLE)

    def finalize(self) -> None:
        """Call the model's `finalize`, and let go of it."""
        self._place.set_serving(False)
        try:
            with running_in(self._place):
                self._finalize_model()
        except BaseException as error:
            Logger.log_error(describe(f"finalize of {self._place.model_name!r} failed", error))
        if self._loop is not None:
            self._loop.close()
        self._model = None
        # After a stop they stay, for a debugger that is entered at the end of a `with` block.
        if self._causes and self._place.host and not self._place.host.is_stopping():
            for cause in self._causes:
                cause.drop_frames()
        self._on_finalized()

    def _describe(self, summary: str, error: BaseException) -> str:
        return describe(summary, error)

    def _finalize_model(self) -> None:
        if hasattr(self._model, "finalize"):
            self._model.finalize()

    def _running_loop(self) -> Loop:
        with self._loop_lock:
            if self._loop is None:
                self._loop = platform().open_loop(f"tritonbind-{self._place.model_name}")
            return self._loop

    def _await(self, batch: Sequence[Served], result: Awaitable[object]) -> None:
        if self._overlaps:
            self._running_loop().start(self._finish(batch, result))
        else:
            self._answer(batch, self._running_loop().run(result))

    async def _finish(self, batch: Sequence[Served], result: Awaitable[object]) -> None:
        try:
            self._answer(batch, await result)
        except BaseException as error:
            self._fail(batch, error)

    def _answer(self, batch: Sequence[Served], responses: object) -> None:
        if responses is None:
            return
        if self.is_decoupled:
            raise TritonModelException("a decoupled model's execute must return None")
        if not isinstance(responses, list):
            raise TritonModelException(
                f"execute must return a list of responses, not {type(responses).__name__}"
            )
        if len(responses) != len(batch):
            raise TritonModelException(
                f"execute returned {len(responses)} responses for {len(batch)} requests"
            )
        position = 0
        for served in batch:
            response = responses[position]
            position += 1  # noqa: SIM113 (`enumerate` slows a batch of one)
            try:
                if isinstance(response, InferenceResponse):
                    if served.wants_reschedule:
                        raise TritonModelException("a rescheduled request's response must be None")
                    served.answer(response._reply())
                elif response is not None:
                    raise TritonModelException(
                        f"execute returned a {type(response).__name__}, not an InferenceResponse"
                    )
            except Exception as error:
                # With no cause, whose frames would keep the other requests from being dropped.
                fail([served], code_of(error), self._failure(error))

    def _fail(self, batch: Sequence[Served], error: BaseException) -> None:
        # The sequence batcher pads its batches with requests that have no id.
        clients = sum(not self.has_sequences or served.details()[1] != 0 for served in batch)
        if clients > 1:
            Logger.log_error(self._failure(error))
            message = (
                f"model {self._place.model_name!r} failed on a batch of {clients} requests, which "
                "cannot be run again apart: the cause is in the server's log"
            )
            return fail(batch, ErrorCode.INTERNAL, message)
        message, cause = self._failure(error), Cause(error)
        self._causes.add(cause)
        if self._place.half_read_calls:
            # A variable would keep such a call going, and so the other model loaded.
            cause.drop_frames()
        fail(batch, code_of(error), message, cause)

    def _failure(self, error: BaseException) -> str:
        return self._describe(f"model {self._place.model_name!r} failed", error)


def drop_if_cancelled(batch: Sequence[Served]) -> bool:
    """End a batch that has not begun, if nobody waits for it any more."""
    is_abandoned = all(served.is_cancelled() for served in batch)
    if is_abandoned:
        fail(batch, ErrorCode.CANCELLED, "the request was cancelled before it began")
    return is_abandoned


def fail(batch: Sequence[Served], code: int, message: str, cause: Cause | None = None) -> None:
    """End the requests that are still open with an error. If none is, log it."""
    was_told = False
    for served in batch:
        with contextlib.suppress(Exception):  # It has ended already.
            served.answer(((), (int(code), message), None), cause)
            was_told = True
    if not was_told and not all(served.is_cancelled() for served in batch):
        Logger.log_error(message)
