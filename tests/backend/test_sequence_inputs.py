"""What the sequence batcher adds to a request: its id and its states."""

import uuid

import numpy as np
import pytest

from tests.backend.kinds.onnx.graphs import write_onnx
from tests.backend.writing import ask, on_both_backends, vector
from tests.support import write_model
from tritonbind import InvalidArgumentError

TOTAL = """
def execute(self, requests):
    (request,) = requests
    total = pb_utils.get_input_tensor_by_name(request, "past").as_numpy() + given(request).sum()
    state = pb_utils.Tensor("total", np.asarray(total))
    return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", total.reshape(1)), state])]
"""


def with_state(dims, **more):
    state = {"input_name": "past", "output_name": "total", "data_type": "TYPE_FP32", "dims": dims}
    tensors = {"input": [vector("IN")], "output": [vector("OUT")]}
    return tensors | {"sequence_batching": {"state": [state | more]}}


def totals(model):
    return [ask(model, x, correlation_id=1, flags=flags) for x, flags in ((1, 1), (2, 0), (3, 2))]


@pytest.fixture
def unloaded(server):
    names = []
    yield lambda model: names.append(model.name) or model
    for name in reversed(names):
        server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)


@on_both_backends
def test_a_python_models_state_with_no_dimensions(load):
    assert totals(load(TOTAL, with_state([]))) == [[1], [3], [6]]


@pytest.mark.parametrize("has_initial", [False, True])
def test_a_functions_state_with_no_dimensions(server, unloaded, has_initial):
    zeros = {"name": "zeros", "data_type": "TYPE_FP32", "dims": [], "zero_data": True}
    config = with_state([], initial_state=[zeros] * has_initial)
    function = lambda IN, past: {"OUT": IN + past, "total": IN[0] + past}  # noqa: E731
    assert totals(unloaded(server.add_model("total", function, config=config))) == [[1], [3], [6]]


def test_an_onnx_models_state_with_no_dimensions(server, repository, unloaded):
    graph = """(float[n] IN, float past) => (float[n] OUT, float total) {
        OUT = Add(IN, past) total = ReduceSum<keepdims = 0>(OUT) }"""
    write_onnx(repository, "onnx_total", graph, with_state([]))
    assert totals(unloaded(server.load("onnx_total"))) == [[1], [3], [6]]


def test_a_state_with_no_initial_value_shows_nothing_of_earlier_sequences(server, unloaded):
    function = lambda IN, past: {"OUT": past, "total": np.full(500, 7, "f4")}  # noqa: E731
    model = unloaded(server.add_model("blank", function, config=with_state([500])))
    for _ in range(20):
        assert [set(each) for each in totals(model)] == [{0}, {7}, {7}]


@pytest.mark.parametrize("is_step", [False, True])
@pytest.mark.parametrize(
    ("data_type", "good", "bad"),
    [
        ("UINT64", 2**64 - 1, str(uuid.UUID(int=1))),
        ("UINT32", 2**32 - 1, 2**32),
        ("INT32", 2**31 - 1, 2**31),
        ("STRING", "seven", 7),
    ],
)
def test_an_id_must_fit_its_control_input(
    server, repository, unloaded, data_type, good, bad, is_step
):
    control = {"kind": "CONTROL_SEQUENCE_CORRID", "data_type": f"TYPE_{data_type}"}
    text = {"name": "OUT", "data_type": "TYPE_STRING", "dims": [1]}
    tensors = {"input": [vector("IN")], "output": [text]}
    config = tensors | {
        "sequence_batching": {"control_input": [{"name": "ID", "control": [control]}]}
    }
    model = unloaded(server.add_model("ids", lambda IN, ID: repr(ID.item()), config=config))
    if is_step:
        maps = {"input_map": {"IN": "IN"}, "output_map": {"OUT": "OUT"}}
        steps = {"step": [{"model_name": "ids", "model_version": -1, **maps}]}
        write_model(
            repository,
            "around_ids",
            tensors | {"platform": "ensemble", "ensemble_scheduling": steps},
        )
        model = unloaded(server.load("around_ids"))
    with pytest.raises(
        InvalidArgumentError, match=f"correlation ID is {bad!r}, but the model needs"
    ):
        ask(model, correlation_id=bad, flags=3)
    expected = repr(good.encode() if data_type == "STRING" else good).encode()
    assert ask(model, correlation_id=good, flags=3) == [expected]
    assert model.sequence().infer({"IN": [0]}, end=True).result(20).outputs
