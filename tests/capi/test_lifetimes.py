"""Dropping, unloading, stopping, exiting and forking."""

import concurrent.futures
import itertools
import os
import threading

import numpy
import pytest

from tests.capi.client import (
    TIMEOUT,
    Inbox,
    allocate,
    infer,
    make_options,
    make_request,
    start,
    submit,
    values,
)
from tests.models import fixture_config
from tests.support import (
    Gate,
    event_count,
    run_script,
    wait_for_event,
    wait_until,
    write_model,
    write_repository,
)
from tests.support.isolation import isolated
from tritonbind import capi


def in_parallel(function, items):
    """A stop is a second of sleep, so many can share that second."""
    items = list(items)
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@isolated
@pytest.mark.parametrize("in_flight", [False, True], ids=["idle", "in_flight"])
@pytest.mark.parametrize("how", ["drop", "close"])
def test_server_request_response_and_allocator_go_in_any_order(how, in_flight):
    def run(order):
        released, gate = [], Gate()
        allocator = capi.ResponseAllocator(allocate, lambda *_: released.append(True))
        server = start("stream")
        request = make_request(server, "stream", responses=1 + in_flight, gate=gate.name)
        request.add_requested_output("OUTPUT0")
        inbox = submit(server, request, allocator)
        gate.open(1)
        response = inbox.next()[0] if in_flight else inbox.one()
        view = numpy.asarray(response.output(0))
        held = {"server": server, "request": request, "response": response, "allocator": allocator}
        del server, request, response, allocator
        for name in order:
            if how == "close":
                if name == "server":
                    gate.open()
                held[name].close()
            else:
                del held[name]
        gate.open()
        if in_flight:
            assert values(inbox.one()) == [1, 2, 3]
        assert view.tolist() == [1, 2, 3]
        del view
        wait_until(lambda: len(released) == 1 + in_flight)

    in_parallel(run, itertools.permutations(["server", "request", "response", "allocator"]))
    wait_for_event("finalized", "stream", count=24)


def test_unload_does_not_wait_for_held_requests_and_responses(server):
    before = event_count("finalized", "labels")
    idle, used = make_request(server, "labels"), make_request(server, "labels")
    inbox, other = submit(server, used), infer(server)
    response = inbox.one()
    server.unload_model("labels")
    wait_for_event("finalized", "labels", count=before + 1)
    assert (values(response), response.model) == ([1, 2, 3], ("labels", 1))
    assert other.output_classification_label(0, 0) == ""
    with pytest.raises(capi.UnavailableError, match="unloaded"):
        response.output_classification_label(0, 0)
    with pytest.raises(capi.TritonError, match="labels"):
        server.infer_async(idle)
    server.load_model("labels")
    server.infer_async(used)
    assert inbox.one().output_classification_label(0, 1) == "dog"


def test_a_response_that_arrives_after_an_unload_does_not_keep_the_model(server, gate):
    before = event_count("finalized", "stream")
    request = make_request(server, "stream", gate=gate.name)
    inbox = submit(server, request)
    inbox.wait_for_release()
    server.unload_model("stream")
    gate.open()
    responses = [inbox.next()[0] for _ in range(3)]
    wait_for_event("finalized", "stream", count=before + 1)
    assert [values(response, "INDEX") for response in responses] == [[0], [1], [2]]
    server.load_model("stream")


def test_stop_finishes_work_and_does_not_wait_for_what_is_only_held():
    before = event_count("finalized", "slow")
    with start("slow", "error") as server:
        idle, failed = make_request(server, "slow"), infer(server, "error")
        response = infer(server, "slow", delay_ms=0)
        running = submit(server, make_request(server, "slow"))
        in_parallel(lambda _: server.stop(), range(3))
        assert event_count("finalized", "slow") == before + 1
        with pytest.raises(capi.UnavailableError, match="stopped"):
            server.infer_async(idle)
        with pytest.raises(capi.UnavailableError, match="stopped"):
            server.load_model("slow")
    assert values(response) == values(running.one()) == [1, 2, 3]
    with pytest.raises(capi.InternalError):
        failed.throw_if_response_error()


@isolated
def test_a_stop_that_times_out_raises_and_leaves_the_request_unharmed():
    server, gate = start("identity"), Gate()
    server.set_exit_timeout(0)
    request = make_request(server, gate=gate.name, ignore_cancel=1)
    inbox = submit(server, request)
    wait_for_event("started", "identity")
    with pytest.raises(capi.InternalError, match="timeout"):
        server.stop(cancel=True)
    server.close()
    request.close()
    gate.open()
    assert values(inbox.one()) == [1, 2, 3]


@isolated
def test_a_callback_can_stop_close_or_drop_its_server():
    def run(action):
        held, done = [start("identity")], threading.Event()
        request = make_request(held[0])
        request.set_response_callback(None, None, lambda *_: (action(held), done.set()))
        held[0].infer_async(request)
        del request
        assert done.wait(TIMEOUT)
        wait_for_event("finalized", "identity", count=3, timeout=5)

    in_parallel(run, [lambda held: held[0].stop(), lambda held: held[0].close(), list.clear])


@isolated
def test_other_threads_run_during_blocking_calls(tmp_path):
    """Each call is seen from another thread in a state that ends before the call does."""
    write_model(tmp_path, "m", fixture_config(options={"load_delay_ms": 400}))
    pool = concurrent.futures.ThreadPoolExecutor(1)

    def load(call):
        count = event_count("initialized", "m")
        future = pool.submit(call)
        wait_for_event("initialized", "m", count=count + 1)
        assert not concurrent.futures.wait([future], timeout=0.05).done
        return future.result(TIMEOUT)

    server = load(lambda: start("m", repository=tmp_path))
    server.unload_model("m")
    load(lambda: server.load_model("m"))
    # The stop cannot end until this thread opens the gate.
    with Gate() as gate:
        inbox = submit(server, make_request(server, "m", gate=gate.name))
        stop = pool.submit(server.stop)
        assert not concurrent.futures.wait([stop], timeout=0.1).done
    stop.result(TIMEOUT)
    assert values(inbox.one()) == [1, 2, 3]


@isolated
def test_a_failed_start_or_a_closed_server_leaves_another_servers_ensemble_working(tmp_path):
    write_model(write_repository(tmp_path, "identity"), "broken", fixture_config(backend="none"))
    with start("ensemble") as server:
        with pytest.raises(capi.TritonError, match="broken"):
            start("broken", repository=tmp_path)
        assert values(infer(server, "ensemble")) == [1, 2, 3]
        start().close()
        assert values(infer(server, "ensemble")) == [1, 2, 3]


def test_options_may_go_once_the_server_has_started():
    with make_options() as options:
        server = capi.Server(options)
    with server:
        assert server.is_ready()


def test_a_request_can_close_itself_in_its_callbacks(server):
    request = make_request(server, "stream")
    inbox = Inbox(request)
    request.set_release_callback(lambda request, *_: (request.close(), inbox.releases.release()))
    server.infer_async(request)
    assert [values(response, "INDEX") for response in inbox.all()] == [[0], [1], [2]]


AT_EXIT = """
import atexit, sys, threading, time
atexit.register(lambda: last_words())
from tests.capi.client import *
from tests.support import Gate, event_count

def last_words():
    print(event_count("finalized", "stream"), values(response))
    try:
        start()
    except capi.UnavailableError as error:
        print(error)

server = start("identity", "stream")
response = infer(server, allocator=capi.ResponseAllocator(allocate, print), trace=make_trace())
waiting = submit(server, make_request(server, gate=Gate().name))
endless = make_request(server, "stream", responses=10**9)
endless.set_response_callback(None, None, lambda *_: time.sleep(0.001))
server.infer_async(endless, make_trace(lambda *_: None))

def work():
    while True:
        server.metrics().formatted(capi.MetricFormat.PROMETHEUS)

threading.Thread(target=work, daemon=True).start()
sys.exit(3)
"""


def test_exit_cancels_work_stops_the_server_and_keeps_the_status():
    result = run_script(AT_EXIT, returncode=3)
    assert result.stdout.splitlines()[:2] == ["1 [1.0, 2.0, 3.0]", "the interpreter is exiting"]


@pytest.mark.forks
@isolated
def test_a_forked_child_keeps_its_outputs_and_cannot_use_the_server():
    server, gate = start("identity"), Gate()
    response, request = infer(server), make_request(server)
    inbox = submit(server, make_request(server, gate=gate.name))
    if (child := os.fork()) == 0:
        for call in [server.is_live, lambda: server.infer_async(request), start]:
            with pytest.raises(capi.UnavailableError, match="forked"):
                call()
        assert values(response) == [1, 2, 3]
        server.close()
        raise SystemExit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    gate.open()
    assert values(inbox.one()) == [1, 2, 3]
