"""Outputs that contradict the configuration, and the states of sequences."""

import numpy as np
import pytest

import tritonbind
from tests import support
from tests.backend.writing import all_responses, ask, on_both_backends, write_python_model

# The model returns what the request's parameter `tensors` evaluates to.
EVALUATES = """
    def execute(self, requests):
        tensors = eval(json.loads(requests[0].parameters())["tensors"])
        return [pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in tensors])]
"""


def output(dims, **more):
    return {"output": [{"name": "OUT", "data_type": "TYPE_FP32", "dims": dims, **more}]}


def answer(model, tensors, rows=(0,)):
    response = model.infer(inputs={"IN": rows}, parameters={"tensors": tensors}).result()
    return {name: tensor.as_numpy() for name, tensor in response.outputs.items()}


@on_both_backends
@pytest.mark.parametrize(
    "config, array",
    [
        (output([-1]), "np.ones((2, 29), 'f')"),
        (output([-1, 6]), "np.float32([])"),
        (output([1]), "np.array(3, 'f')"),
        (output([1]) | {"max_batch_size": 2}, "np.float32([1, 2])"),
        (output([-1]), "np.float64([0.1])"),
        (output([-1]), "np.array([b'text'], object)"),
    ],
)
def test_any_type_and_shape_is_passed_on(load, config, array):
    rows = [[0], [0]] if "max_batch_size" in config else [0]
    model = load(EVALUATES, config, top="import json")
    outputs = answer(model, f"[('OUT', np.ones(1)), ('STRAY', np.ones(1)), ('OUT', {array})]", rows)
    assert list(outputs) == ["OUT"]
    np.testing.assert_array_equal(outputs["OUT"], eval(array), strict=True)


def test_a_shape_that_triton_would_reshape_wrongly_is_refused(load):
    model = load(EVALUATES, output([1, -1, 2], reshape={"shape": [-1, 2]}), top="import json")
    assert answer(model, "[('OUT', np.ones((3, 2, 1), 'f'))]")["OUT"].shape == (1, 3, 2)
    for shape in (), (6,), (3, 3):
        with pytest.raises(tritonbind.InternalError, match="its configuration says"):
            answer(model, f"[('OUT', np.ones({shape}, 'f'))]")


def test_each_slip_is_logged_once_for_all_instances(tmp_path):
    body = """
        def execute(self, requests):
            tensors = [pb_utils.Tensor(name, np.ones((1, 1))) for name in ("OUT", "STRAY")]
            return [pb_utils.InferenceResponse(tensors)]
    """
    write_python_model(tmp_path, "sloppy", body, {"instance_group": [{"count": 2}]})
    finished = support.run_script(
        """
        import sys, tritonbind

        def show(level, file, line, time, message):
            if "returned output" in message:
                print(level.name, message)

        options = {"log_warn": True, "log_callback": show, "python_backend": "in_process"}
        with tritonbind.Server(model_repository=sys.argv[1], **options) as server:
            list(server.model("sloppy").map([{"IN": [0]}] * 20))
        """,
        tmp_path,
    )
    lines = sorted(finished.stdout.splitlines())
    slips = "'OUT' as FP64", "'OUT' with shape [1, 1]", "'STRAY', but"
    for line, slip in zip(lines, slips, strict=True):
        assert line.startswith(f"WARN model 'sloppy' returned output {slip}")


def test_strict_outputs_takes_only_true_or_false(load):
    with pytest.raises(tritonbind.TritonError, match="strict_outputs must be"):
        load("pass", {"parameters": {"strict_outputs": {"string_value": "yes"}}})


def state(input_name, output_name):
    zeros = {"name": "zeros", "data_type": "TYPE_FP32", "dims": [1], "zero_data": True}
    names = {"input_name": input_name, "output_name": output_name}
    return names | {"data_type": "TYPE_FP32", "dims": [-1], "initial_state": [zeros]}


REMEMBERS = """
    def execute(self, requests):
        for request in requests:
            past = pb_utils.get_input_tensor_by_name(request, "PAST").as_numpy()
            values = np.concatenate([past, given(request)])
            kept = values.astype(float) if values[-1] < 0 else values
            tensors = [pb_utils.Tensor("OUT", values), pb_utils.Tensor("PRESENT", kept)]
            {}
"""


@on_both_backends
@pytest.mark.parametrize(
    "ending",
    [
        "return [pb_utils.InferenceResponse(tensors)]",
        "request.get_response_sender().send(pb_utils.InferenceResponse(tensors), FINAL)",
    ],
)
def test_implicit_state_advances_in_each_sequence(load, ending):
    batcher = {"oldest": {"max_candidate_sequences": 2}, "state": [state("PAST", "PRESENT")]}
    model = load(REMEMBERS.format(ending), {"sequence_batching": batcher})
    first, second = model.sequence(), model.sequence()
    assert [ask(first, 1), ask(second, 5)] == [[0, 1], [0, 5]]
    assert "'PRESENT' as FP64" in str(all_responses(second, -1))
    assert [ask(first, 2, end=True), ask(second, 6, end=True)] == [[0, 1, 2], [0, 5, 6]]


def test_states_that_triton_would_cross_are_refused(load):
    states = [state("A_IN", "Z_OUT"), state("B_IN", "Y_OUT")]
    with pytest.raises(tritonbind.TritonError, match="would feed state 'Y_OUT' to 'A_IN'"):
        load("pass", {"sequence_batching": {"state": states}})


def test_an_output_of_another_type_does_not_pass_for_its_buffers(load):
    model = load("""
        def execute(self, requests):
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.ones(1, np.int32))])]
    """)
    with pytest.raises(tritonbind.InternalError, match="'OUT' as INT32, but its buffer is FP32"):
        ask(model, output_buffers={"OUT": np.zeros(1, np.float32)})
