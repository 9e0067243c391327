"""TorchScript's `model.pt`."""

import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import tritonbind
from _tritonbind_model.error_text import split_error
from tests.backend.kinds.asking import ask, batches_of, parameters, tensors, together
from tests.backend.kinds.pytorch.saving import X_TO_Y, Scale, from_source, saved, scripted
from tests.support import write_model

pytestmark = pytest.mark.integration

PAIR = from_source("def forward(self, a, b):\n  return a - b, a * b")
SAME = from_source("def forward(self, x):\n  return x")
NUMBERS = {"BOOL": "?", "FP16": "f2", "FP32": "f4", "FP64": "f8", "BF16": ml_dtypes.bfloat16}
NUMBERS |= {f"{s}INT{n}": f"{s}int{n}".lower() for s in ("", "U") for n in (8, 16, 32, 64)}


def named(inputs, outputs):
    return tensors("input", names=inputs) + tensors("output", names=outputs)


@pytest.mark.parametrize("start", ['backend: "pytorch"', 'platform: "pytorch_libtorch"', ""])
def test_the_answer_is_the_librarys(serve_files, start):
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    model = serve_files(scripted(module), f"{start} max_batch_size: 8 {X_TO_Y}")
    x = torch.randn(5, 3)
    np.testing.assert_allclose(ask(model, x=x)["y"], module(x).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "first", "second"),
    [
        ("b a", "a", "b"),
        ("B__1 A__0", "A__0", "B__1"),
        ("b other", "b", "other"),
        ("B__1 a", "B__1", "a"),
        ("x__y__1 x__y__0", "x__y__1", "x__y__0"),
    ],
)
def test_inputs_go_by_name_then_index_then_order(serve_files, inputs, first, second):
    model = serve_files(PAIR, named(inputs, "y"))
    assert ask(model, **{first: [5], second: [3]}) == {"y": [2]}


@pytest.mark.parametrize(
    ("outputs", "expected"), [("P__1 D__0", [15, 2]), ("P__1", [15]), ("P__1 d", [2, 15])]
)
def test_outputs_go_by_index_then_order(serve_files, outputs, expected):
    answer = ask(serve_files(PAIR, named("a b", outputs)), a=[5], b=[3])
    assert [answer[name][0] for name in outputs.split()] == expected


def test_a_dict_argument_gets_all_inputs(serve_files):
    files = from_source("def forward(self, d: Dict[str, Tensor]):\n  return d['p'] - d['q']")
    assert ask(serve_files(files, named("q p", "y")), p=[5], q=[3]) == {"y": [2]}


def test_an_argument_with_a_default_may_be_optional(serve_files):
    files = from_source(
        "def forward(self, x, more: Optional[Tensor] = None, times: int = 2):\n"
        "  return x * times if more is None else x + more"
    )
    optional = 'input { name: "more" data_type: TYPE_FP32 dims: -1 optional: true }'
    model = serve_files(files, X_TO_Y + optional)
    assert (ask(model, x=[3]), ask(model, x=[3], more=[1])) == ({"y": [6]}, {"y": [4]})


def test_lists_of_strings_and_bad_text_fails_alone(serve_files):
    files = from_source("def forward(self, x: List[str]):\n  return [each + '!' for each in x]")
    text = "data_type: TYPE_STRING dims: 1 reshape {}"
    config = f'input {{ name: "x" {text} }} output {{ name: "y" {text} }} {batches_of(3)}'
    inputs = ({"x": [[each]]} for each in ("é", b"\xff", "b"))
    first, bad, last = together(serve_files(files, config), *inputs)
    assert (first, last) == ({"y": [["é!".encode()]]}, {"y": [[b"b!"]]})
    assert "not UTF-8" in str(bad)


def test_every_type_of_number(serve_files):
    names = ", ".join(NUMBERS)
    config = "".join(
        tensors("input", each, names=each) + tensors("output", each, names=f"{each}_out")
        for each in NUMBERS
    )
    model = serve_files(from_source(f"def forward(self, {names}):\n  return {names}"), config)
    inputs = {name: np.array([0, 1, 100], dtype) for name, dtype in NUMBERS.items()}
    outputs = model.infer(inputs=inputs).result().outputs
    for name, array in inputs.items():
        np.testing.assert_array_equal(outputs[f"{name}_out"].as_numpy(), array, strict=True)


def test_a_model_that_writes_to_its_input_leaves_the_clients_array_alone(serve_files):
    model = serve_files(from_source("def forward(self, x):\n  return x.add_(1)"), X_TO_Y)
    x = np.zeros(1 << 18, np.float32)
    assert model.infer(inputs={"x": x}).result().outputs["y"].as_numpy().all()
    assert not x.any()


def test_a_batch_is_one_run_and_a_bad_request_fails_alone(serve_files):
    files = from_source("def forward(self, x):\n  assert x.min() > 0, 'no'\n  return x + x.sum()")
    model = serve_files(files, X_TO_Y + batches_of(2))
    assert together(model, {"x": [[1]]}, {"x": [[2]]}) == [{"y": [[4]]}, {"y": [[5]]}]
    good, bad = together(serve_files(files, X_TO_Y + batches_of(2)), {"x": [[1]]}, {"x": [[0]]})
    assert good == {"y": [[2]]}
    message, details = split_error(str(bad))
    assert message.endswith("AssertionError: no") and "forward" in details


def test_controls_state_and_warm_up(serve_files):
    files = from_source(
        "def forward(self, start, x, past):\n"
        "  total = x + past * (1 - start)\n  return total, -total"
    )
    model = serve_files(
        files,
        named("X__1", "Y__1")
        + """max_batch_size: 2
        sequence_batching {
          control_input {
            name: "START__0" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] }
          }
          state { input_name: "PAST__2" output_name: "NEW__0" data_type: TYPE_FP32 dims: 1 }
        }
        model_warmup {
          name: "w" batch_size: 1
          inputs { key: "X__1" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
          inputs { key: "START__0" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
          inputs { key: "PAST__2" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
        }""",
    )
    for steps, flags in enumerate([1, 0, 2], 1):
        for number in 5, 6:
            answer = ask(model, {"correlation_id": number, "flags": flags}, X__1=[[number]])
            assert answer == {"Y__1": [[-steps * number]]}


def test_a_step_of_an_ensemble(serve_files, library_server):
    (server, repository), step = library_server, serve_files(scripted(Scale()), X_TO_Y)
    steps = [
        {"model_name": step.name, "model_version": 1, "input_map": {"x": a}, "output_map": {"y": b}}
        for a, b in (("x", "between"), ("between", "y"))
    ]
    config = {key: step.config()[key] for key in ("input", "output")}
    config |= {"platform": "ensemble", "ensemble_scheduling": {"step": steps}}
    write_model(repository, "twice", config)
    assert ask(server.load("twice"), x=[3]) == {"y": [12]}
    server.unload("twice")


@pytest.mark.parametrize(("shares", "counts"), [("false", [1, 1]), ("true", [1, 2])])
def test_weight_sharing(serve_files, shares, counts):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            return self.count.add_(1).clone()

    # Each sequence has an instance of its own.
    config = X_TO_Y + "max_batch_size: 1 sequence_batching {} instance_group { count: 2 }"
    model = serve_files(scripted(Counter()), config + parameters(ENABLE_WEIGHT_SHARING=shares))
    first = [ask(model, {"correlation_id": each, "flags": 1}, x=[[0]]) for each in (1, 2)]
    for each in 1, 2:
        ask(model, {"correlation_id": each, "flags": 2}, x=[[0]])
    assert [each["y"][0] for each in first] == counts


@pytest.mark.parametrize(
    ("files", "config", "message"),
    [
        (PAIR, named("a", "y"), "the model needs 'b'.*add that input"),
        (PAIR, named("a b c", "y"), r"'c' fits no argument of forward, which takes \['a', 'b'\]"),
        (PAIR, named("A__0 B__2", "y"), "'B__2' fits no argument"),
        (PAIR, named("A__0 B__0", "y"), "the same argument"),
        (PAIR, named("a b", "Y__2"), "'Y__2' is result 2.*rename or remove"),
        (SAME, tensors("input", "STRING", names="x") + tensors("output", names="y"), "x: Tensor"),
        (SAME, None, "list the inputs and outputs in config.pbtxt"),
        (SAME, X_TO_Y + parameters(INFERENCE_MODE="maybe"), "INFERENCE_MODE must be"),
        ({"other.pt": b""}, 'backend: "pytorch"', "has no file .*model.pt"),
        (
            {"model.pt": saved(torch.save, Scale().state_dict())},
            X_TO_Y,
            'state dict.*torch.jit.save.*runtime: "model.py"',
        ),
        ({"model.pt": b""}, X_TO_Y, "damaged.*save it again"),
        ({"model.pt": SAME["model.pt"][:-99]}, X_TO_Y, "damaged.*save it again"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_load_fails_with_the_cause_and_the_remedy(serve_files, files, config, message):
    with pytest.raises(tritonbind.TritonError, match=message):
        serve_files(files, config)


def test_one_changed_byte_of_a_weight_is_noticed(serve_files):
    data, weight = scripted(Scale(1.5))["model.pt"], np.float32(1.5).tobytes()
    with pytest.raises(tritonbind.TritonError, match=r"damaged.*CRC"):
        serve_files({"model.pt": data.replace(weight, b"\1" + weight[1:])}, X_TO_Y)


def test_an_output_of_another_type_is_an_error(serve_files):
    model = serve_files(from_source("def forward(self, x):\n  return x.double()"), X_TO_Y)
    with pytest.raises(tritonbind.TritonError, match=r"TYPE_FP32 in the config.*but TYPE_FP64"):
        ask(model, x=[1])


def test_the_operators_of_torchvision_need_that_package(serve_files, monkeypatch):
    library = torch.library.Library("torchvision", "FRAGMENT")
    library.define("for_a_test(Tensor x) -> Tensor")
    files = from_source("def forward(self, x):\n  return torch.ops.torchvision.for_a_test(x)")
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(tritonbind.TritonError, match="pip install torchvision"):
        serve_files(files, X_TO_Y)
