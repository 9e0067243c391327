"""A state machine that uses `capi` and the high-level API in any order, and checks every value.

Rules choose objects by number and have no preconditions, so that what Hypothesis generates does
not depend on how a race ended.
"""

import asyncio
import collections
import concurrent.futures
import dataclasses
import gc
import itertools
import os
import queue
import signal
import weakref

import numpy
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.capi import client
from tests.safety.common import start
from tests.support import Gate, event_count, wait_until
from tritonbind import capi

FIXED, LOADABLE = ["identity", "ensemble"], ["labels", "stream", "add_one"]
GATED = {"identity", "labels", "stream"}
WORKER = "add_one_in_worker"
# A worker takes as long to start as some hundred steps do.
STEPS_FOR_A_WORKER = 250
STREAM_LENGTH = 3

models = st.sampled_from(FIXED + LOADABLE)
picks = st.integers(0, 7)
sizes = st.sampled_from([0, 1, 5, 5000])
flags = st.booleans()
readers = st.sampled_from(["sync", "async", "queue"])
extras = st.sampled_from([None, "trace", "allocator", "max_buffered"])


class World:
    """What outlasts one example. Servers stop in the background, beside the next steps."""

    def __init__(self, repository):
        self.repository = repository
        self.counts = collections.Counter()
        self.numbers = itertools.count()
        self.watched = []
        self.workers = []
        self.stops = []
        self.pool = concurrent.futures.ThreadPoolExecutor(64)

    def watch(self, thing):
        self.watched.append(weakref.ref(thing))
        return thing

    def may_start_worker(self):
        return len(self.workers) * STEPS_FOR_A_WORKER <= self.counts["steps"]

    def settle(self):
        """Wait for the stops, and check that no object, model or worker is left."""
        self.pool.shutdown()
        while self.stops:
            self.stops.pop().result()
        self.pool = concurrent.futures.ThreadPoolExecutor(64)

        def survivors():
            gc.collect()
            native = [each for each in gc.get_objects() if type(type(each)) is type(capi.Server)]
            return native + [each for watch in self.watched if (each := watch()) is not None]

        try:
            wait_until(lambda: not survivors())
        except AssertionError:
            raise AssertionError(f"still alive: {survivors()}") from None
        self.watched.clear()
        for model in GATED:
            assert event_count("initialized", model) == event_count("finalized", model)
        # Not by their ids, which a long run sees again as those of other processes.
        with pytest.raises(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)


def resources():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


@dataclasses.dataclass
class Life:
    """One server, from start to stop."""

    loaded: set
    is_stopping: bool = False


@dataclasses.dataclass
class Job:
    """One submission. `take` gives the next (output, error, final)."""

    life: Life
    expected: numpy.ndarray
    remaining: int
    take: object
    handle: object
    gate: Gate
    model: str
    is_cancelled: bool = False
    may_crash: bool = False
    has_ended: bool = False


@dataclasses.dataclass
class Draft:
    """A `capi` request, and what it should send."""

    life: Life
    core: capi.Server
    model: str
    request: capi.InferenceRequest
    inbox: client.Inbox
    sent: numpy.ndarray
    job: Job | None = None


class Lifetimes(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world = world
        self.has_begun = False
        self.loop = asyncio.new_event_loop()
        self.drafts, self.jobs, self.held, self.traces = [], [], [], []
        self.gates, self.blocking_gates = [], []
        self.begin_life()

    def begin_life(self):
        self.server = start(*FIXED, *LOADABLE, repository=self.world.repository)
        self.core = self.world.watch(self.server._running())
        self.models = {name: self.server.model(name) for name in [*FIXED, *LOADABLE, WORKER]}
        self.life = Life({*FIXED, *LOADABLE})
        self.world.counts["servers"] += 1

    def teardown(self):
        self.stop(cancel=False)
        self.open_gates(self.gates)
        for job in self.jobs:
            self.drain(job)
        self.check_held()
        self.loop.close()
        for name in ["drafts", "jobs", "held", "traces", "server", "core", "models"]:
            delattr(self, name)

    @invariant()
    def count_step(self):
        self.world.counts["steps"] += self.has_begun
        self.has_begun = True

    @invariant()
    def check_held(self):
        for view, expected, _ in self.held[-8:]:
            assert numpy.array_equal(numpy.asarray(view), expected)
        for trace, model in self.traces[-4:]:
            assert trace.closed or trace.model_name in ("", model)

    # Making and submitting requests

    def new_data(self, size):
        data = numpy.arange(size, dtype=numpy.float32) + next(self.world.numbers) % 10_000
        return self.world.watch(data)

    def new_allocator(self):
        def alloc_fn(_, name, size, *rest):
            return watch(numpy.empty(size, numpy.uint8)), None, capi.MemoryType.CPU, 0

        watch = self.world.watch
        return watch(capi.ResponseAllocator(alloc_fn, lambda *_: None))

    def new_gate(self, model, is_held):
        gate = Gate()
        self.gates.append(gate)
        if not is_held or model not in GATED:
            gate.open()
        elif model != "stream":
            self.blocking_gates.append(gate)
        return gate

    def open_gates(self, gates):
        while gates:
            gates.pop().open()

    def attempt(self, life, model, action):
        """Whether `action` worked. It must unless the model or its server is gone."""
        try:
            action()
        except capi.TritonError:
            if model in life.loaded and not life.is_stopping:
                raise
            self.world.counts["refusals"] += 1
            return False
        return True

    def add_job(self, life, model, sent, take, handle, gate):
        assert model in life.loaded
        expected = sent + 1 if model in ("add_one", WORKER) else sent
        count = STREAM_LENGTH if model == "stream" else 1
        self.jobs.append(Job(life, expected, count, take, handle, gate, model))
        self.world.counts["requests"] += 1
        return self.jobs[-1]

    @rule(model=models, size=sizes, allocates=flags)
    def create(self, model, size, allocates):
        def action():
            data = self.new_data(size)
            request = self.world.watch(client.make_request(self.core, model, data))
            inbox = client.Inbox(request, self.new_allocator() if allocates else None)
            self.drafts.append(Draft(self.life, self.core, model, request, inbox, data.copy()))

        self.attempt(self.life, model, action)

    def usable_draft(self, pick):
        """An idle request, unless the one picked is closed or surely in flight."""
        if (draft := choose(self.drafts, pick)) is None:
            return None
        job = draft.job
        is_frozen = job and job.gate in self.blocking_gates and not job.is_cancelled
        if draft.request.closed or (is_frozen and not draft.life.is_stopping):
            with pytest.raises(capi.InvalidArgumentError, match=r"closed|in flight"):
                draft.request.set_release_callback(None)
            return None
        if job:
            self.drain(job)
            draft.inbox.wait_for_release()
            draft.job = None
        return draft

    @rule(pick=picks, size=sizes)
    def mutate(self, pick, size):
        def action():
            data = self.new_data(size)
            draft.request.remove_input("INPUT0")
            draft.request.add_input("INPUT0", capi.DataType.FP32, [size])
            draft.request.append_input_data("INPUT0", data)
            draft.sent = data.copy()

        if draft := self.usable_draft(pick):
            self.attempt(draft.life, draft.model, action)

    @rule(pick=picks, is_held=flags, traced=flags)
    def submit(self, pick, is_held, traced):
        if (draft := self.usable_draft(pick)) is None:
            return
        gate, inbox, watch = self.new_gate(draft.model, is_held), draft.inbox, self.world.watch
        trace = watch(client.make_trace(lambda *_: None)) if traced else None

        def action():
            draft.request.set_string_parameter("gate", gate.name)
            draft.core.infer_async(draft.request, trace)

        def take():
            response, final = inbox.next()
            if response is None:
                return None, None, bool(final)
            try:
                watch(response).throw_if_response_error()
            except capi.TritonError as error:
                return None, error.with_traceback(None), bool(final)
            outputs = {
                each.name: each for each in map(response.output, range(response.output_count))
            }
            return (outputs["OUTPUT0"], response), None, bool(final)

        if self.attempt(draft.life, draft.model, action):
            draft.job = self.add_job(draft.life, draft.model, draft.sent, take, draft.request, gate)
        if trace:
            self.traces.append((trace, draft.model))

    @rule(model=models, size=sizes, is_held=flags, reader=readers, option=extras)
    def infer(self, model, size, is_held, reader, option):
        gate, data, loop = self.new_gate(model, is_held), self.new_data(size), self.loop
        options = {"inputs": {"INPUT0": data}, "parameters": {"gate": gate.name}}
        if option == "trace":
            options["trace"] = lambda record: None
        elif option == "allocator":
            options["output_memory_allocator"] = self.new_allocator()
        elif option == "max_buffered" and reader != "queue":
            options["max_buffered"] = 1
        responses = options["response_queue"] = queue.SimpleQueue() if reader == "queue" else None

        def action():
            call = self.models[model].async_infer if reader == "async" else self.models[model].infer
            stream = self.world.watch(call(raise_on_error=False, **options))

            def take():
                if reader == "async":
                    response = loop.run_until_complete(asyncio.wait_for(anext(stream), 20))
                else:
                    response = responses.get(timeout=20) if reader == "queue" else next(stream)
                tensor = response.outputs.get("OUTPUT0")
                return None if tensor is None else (tensor, None), response.error, response.final

            self.add_job(self.life, model, data.copy(), take, stream, gate)

        self.attempt(self.life, model, action)

    # Reading

    def read_one(self, job):
        job.gate.open()
        self.open_gates(self.blocking_gates)
        result, error, job.has_ended = job.take()
        if error is not None:
            excuses = {
                capi.CancelledError: job.is_cancelled or job.life.is_stopping,
                # A stopping core refuses the steps of an ensemble.
                capi.UnavailableError: job.life.is_stopping,
                capi.NotFoundError: job.life.is_stopping,
                capi.InternalError: job.may_crash and "killed by SIGKILL" in str(error),
            }
            assert excuses.get(type(error)), repr(error)
            self.world.counts["cancelled"] += 1
            job.remaining = 0
        elif result is not None:
            view, response = result
            assert numpy.array_equal(numpy.asarray(view), job.expected)
            as_array = self.world.counts["values"] % 2
            self.held.append(
                (numpy.from_dlpack(view) if as_array else view, job.expected, response)
            )
            self.world.counts["values"] += 1
            job.remaining -= 1
        assert job.remaining == 0 if job.has_ended else job.remaining >= 0

    def drain(self, job):
        while not job.has_ended:
            self.read_one(job)

    @rule(pick=picks)
    def read(self, pick):
        if job := choose([job for job in self.jobs if not job.has_ended], pick):
            self.read_one(job)

    @rule(pick=picks)
    def cancel(self, pick):
        job = choose([job for job in self.jobs if not job.has_ended], pick)
        if job and not getattr(job.handle, "closed", False):
            job.is_cancelled = True
            job.handle.cancel()

    # Letting go

    @rule(pick=picks, kind=st.sampled_from(["request", "stream", "response", "trace"]))
    def close(self, pick, kind):
        if kind == "stream":
            jobs = [job for job in self.jobs if not isinstance(job.handle, capi.InferenceRequest)]
            if job := choose(jobs, pick):
                job.handle.close()
                self.jobs = [other for other in self.jobs if other is not job]
            return
        handles = {
            "request": [draft.request for draft in self.drafts],
            "response": [response for _, _, response in self.held if response],
            "trace": [trace for trace, _ in self.traces],
        }
        if handle := choose(handles[kind], pick):
            handle.close()

    @rule(pick=picks, kind=st.sampled_from(["drafts", "jobs", "held", "traces"]), in_cycle=flags)
    def drop(self, pick, kind, in_cycle):
        if things := getattr(self, kind):
            garbage = [things.pop(-1 - pick % len(things))]
            garbage += [garbage] if in_cycle else []

    @rule(generation=st.sampled_from([0, 0, 1, 1, 1, 2]))
    def collect(self, generation):
        gc.collect(generation)

    # Workers

    @rule(size=sizes, reader=readers, option=extras, then=st.sampled_from([None, "kill", "unload"]))
    def use_worker(self, size, reader, option, then):
        if self.life.is_stopping:
            self.begin_life()
        if WORKER not in self.life.loaded:
            if not self.world.may_start_worker():
                return
            self.server.load(WORKER)
            self.life.loaded.add(WORKER)
            self.meet_worker()
        elif then == "kill" and not self.world.may_start_worker():
            then = None
        for _ in range(4):
            self.infer(WORKER, size, False, reader, option)
        if then == "kill":
            self.kill_worker()
        elif then == "unload":
            self.server.unload(WORKER)
            self.life.loaded.remove(WORKER)

    def kill_worker(self):
        os.kill(self.world.workers[-1], signal.SIGKILL)
        self.world.counts["kills"] += 1
        for job in self.jobs:
            job.may_crash |= job.life is self.life and job.model == WORKER
        self.meet_worker()

    def meet_worker(self):
        """Note the new worker. Its first request may still reach the one that is dying."""
        for is_last_try in (False, True):
            responses = self.models[WORKER].infer(
                inputs={"INPUT0": [0]}, raise_on_error=is_last_try
            )
            if not (response := responses.result(60)).error:
                break
        assert response.parameters["pid"] not in self.world.workers[-1:]
        self.world.workers.append(response.parameters["pid"])

    # Models and servers

    @rule(model=st.sampled_from(LOADABLE), unload=flags)
    def load_or_unload(self, model, unload):
        if self.life.is_stopping:
            self.begin_life()
        if unload:
            self.server.unload(model)
            self.life.loaded.discard(model)
        else:
            self.server.load(model)
            self.life.loaded.add(model)
        assert self.core.model_is_ready(model) != unload

    @rule(cancel=flags, chance=st.integers(0, 3))
    def stop_or_start(self, cancel, chance):
        if self.life.is_stopping:
            self.begin_life()
        elif chance == 1:
            self.stop(cancel)

    def stop(self, cancel):
        if not self.life.is_stopping:
            self.life.is_stopping = True
            if not cancel:
                self.open_gates(self.gates)
                self.blocking_gates.clear()
            self.world.stops.append(self.world.pool.submit(self.server.stop, cancel=cancel))


def choose(things, pick):
    return things[-1 - pick % len(things)] if things else None
