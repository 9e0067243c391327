import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tritonbind
from tests.support import event_count, run_script, wait_for_event, wait_until
from tritonbind import InvalidArgumentError

ENDLESS = {"responses": 10**9, "delay_ms": 1}

START = """
import os, signal, threading, time, numpy, tritonbind
from tests.support import Gate, backend_directory, model_repository
server = tritonbind.Server(
    model_repository=model_repository(), backend_directory=backend_directory()
).start()
inputs = {"INPUT0": [1.0]}
"""


def indices(responses):
    return [int(each.outputs["INDEX"].as_numpy()[0]) for each in responses if each.outputs]


@pytest.mark.parametrize("final_with_last", [False, True])
def test_a_stream_ends_with_one_final_response(server, inputs, final_with_last):
    stream = server.model("stream").infer(
        inputs=inputs, request_id="a", parameters={"final_with_last": final_with_last}
    )
    responses = list(stream)
    assert indices(responses) == [0, 1, 2]
    assert [each.final for each in responses] == [False] * (3 - final_with_last) + [True]
    assert {(each.request_id, each.model.version) for each in responses} == {("a", 1)}
    assert list(stream) == []


def test_an_error_comes_after_the_responses_before_it(server, inputs):
    failing = {"error_code": 3, "error_after": 2}
    stream = server.model("stream").infer(inputs=inputs, parameters=failing)
    assert indices([next(stream), next(stream)]) == [0, 1]
    with pytest.raises(InvalidArgumentError):
        next(stream)
    quiet = list(server.model("stream").infer(None, False, inputs=inputs, parameters=failing))
    assert isinstance(quiet[2].error, InvalidArgumentError)


def test_result_of_a_decoupled_model_says_to_iterate_and_loses_nothing(server, inputs):
    stream = server.model("stream").infer(inputs=inputs)
    with pytest.raises(InvalidArgumentError, match="iterate"):
        stream.result()
    assert indices(stream) == [0, 1, 2]


def test_result_can_time_out_and_be_asked_again(server, inputs, gate):
    pending = server.model("identity").infer(inputs=inputs, parameters={"gate": gate.name})
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError):
            pending.result(timeout)
    gate.open()
    first, again = pending.result(10), pending.result(0)
    assert first.outputs["OUTPUT0"] is again.outputs["OUTPUT0"]


def test_result_after_iterating_says_so(server, inputs):
    pending = server.model("identity").infer(inputs=inputs)
    list(pending)
    with pytest.raises(InvalidArgumentError, match="already read"):
        pending.result()


def test_a_cancelled_request_raises_cancelled_error(server, inputs, gate):
    pending = server.model("identity").infer(inputs=inputs, parameters={"gate": gate.name})
    pending.cancel()
    with pytest.raises(tritonbind.CancelledError, match=r"(?i)cancel"):
        pending.result(10)
    pending.cancel()


def test_breaking_out_cancels(server, inputs, request_id):
    for _ in server.model("stream").infer(inputs=inputs, request_id=request_id, parameters=ENDLESS):
        break
    wait_for_event("cancelled", "stream", request_id)


def test_leaving_the_block_cancels(server, inputs, request_id):
    model = server.model("stream")
    with model.infer(inputs=inputs, request_id=request_id, parameters=ENDLESS) as stream:
        next(stream)
    wait_for_event("cancelled", "stream", request_id)
    assert list(stream) == []


def test_a_request_that_nobody_reads_still_runs(server, inputs, request_id):
    server.model("stream").infer(inputs=inputs, request_id=request_id, parameters={"delay_ms": 5})
    wait_for_event("finished", "stream", request_id)
    assert event_count("cancelled", "stream", request_id) == 0


def test_threads_share_a_stream(server, inputs):
    stream = server.model("stream").infer(inputs=inputs, parameters={"responses": 3000})
    with ThreadPoolExecutor(4) as pool:
        shares = [pool.submit(indices, stream) for _ in range(4)]
        assert sorted(i for share in shares for i in share.result(30)) == list(range(3000))


def test_closing_wakes_a_blocked_reader(server, inputs, gate):
    parameters = {"gate": gate.name, "ignore_cancel": True}
    stream = server.model("stream").infer(inputs=inputs, parameters=parameters)
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(list, stream)
        stream.close()
        assert reader.result(10) == []


def test_max_buffered_makes_the_model_wait(server, inputs, request_id):
    model, many = server.model("stream"), {"responses": 50}
    stream = model.infer(inputs=inputs, request_id=request_id, parameters=many, max_buffered=2)
    first = next(stream)
    # An unbounded stream that was submitted later gets all the way through.
    assert len(indices(model.infer(inputs=inputs, parameters={"responses": 5000}))) == 5000
    assert event_count("finished", "stream", request_id) == 0
    assert indices([first, *stream]) == list(range(50))


@pytest.mark.parametrize("make_queue", [queue.SimpleQueue, queue.Queue, lambda: queue.Queue(2)])
def test_a_response_queue_fills_by_itself(server, inputs, make_queue):
    target = make_queue()
    server.model("stream").infer(inputs=inputs, parameters={"responses": 6}, response_queue=target)
    responses = [target.get(timeout=10) for _ in range(7)]
    assert indices(responses) == list(range(6)) and responses[-1].final


def test_the_queue_and_the_iterator_both_get_an_error(server, inputs):
    target = queue.SimpleQueue()
    with pytest.raises(tritonbind.InternalError):
        server.model("error").infer(inputs=inputs, response_queue=target).result()
    assert isinstance(target.get(timeout=10).error, tritonbind.InternalError)


def test_ctrl_c_loses_nothing():
    run_script(
        START
        + """
with Gate() as gate:
    pending = server.model("identity").infer(inputs=inputs, parameters={"gate": gate.name})
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        next(pending)
        raise AssertionError("not interrupted")
    except KeyboardInterrupt:
        gate.open()
    assert next(pending).outputs["OUTPUT0"].as_numpy().tolist() == [1]
"""
    )


@pytest.mark.parametrize(
    ("end", "error"),
    [("server.stop()", "UnavailableError"), ("stream.cancel(); wait()", "CancelledError")],
)
def test_a_stalled_stream_stays_bounded_when_it_is_ended(end, error):
    run_script(
        START
        + f"""
from tests.support import wait_for_event
def wait():
    wait_for_event("finished", "stream")
inputs = {{"INPUT0": numpy.ones(2**18, "f")}}
many = {{"responses": 200, "ignore_cancel": True}}
stream = server.model("stream").infer(None, False, inputs=inputs, parameters=many, max_buffered=2)
{end}
*kept, last = stream
assert 2 <= len(kept) <= 2 + 16 and all(each.outputs for each in kept)
assert type(last.error) is tritonbind.{error} and "max_buffered" in str(last.error)
"""
    )


def test_many_requests_share_one_thread_for_their_full_queues(server, inputs):
    model, shared = server.model("stream"), queue.Queue(1)
    own = [queue.Queue(1) for _ in range(20)]
    before = threading.active_count()
    for target in [shared] * 100 + own:
        model.infer(inputs=inputs, response_queue=target)
    wait_until(lambda: all(target.full() for target in own))
    assert threading.active_count() <= before + 1
    assert sum(shared.get(timeout=10).final for _ in range(400)) == 100
    by_turns = [[target.get(timeout=10) for target in own] for _ in range(4)]
    assert [indices(responses) for responses in zip(*by_turns, strict=True)] == [[0, 1, 2]] * 20


def test_max_buffered_follows_the_queue_and_not_the_iterator(server, inputs, request_id):
    target = queue.Queue(1)
    options = {"parameters": {"responses": 50}, "max_buffered": 2, "response_queue": target}
    stream = server.model("stream").infer(inputs=inputs, request_id=request_id, **options)
    # One is in the queue, one is on its way there, and two are buffered.
    early = [next(stream) for _ in range(4)]
    assert event_count("finished", "stream", request_id) == 0
    assert indices([target.get(timeout=10) for _ in range(51)]) == list(range(50))
    assert indices([*early, *stream]) == list(range(50))


def test_responses_outlive_the_server_and_a_full_stream_does_not_hold_it():
    run_script(
        START
        + """
unread = server.model("identity").infer(inputs=inputs)
full = server.model("stream").infer(inputs=inputs, parameters={"responses": 9}, max_buffered=1)
model = server.model("identity")
server.stop()
assert unread.result(0).outputs["OUTPUT0"].as_numpy().tolist() == [1]
assert len(list(full)) == 10
for value in (inputs, {"INPUT0": numpy.zeros(1, "f")}):
    try:
        model.infer(inputs=value)
        raise AssertionError("accepted")
    except tritonbind.UnavailableError:
        pass
"""
    )


def test_exit_while_a_thread_reads_a_stream():
    result = run_script(
        START
        + """
stream = server.model("stream").infer(
    inputs=inputs, raise_on_error=False, parameters={"responses": 10**9, "delay_ms": 1}
)
next(stream)
threading.Thread(target=list, args=(stream,), daemon=True).start()
"""
    )
    assert result.stderr == ""
