"""One object, used by several threads at once. Without a GIL they really do meet inside it."""

import concurrent.futures
import contextlib
import sys
import threading

import numpy
import pytest

import tritonbind
from tests.capi import client
from tests.capi.client import floats
from tests.safety.common import REPEATS, TIME_LIMIT, output, start
from tests.support.isolation import isolated
from tritonbind import Tensor, capi

LARGE = 2000  # Floats: too many for an output to be copied at once.


def together(*functions, turns=20 * REPEATS):
    """Call each function with each turn's number, on a thread of its own. Gives their results."""
    sys.setswitchinterval(1e-6)
    barrier = threading.Barrier(len(functions))

    def run(function):
        barrier.wait()
        return [function(turn) for turn in range(turns)]

    with concurrent.futures.ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


def unless_refused(function):
    """For a call that may lose its race, and then gives None."""

    def attempt(turn):
        with contextlib.suppress(capi.InvalidArgumentError):
            return function(turn)

    return attempt


@isolated(timeout=TIME_LIMIT)
def test_a_tensor_is_reshaped_as_it_is_read():
    shapes = [(64,), (2, 2, 2, 2, 2, 2), (8, 8), (1,) * 20 + (64,)]
    tensor = Tensor.from_object(numpy.arange(64, dtype="f"))

    def reshape(turn):
        tensor.shape = shapes[turn % len(shapes)]

    readers = [
        lambda _: tensor.shape,
        lambda _: tensor.as_numpy().shape,
        lambda _: memoryview(tensor).shape,
        lambda _: numpy.from_dlpack(tensor).shape,
        lambda _: Tensor.from_object(tensor).shape,
    ]
    seen = together(reshape, reshape, *readers, turns=100 * REPEATS)[2:]
    assert {tuple(shape) for each in seen for shape in each} <= set(shapes)


@isolated(timeout=TIME_LIMIT)
def test_elements_change_as_they_are_encoded():
    buffer = bytearray(b"a")
    elements = [buffer, b"b"] * 10

    def change(turn):
        buffer[:] = b"a" * (1 + turn % 2 * 5000)
        elements[1] = b"b" * (1 + turn % 2 * 5000)

    def encode(_):
        tensor = Tensor.from_object(elements, capi.DataType.BYTES)
        return b"".join(each[-1:] for each in tensor.to_bytes_array())

    assert set(together(change, encode)[1]) == {b"ab" * 10}


@isolated(timeout=TIME_LIMIT)
def test_threads_get_one_class_for_a_message():
    from tritonbind.config._protos import message_class

    classes = together(*[lambda _: message_class("ModelConfig")] * 4, turns=1)
    assert len({each for (each,) in classes}) == 1


@isolated(timeout=TIME_LIMIT)
def test_a_capsule_is_consumed_once():
    capsules = [floats(turn).__dlpack__() for turn in range(20 * REPEATS)]
    consume = unless_refused(lambda turn: Tensor.from_dlpack(capsules[turn]))
    for turn, tensors in enumerate(zip(*together(consume, consume, consume), strict=True)):
        assert [each.as_numpy().tolist() for each in tensors if each is not None] == [[turn]]


@isolated(timeout=TIME_LIMIT)
def test_handles_are_closed_as_they_are_used():
    messages = [capi.Message(f'{{"turn": {turn}}}') for turn in range(20 * REPEATS)]
    read = unless_refused(lambda turn: client.parsed(messages[turn])["turn"])

    def close(turn):
        read(turn)
        messages[turn].close()

    for turns in together(read, read, close, close)[:2]:
        assert all(value in (None, turn) for turn, value in enumerate(turns))
    assert all(message.closed for message in messages)


@isolated(timeout=TIME_LIMIT)
def test_a_response_is_closed_as_it_is_read():
    def read(turn):
        response = responses[turn]
        return client.values(response), client.parameters(response)["text"]

    def close(turn):
        unless_refused(read)(turn)
        responses[turn].close()

    text, turns = "long enough to be on the heap", 5 * REPEATS
    with client.start("echo") as server:
        responses = [client.infer(server, "echo", floats(n), text=text) for n in range(turns)]
        for answers in together(*[unless_refused(read)] * 2, close, turns=turns)[:2]:
            assert all(each in (None, ([turn], text)) for turn, each in enumerate(answers))


@isolated(timeout=TIME_LIMIT)
def test_a_request_is_edited_read_and_submitted():
    def edit(turn):
        request.id = ids[turn % 2]
        request.set_int_parameter("turn", turn)

    def submit(_):
        server.infer_async(request)
        return True

    ids, answers = ["a" * 40, "b" * 400], []
    with client.start("identity") as server:
        request = client.make_request(server)
        request.id = ids[0]
        request.set_response_callback(None, None, lambda response, *_: answers.append(response))
        changes = map(unless_refused, [edit, edit, submit, submit])
        *_, first, second, seen = together(*changes, lambda _: request.id)
    assert len(answers) == (first + second).count(True) > 0
    assert {*seen, *(response.id for response in answers)} <= set(ids)
    assert all(client.values(response) == [1, 2, 3] for response in answers)


@isolated(timeout=TIME_LIMIT)
def test_each_future_gets_one_response_of_a_stream():
    def wait(_):
        future = concurrent.futures.Future()
        request.get_next_response(future)
        return client.values(future.result(client.TIMEOUT)[0], "INDEX")[0]

    turns = 10 * REPEATS
    with client.start("stream") as server:
        request = client.make_request(server, "stream", responses=3 * turns)
        server.infer_async(request)
        indices = together(wait, wait, wait, turns=turns)
    assert all(each == sorted(each) for each in indices)
    assert sorted(index for each in indices for index in each) == list(range(3 * turns))


@isolated(timeout=TIME_LIMIT)
def test_equal_metrics_come_and_go():
    def count(_):
        family = tritonbind.MetricFamily(capi.MetricKind.COUNTER, "shared_total", "")
        metric = tritonbind.Metric(family, {"label": "same"})
        metric.increment()
        total.increment()
        return metric.value

    with start():
        total = tritonbind.Metric(tritonbind.MetricFamily(capi.MetricKind.COUNTER, "total", ""))
        values = together(count, count, count)
        assert min(map(min, values)) >= 1
        assert total.value == sum(map(len, values))


@isolated(timeout=TIME_LIMIT)
def test_a_traces_context_is_rewritten_as_it_is_read():
    contexts = ["a" * 40, "b" * 4000]
    trace = client.make_trace()
    trace.context = contexts[0]

    def write(turn):
        trace.context = contexts[turn % 2]

    assert set(together(write, write, lambda _: trace.context)[2]) <= set(contexts)


@isolated(timeout=TIME_LIMIT)
def test_a_server_is_closed_as_it_is_asked():
    def ask(_):
        with contextlib.suppress(capi.InvalidArgumentError, capi.UnavailableError):
            return output(model.infer(inputs={"INPUT0": floats(7)}).result(client.TIMEOUT))

    def stop(turn):
        return server.stop() if turn == 50 else ask(turn)

    for _ in range(REPEATS // 20):
        server = start("identity")
        model = server.model("identity")
        answers = together(ask, ask, stop, stop, turns=100)
        assert {tuple(each or ()) for thread in answers for each in thread} == {(7,), ()}


@isolated(timeout=TIME_LIMIT)
def test_a_result_that_one_thread_has_read_stays():
    turns = 10 * REPEATS
    with start("identity") as server:
        model = server.model("identity")
        pending = [model.infer(inputs={"INPUT0": floats(turn)}) for turn in range(turns)]
        read = unless_refused(lambda turn: pending[turn].result(client.TIMEOUT))
        together(read, read, read, turns=turns)
        assert [output(each.result(0)) for each in pending] == [[turn] for turn in range(turns)]


@pytest.mark.parametrize("is_kept", [False, True])
@isolated(timeout=TIME_LIMIT)
def test_instances_answer_clients_side_by_side(is_kept):
    """An output that the instances pass among themselves is never the client's own memory."""

    def double(x):
        result = x * 2
        if is_kept:
            latest[0] = result
        return result

    def ask(turn):
        values = numpy.full(LARGE, turn + 1, "f")
        answer = model.infer(inputs={"x": values}).result(client.TIMEOUT).outputs["y"].as_numpy()
        assert (answer == 2 * values).all()
        answer[:] = -1
        model.ready()
        return latest[0][0]

    latest = [numpy.ones(1)]
    with start() as server:
        specs = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}
        model = server.add_model("double", double, instance_count=3, **specs)
        assert min(map(min, together(ask, ask, ask, turns=5 * REPEATS))) > 0
