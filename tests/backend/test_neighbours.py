"""A request gets the answer that it gets alone, whatever shares its batch."""

import random

import numpy as np
import pytest

import tritonbind
from tests.backend.kinds.onnx.graphs import write_onnx
from tests.backend.writing import on_both_backends, settings

TABLE = np.array([5, 6, 7, 8], np.float32)
ONE = {"data_type": "TYPE_FP32", "dims": [1]}
TENSORS = {"input": [{"name": "IN", **ONE}], "output": [{"name": "OUT", **ONE}]}
LOOK_UP = """
def execute(self, requests):
    for request in requests:
        given(request)[...] -= 1
    table = np.array([5, 6, 7, 8], np.float32)
    found = [table[given(request).astype(int)] for request in requests]
    return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", each)]) for each in found]
"""
GRAPH = """(float[n, 1] IN) => (float[n, 1] OUT) <float[4] table = {5, 6, 7, 8}, float one = {1}> {
    lower = Sub(IN, one) index = Cast<to = 7>(lower) OUT = Gather(table, index) }"""


def functions():
    """Nested, so that a worker gets them by value."""

    def look_up(IN):
        IN -= 1  # In place, so that a second run would see if it got the same memory.
        return TABLE[IN.astype(int)]

    async def look_up_later(IN):
        return look_up(IN)

    return look_up, look_up_later


look_up, look_up_later = functions()


def batches(rows, delay=20_000_000):
    waits = {"preferred_batch_size": [rows], "max_queue_delay_microseconds": delay}
    return TENSORS | {"max_batch_size": rows, "dynamic_batching": waits}


def outcome(response):
    if response.error:
        return type(response.error), str(response.error).partition("\n")[0]
    return response.outputs["OUT"].as_numpy().tolist()


def at_once(model, *rows, **options):
    pending = [model.infer(inputs={"IN": each}, raise_on_error=False, **options) for each in rows]
    return [outcome(next(each)) for each in pending]


@pytest.fixture
def add(server, python_backend, request):
    name = request.node.originalname
    yield lambda function, config, **options: server.add_model(
        name, function, config=config, python_backend=python_backend, **options
    )
    server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)


def check_random_neighbours(model):
    chance = random.Random(19)
    values = [1, 2, 3, 4] * 4 + [50, 60]
    requests = [[[chance.choice(values)] for _ in range(chance.randint(1, 3))] for _ in range(150)]
    among_others = at_once(model, *requests)
    counts = model.statistics()["model_stats"][0]
    assert counts["execution_count"] < len(requests) / 2
    alone = {str(each): at_once(model, each)[0] for each in {str(r): r for r in requests}.values()}
    assert among_others == [alone[str(each)] for each in requests]
    for rows, answer in zip(requests, among_others, strict=True):
        if max(rows)[0] <= 4:
            assert answer == [[row[0] + 4] for row in rows]
        else:
            assert issubclass(answer[0], tritonbind.TritonError)


@on_both_backends
@pytest.mark.parametrize("function", [look_up, look_up_later])
def test_a_function_among_random_neighbours(add, function):
    check_random_neighbours(add(function, batches(16, delay=500)))


@on_both_backends
def test_a_python_model_among_random_neighbours(load):
    check_random_neighbours(load(LOOK_UP, batches(16, delay=500)))


def test_an_onnx_model_among_random_neighbours(server, repository):
    write_onnx(repository, "look_up", GRAPH, batches(16, delay=500))
    check_random_neighbours(server.load("look_up"))
    server.unload("look_up", wait_until_unloaded=True, polling_interval=0.002, timeout=10)


def assert_fail_with_no_cause(outcomes):
    for kind, message in outcomes:
        assert kind is tritonbind.InternalError
        assert message.endswith("cannot be run again apart: the cause is in the server's log")


def test_a_function_with_side_effects_is_not_run_again(add):
    calls = []
    model = add(lambda IN: calls.append(len(IN)) or look_up(IN), batches(2), idempotent=False)
    assert_fail_with_no_cause(at_once(model, [[1]], [[50]]))
    assert calls == [2]


@on_both_backends
def test_a_python_model_may_opt_out_too(load):
    model = load(LOOK_UP, batches(2) | {"parameters": settings(idempotent="false")})
    assert_fail_with_no_cause(at_once(model, [[1]], [[50]]))


def test_a_stream_is_not_run_again(add):
    calls = []

    def stream(IN):
        calls.append(len(IN))
        yield look_up(IN)

    assert_fail_with_no_cause(at_once(add(stream, batches(2)), [[1]], [[50]]))
    assert calls == [2]


def test_a_sequences_step_is_not_run_again(add):
    calls = []
    waits = {"max_queue_delay_microseconds": 20_000_000, "minimum_slot_utilization": 1}
    config = TENSORS | {"max_batch_size": 2, "sequence_batching": {"direct": waits}}
    model = add(lambda IN: calls.append(len(IN)) or look_up(IN), config)
    pending = [model.sequence().infer({"IN": x}, end=True, raise_on_error=False) for x in (1, 50)]
    assert_fail_with_no_cause(outcome(each.result(20)) for each in pending)
    assert calls == [2]


def test_no_parameter_passes_for_a_functions_keyword(add):
    model = add(lambda IN, temperature=1: IN * temperature, TENSORS)
    assert at_once(model, [2], parameters={"other": 3}) == [[2]]
    with pytest.raises(tritonbind.InvalidArgumentError, match=r"'temperature'.*optional input"):
        model.infer(inputs={"IN": [2]}, parameters={"temperature": 3}).result(20)
