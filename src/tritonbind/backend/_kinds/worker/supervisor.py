"""Keeps a live worker behind each instance of a model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from _tritonbind_model.api.monitoring import Logger
from _tritonbind_model.failure import code_of
from _tritonbind_model.port import Served
from _tritonbind_model.runner import Instance, drop_if_cancelled, fail
from _tritonbind_model.spec import ModelSpec
from _tritonbind_model.wire.peer import LARGEST_INLINE, SECONDS_OF_A_QUICK_REQUEST

from .... import capi
from .dispatch import Batch
from .environment import Environment
from .pickling import pickled
from .process import Process
from .watchdog import ServerState, TimeLimits, Watchdog

_IN_HOST = "host", "files"
_SECONDS_FOR_IS_READY = 5
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 30.0
_CRASHES_IN_A_LOOP = 5
_SECONDS_TO_PROVE_ITSELF = 10.0
_MOST_SEQUENCES = 2**16
_REQUESTS_IN_A_TRIAL, _REQUESTS_BETWEEN_TRIALS = 2, 64

# Those that are open, oldest first.
_models: dict[WorkerModel, None] = {}


class WorkerModel:
    """The kind. It starts the workers of a model."""

    starts_together = True

    def __init__(self, spec: ModelSpec, server: ServerState, function: object = None) -> None:
        self.spec = spec
        self.instances: list[WorkerInstance] = []
        self.limits = TimeLimits(spec, server, self._is_retired)
        self._starts = threading.Semaphore(spec.positive("max_parallel_starts", int) or sys.maxsize)
        self._expected_instances = 1
        self._fields = {key: value for key, value in vars(spec).items() if key not in _IN_HOST}
        self._sources = {} if function else _source_states(spec)
        # Its repository holds a function only for as long as a model does.
        self._original = function
        self._function = None if function is None else pickled(spec.name, function)
        self._environment: Environment | None = Environment(spec)
        # What auto-completion started. The first instance takes it, to import only once.
        self._spares: list[Process] = []
        _models[self] = None

    def complete_config(self) -> str | None:
        if self._function is not None:
            return None
        self._spares.append(spare := self.open(self.spawn()))
        with self.spec.model_writes():
            completed: str | None = spare.ask("complete_config")
        return completed

    def start_instance(self, config: str, name: str, kind: str, device: int) -> WorkerInstance:
        self._expected_instances = sum(
            group["count"] * max(len(group["gpus"]), 1)
            for group in json.loads(config)["instance_group"]
        )
        with self._starts:
            try:
                process = self._spares.pop()
            except IndexError:
                process = None
            process = process or self.open(self.spawn())
            return WorkerInstance(self, process, config, name, kind, device)

    def close(self) -> None:
        _models.pop(self, None)
        while self._spares:
            self._spares.pop().kill()
        if self._environment is not None:
            self._environment.close()
        self._environment = self._original = None

    def spawn(self) -> Process:
        assert self._environment is not None
        try:
            process = Process(self.spec.name, self._environment, self.spec.host)
        except OSError as error:
            message = f"the worker of model {self.spec.name!r} cannot be started: {error}"
            raise capi.UnavailableError(message) from None
        process.check = Watchdog(self.limits)
        return process

    def open(self, process: Process) -> Process:
        """Tell a new worker its model."""
        try:
            process.ask("open", self._fields, self._function, self._sources)
        except BaseException:
            process.kill()
            raise
        return process

    def require_unchanged(self) -> None:
        """A worker that started from other files would answer differently as the same version."""
        files = self.spec.files
        if files and self._function is None and (changed := files.changes(self.spec.version)):
            raise capi.UnavailableError(
                f"the worker of model {self.spec.name!r} is not started again, because "
                f"{changed[0]} has changed since the model was loaded: load it again"
            )

    def _is_retired(self) -> bool:
        """Whether it was unloaded or replaced. Triton says so only once its requests have ended."""
        spec, models = self.spec, list(_models.copy())
        successors = [
            each
            for each in itertools.takewhile(lambda each: each is not self, reversed(models))
            if (each.spec.host, each.spec.name) == (spec.host, spec.name)
            and each.spec.version == spec.version
            and len(each.instances) >= each._expected_instances
        ]
        # With namespaces, several models of one name can be served.
        serving = self.limits.server.count_serving(spec.name, spec.version)
        return bool(self.instances) and serving is not None and len(successors) >= serving


@dataclasses.dataclass
class _LiveWorker:
    """A worker that serves."""

    process: Process
    sequences: dict[int | str, None] | None
    """The sequences that began in it; None for the first worker, which has lost none."""
    started_at: float = dataclasses.field(default_factory=time.monotonic)
    has_served: bool = False


class WorkerInstance(Instance):
    """Hands batches to its worker, and starts another when that one dies."""

    is_isolated = True

    def __init__(self, model: WorkerModel, process: Process, *arguments: Any) -> None:
        config = json.loads(arguments[0])
        super().__init__(config)
        self._model = model
        self._arguments = arguments
        # The direct strategy tells sequences apart by their place in the batch.
        self._has_slots = self.has_sequences and "oldest" not in config["sequence_batching"]
        self._is_plain = not (
            self.is_decoupled
            or self.has_sequences
            or "dynamic_batching" in config
            or any("rate_limiter" in group for group in config["instance_group"])
        )
        self._lone_requests = _REQUESTS_IN_A_TRIAL
        self._changed = threading.Condition()
        self._process = process
        self._live: _LiveWorker | None = None
        self._is_closing = False
        self._crashes = 0
        self._last_failure = ""
        self._start(process, None)
        model.instances.append(self)

    def execute(self, batch: Sequence[Served]) -> bool:
        return self._run([batch])

    def execute_each(self, requests: Sequence[Served]) -> bool:
        return self._run([[served] for served in requests])

    def require_ready(self) -> None:
        if (live := self._live) is None:
            is_served = any(each._live for each in self._model.instances)
            if not (is_served or self._model.limits.is_retired()):
                raise self._no_worker()
        elif "is_ready" in (live.process.abilities or ()):
            live.process.ask_aside("require_ready", _SECONDS_FOR_IS_READY)

    def finalize(self) -> None:
        with self._changed:
            self._is_closing = True
            live, process = self._live, self._process
            self._changed.notify_all()
        self._model.instances.remove(self)
        if live is None:
            return process.kill()
        try:
            has_own = "finalize" in (process.abilities or ())
            with self._model.spec.model_writes() if has_own else contextlib.nullcontext():
                process.finalize()
        except capi.TritonError as error:
            Logger.log_error(f"finalize did not finish: {error}")
            process.kill()
            # Nobody waits for the end of an unload, and the log may be off.
            if not self._model.limits.server.is_stopping():
                warnings.warn(f"finalize did not finish: {error}", RuntimeWarning, stacklevel=1)

    def abandon(self) -> None:
        with self._changed:
            self._model.limits.has_given_up = True
            process = self._process
        process.end(capi.UnavailableError, "was ended, as the exit timeout of the stop ran out")
        process.wait()

    def _run(self, given: list[Sequence[Any]]) -> bool:
        start = time.monotonic()
        batches: collections.deque[Batch] = collections.deque()
        for requests in given:
            batches.append(batch := [])
            for served in requests:
                batch.append((served, served.take_raw_inputs(LARGEST_INLINE)))
        while batches:
            try:
                if (live := self._live) is None:
                    live = self._stand_in(batches)
                    if not self.has_sequences and not _without_cancelled(batches):
                        break
            except capi.TritonError as error:
                left = [served for each in batches for served, _ in each]
                fail(left, code_of(error), str(error))
                break
            if live.sequences is not None:
                batches[0] = self._without_lost_sequences(batches[0], live.sequences)
                if not batches[0]:
                    break
            if live.process.execute(batches):
                live.has_served = True
        return self._should_gather(len(given), time.monotonic() - start)

    def _should_gather(self, count: int, seconds: float) -> bool:
        """Where it takes no choice from Triton, and requests are quick and come in crowds."""
        self._lone_requests = 0 if count > 1 else self._lone_requests + 1
        # Only gathering shows whether there is a crowd, so it is tried now and then.
        is_worth_it = self._lone_requests % _REQUESTS_BETWEEN_TRIALS < _REQUESTS_IN_A_TRIAL
        is_quick = is_worth_it and seconds < count * SECONDS_OF_A_QUICK_REQUEST
        return is_quick and self._is_plain and len(self._model.instances) == 1

    def _start(self, process: Process, sequences: dict[int | str, None] | None) -> None:
        try:
            with self._model.spec.model_writes():
                process.abilities = process.ask("start_instance", *self._arguments)
            if self._last_failure:
                self._model.require_unchanged()
        except BaseException:
            process.kill()
            raise
        with self._changed:
            self._live, process.on_end = _LiveWorker(process, sequences), self._on_end
            self._changed.notify_all()
        if process.failure is not None:
            self._on_end(process)

    def _on_end(self, process: Process) -> None:
        with self._changed:
            live = self._live
            if live is None or live.process is not process:
                return
            self._live = None
        if live.has_served or time.monotonic() - live.started_at > _SECONDS_TO_PROVE_ITSELF:
            self._crashes = 0
        if not self._is_closing:
            self._note_crash(str(process.failure))
            # At exit, CPython 3.12 starts no threads.
            with contextlib.suppress(RuntimeError):
                threading.Thread(
                    target=self._restart, name="tritonbind-restart", daemon=True
                ).start()
        elif not process.is_finalizing:
            Logger.log_error(str(process.failure))

    def _note_crash(self, failure: str) -> None:
        with self._changed:
            self._crashes += 1
            self._last_failure = failure
            self._changed.notify_all()
        Logger.log_error(str(self._no_worker()) if self._crashes >= _CRASHES_IN_A_LOOP else failure)

    def _delay(self) -> float:
        doubled = _FIRST_DELAY * 2 ** min(self._crashes - 2, 16)
        return 0 if self._crashes < 2 else min(doubled, _LONGEST_DELAY)

    def _restart(self) -> None:
        while True:
            try:
                with self._changed:
                    self._changed.wait_for(lambda: self._is_closing, self._delay())
                    if self._is_closing or self._model.limits.has_given_up:
                        return
                    self._model.require_unchanged()
                    process = self._process = self._model.spawn()
                return self._start(self._model.open(process), {} if self.has_sequences else None)
            except capi.TritonError as error:
                if not self._is_closing:
                    self._note_crash(str(error))

    def _stand_in(self, batches: Iterable[Batch]) -> _LiveWorker:
        """With no worker of its own: another instance's, or else the next one to start."""
        with self._changed:
            while True:
                candidates = [self] if self.has_sequences else [self, *self._model.instances]
                if live := next(filter(None, (each._live for each in candidates)), None):
                    return live
                if all(served.is_cancelled() for batch in batches for served, _ in batch):
                    raise capi.CancelledError("the request was cancelled")
                if self._crashes >= _CRASHES_IN_A_LOOP or self._model.limits.has_given_up:
                    raise self._no_worker()
                self._changed.wait(0.05)

    def _no_worker(self) -> capi.UnavailableError:
        summary = f"model {self._model.spec.name!r} has no live worker"
        if self._crashes >= _CRASHES_IN_A_LOOP:
            summary = (
                f"instance {self._arguments[1]!r} is in a crash loop: {self._crashes} workers in a "
                f"row have failed, and the next starts within {self._delay():g} s"
            )
        return capi.UnavailableError(f"{summary}. Last, {self._last_failure}")

    def _without_lost_sequences(self, batch: Batch, known: dict[int | str, None]) -> Batch:
        """Fail the requests of sequences that began in an earlier worker."""
        lost = []
        for served, _ in batch:
            _, sequence, flags, *_ = served.details()
            # Triton fills the unused slots of a batch with requests of no sequence.
            if sequence and sequence not in known and not flags & capi.RequestFlag.SEQUENCE_START:
                lost.append(served)
                continue
            known.pop(sequence, None)
            if not flags & capi.RequestFlag.SEQUENCE_END:
                known[sequence] = None
        while len(known) > _MOST_SEQUENCES:  # Those that time out never end.
            del known[next(iter(known))]
        if lost:
            message = f"the sequence's state was lost, so start it again: {self._last_failure}"
            fail(lost, capi.ErrorCode.UNAVAILABLE, message)
        rest = [request for request in batch if request[0] not in lost]
        return batch if self._has_slots and rest else rest


def _without_cancelled(batches: collections.deque[Batch]) -> collections.deque[Batch]:
    for _ in range(len(batches)):
        if wanted := [each for each in batches.popleft() if not drop_if_cancelled([each[0]])]:
            batches.append(wanted)
    return batches


def _source_states(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    states = spec.files.states if spec.files else {}
    return {
        os.path.join(spec.directory, path): (state.inode, state.size, state.modified)
        for path, state in states.items()
        if path.endswith(".py")
    }
