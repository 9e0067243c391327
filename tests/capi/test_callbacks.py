"""Allocators and traces in Python, exceptions in callbacks, and cycles through them."""

import asyncio
import contextlib
import gc
import queue
import re
import weakref

import numpy
import pytest

from tests.capi.client import (
    TIMEOUT,
    Inbox,
    allocate,
    floats,
    infer,
    make_request,
    make_trace,
    parameters,
    submit,
    values,
)
from tests.models import LABELS
from tests.support import wait_until
from tritonbind import _native, capi

CPU = capi.MemoryType.CPU
Activity, Level = capi.InferenceTraceActivity, capi.InferenceTraceLevel


def fail(*_):
    raise ValueError("the callback failed")


@pytest.mark.parametrize("model", ["identity", "ensemble"])
@pytest.mark.parametrize("size", [0, 3])
def test_release_fn_runs_once_when_the_last_view_goes(server, model, size):
    buffer, released = numpy.zeros(8, numpy.float32), []
    allocator = capi.ResponseAllocator(
        lambda *_: (buffer, "mine", CPU, 0), lambda _, *arguments: released.append(arguments)
    )
    response = infer(server, model, floats()[:size], allocator=allocator)
    assert response.output(0).userp == "mine"
    view = numpy.asarray(response.output(0))
    allocator.close()
    response.close()
    assert view.tolist() == buffer[:size].tolist() == [1, 2, 3][:size]
    assert not released
    del view
    wait_until(lambda: released)
    assert released == [(buffer, "mine", 4 * size, CPU, 0)]


def test_an_allocator_can_return_a_raw_address(server):
    buffer = numpy.zeros(3, numpy.float32)
    allocator = capi.ResponseAllocator(lambda *_: (buffer.ctypes.data, None, CPU, 0))
    assert infer(server, allocator=allocator).output(0).data_ptr == buffer.ctypes.data
    assert buffer.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "result of alloc_fn"),
        ((bytearray(12), None), "result of alloc_fn"),
        ((bytearray(11), None, CPU, 0), "do not fit"),
        ((bytes(12), None, CPU, 0), "read-only"),
        ((numpy.zeros(6, numpy.float32)[::2], None, CPU, 0), "contiguous"),
        ((0, None, CPU, 0), "null"),
        (("text", None, CPU, 0), "a buffer or a DLPack object"),
        ((bytearray(12), None, "CPU", 0), "memory_type"),
        ((bytearray(12), None, capi.MemoryType.GPU, 0), "not that of the buffer"),
    ],
)
def test_a_bad_allocation_becomes_the_responses_error(server, result, message):
    response = infer(server, allocator=capi.ResponseAllocator(lambda *_: result))
    with pytest.raises(capi.TritonError, match=message):
        response.throw_if_response_error()


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (capi.UnavailableError, capi.UnavailableError),
        (MemoryError, capi.InternalError),
        (SystemExit, capi.InternalError),
    ],
)
def test_an_allocators_exception_becomes_a_triton_error(server, raised, seen):
    def alloc_fn(*_):
        raise raised("no room")

    with pytest.raises(seen, match="no room"):
        infer(server, allocator=capi.ResponseAllocator(alloc_fn)).throw_if_response_error()


def test_a_failing_buffer_attributes_fn_still_releases_the_buffer(server):
    released, kept = [], []
    allocator = capi.ResponseAllocator(allocate, lambda *_: released.append(True))
    allocator.set_buffer_attributes_function(lambda _, name, given, *rest: fail(kept.append(given)))
    with pytest.raises(capi.InternalError, match="the callback failed"):
        infer(server, allocator=allocator).throw_if_response_error()
    wait_until(lambda: released == [True])
    assert kept[0].byte_size == 12


def test_the_query_callback(server):
    assert parameters(infer(server, query=1))["query_memory_type"] == CPU
    allocator = capi.ResponseAllocator(allocate)
    allocator.set_query_function(fail)
    with pytest.raises(capi.TritonError, match="the callback failed"):
        infer(server, allocator=allocator, query=1).throw_if_response_error()


def test_a_failing_start_fn_does_no_harm(server):
    allocator = capi.ResponseAllocator(allocate, None, fail)
    assert values(infer(server, allocator=allocator)) == [1, 2, 3]


def raising(name):
    def callback(*_):
        raise ValueError(name)

    return callback


def deferring(name):
    """A plain function that only makes a coroutine or a generator, which nothing would run."""

    async def wait(): ...

    async def stream():
        yield

    def generate():
        yield

    work = {"release": stream, "tensor": generate}.get(name, wait)
    work.__qualname__ = name
    return lambda *_: work()


@pytest.mark.parametrize(
    ("failing", "message"),
    [(raising, "(.*)"), (deferring, "the callback returned <.* object (.*) at .*never run.*")],
)
def test_other_failures_go_to_the_unraisable_hook(server, unraisable, failing, message):
    request = make_request(server)
    request.set_release_callback(failing("release"))
    allocator = capi.ResponseAllocator(allocate, failing("buffer release"))
    request.set_response_callback(allocator, None, failing("response"))
    on_trace = map(failing, ["activity", "tensor", "trace release"])
    server.infer_async(
        request, capi.InferenceTrace(Level.TIMESTAMPS | Level.TENSORS, 0, *on_trace, None)
    )
    names = {"release", "buffer release", "response", "activity", "tensor", "trace release"}
    wait_until(lambda: {re.fullmatch(message, each)[1] for each in unraisable} == names)
    assert values(infer(server)) == [1, 2, 3]


def test_a_callback_may_return_a_future_or_an_iterator(server, unraisable):
    released, request = queue.SimpleQueue(), make_request(server)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        trace = make_trace(lambda *_: loop.create_future(), lambda *_: released.put(None))
        allocator = capi.ResponseAllocator(allocate, None, lambda *_: iter([]))
        assert values(submit(server, request, allocator, trace).one()) == [1, 2, 3]
        released.get(timeout=TIMEOUT)
    assert not unraisable


@pytest.mark.parametrize("level", [Level.TIMESTAMPS, Level.DISABLED])
def test_kept_traces_of_an_ensemble_stay_readable(server, level):
    released = queue.SimpleQueue()
    root = capi.InferenceTrace(level, 5, None, lambda trace, _: released.put(trace), None)
    request = make_request(server, "ensemble")
    request.id = "traced"
    response = submit(server, request, trace=root).one()
    traces = sorted((released.get(timeout=TIMEOUT) for _ in range(3)), key=lambda trace: trace.id)
    del request, response
    gc.collect()
    assert traces[0] is root
    assert [(t.model_name, t.model_version, t.request_id, t.parent_id) for t in traces] == [
        ("ensemble", 1, "traced", 5),
        *[("identity", 1, "traced", root.id)] * 2,
    ]


def test_a_trace_closed_in_flight_is_still_released(server, gate):
    released = []
    with make_trace(None, lambda trace, userp: released.append((trace.closed, userp)), 7) as trace:
        inbox = submit(server, make_request(server, gate=gate.name), trace=trace)
    gate.open()
    assert values(inbox.one()) == [1, 2, 3]
    wait_until(lambda: released == [(True, 7)])


def test_a_trace_survives_a_request_that_fails_validation(server):
    released = []
    trace, request = make_trace(None, lambda *_: released.append(True)), make_request(server)
    request.add_requested_output("missing")
    with pytest.raises(capi.InvalidArgumentError, match="missing"):
        submit(server, request, trace=trace)
    assert not released
    assert values(infer(server, trace=trace)) == [1, 2, 3]
    wait_until(lambda: released == [True])


def test_a_trace_is_released_once_if_its_request_cannot_be_scheduled(server):
    released = []
    trace = make_trace(None, lambda *_: released.append(True))
    request = make_request(server, "sequence", floats().reshape(1, 3))
    with pytest.raises(capi.InvalidArgumentError, match="correlation ID"):
        submit(server, request, trace=trace)
    assert (released, trace.model_name) == ([True], "sequence")
    with pytest.raises(capi.InvalidArgumentError, match="only once"):
        infer(server, trace=trace)


@pytest.mark.parametrize("model", ["identity", "sequence"], ids=["validation", "scheduling"])
def test_a_failed_submit_keeps_nothing(server, model):
    data, allocator, trace = floats().reshape(1, 3), capi.ResponseAllocator(allocate), make_trace()
    request = make_request(server, model, data)
    watched = [weakref.ref(each) for each in (data, allocator, trace, request)]
    with pytest.raises(capi.InvalidArgumentError):
        submit(server, request, allocator, trace)
    del data, allocator, trace, request
    assert [watch() for watch in watched] == [None] * 4
    wait_until(lambda: _native.flights_in_progress(server) == 0)


def test_a_traced_response_has_its_labels(server):
    response = infer(server, "labels", trace=make_trace())
    assert [response.output_classification_label(0, n) for n in range(4)] == [*LABELS, ""]


class Owner:
    """Holds what calls it back."""

    def callback(self, *_):
        return CPU, 0

    def alloc(self, *arguments):
        return allocate(*arguments)


REQUEST_CYCLES = {
    "release_fn": lambda o: o.request.set_release_callback(o.callback),
    "release_userp": lambda o: o.request.set_release_callback(None, o),
    "response_fn": lambda o: o.request.set_response_callback(None, None, o.callback),
    "response_userp": lambda o: o.request.set_response_callback(None, None, None, o),
    "allocator_userp": lambda o: o.request.set_response_callback(None, o, None),
}
CYCLES = REQUEST_CYCLES | {
    "alloc_fn": lambda o: capi.ResponseAllocator(o.alloc),
    "buffer_release_fn": lambda o: capi.ResponseAllocator(allocate, o.callback),
    "start_fn": lambda o: capi.ResponseAllocator(allocate, None, o.callback),
    "buffer_userp": lambda o: capi.ResponseAllocator(lambda *_: (bytearray(12), o, CPU, 0)),
    "query_fn": lambda o: o.allocator.set_query_function(o.callback),
    "attributes_fn": lambda o: o.allocator.set_buffer_attributes_function(o.callback),
    "activity_fn": lambda o: make_trace(o.callback),
    "trace_release_fn": lambda o: make_trace(None, o.callback),
    "trace_userp": lambda o: make_trace(userp=o),
    "tensor_fn": lambda o: capi.InferenceTrace(Level.TENSORS, 0, None, o.callback, None, None),
}


@pytest.mark.parametrize("link", CYCLES)
@pytest.mark.parametrize("submitted", [False, True], ids=["idle", "submitted"])
def test_a_cycle_through_a_callback_is_collected(server, link, submitted):
    owner = Owner()
    owner.request, owner.allocator = make_request(server), capi.ResponseAllocator(allocate)
    owner.made = made = CYCLES[link](owner)
    if submitted:
        if isinstance(made, capi.ResponseAllocator):
            owner.allocator = made
        inbox = None if link in REQUEST_CYCLES else Inbox(owner.request, owner.allocator)
        server.infer_async(owner.request, made if isinstance(made, capi.InferenceTrace) else None)
        if inbox:
            owner.response = inbox.one()
            owner.output = owner.response.output(0)
    watch = weakref.ref(owner)
    del owner, made

    def is_collected():
        gc.collect()
        return watch() is None

    wait_until(is_collected)
