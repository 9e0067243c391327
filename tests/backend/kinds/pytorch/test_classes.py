"""`runtime: "model.py"`, and what such a class can see of its run."""

import sys
import threading
import types

import numpy as np
import pytest
import torch

import tritonbind
from tests.backend.kinds.asking import ask, parameters, tensors
from tests.backend.kinds.pytorch.saving import X_TO_Y, Scale, from_source, saved

pytestmark = pytest.mark.integration

RUNTIME = 'backend: "pytorch" runtime: "model.py"\n'
SOURCE = """
import torch
from torch.nn import Dropout
from layers import Block

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factor, self.drop = torch.nn.Parameter(torch.zeros(1)), Dropout()

    def forward(self, x):
        return self.drop(x) * self.factor
"""
LAYERS = "import torch\nclass Block(torch.nn.Module):\n  def __init__(self, size): ..."
FILES = {"model.py": SOURCE, "layers.py": LAYERS}
WEIGHTS = {"model.pt": saved(torch.save, Scale(3.0).state_dict())}


def with_forward(body):
    source = "import sys, torch\nclass Net(torch.nn.Module):\n  def forward(self, *x):\n    "
    return {"model.py": source + body}


def test_a_class_with_its_state_dict_in_evaluation_mode(serve_files):
    assert ask(serve_files(FILES | WEIGHTS, RUNTIME + X_TO_Y), x=[1] * 20) == {"y": [3] * 20}


def test_tensors_go_by_order_whatever_their_names(serve_files):
    config = RUNTIME + tensors("input", names="b__1 a__0") + tensors("output", names="q__1 p__0")
    script = from_source("def forward(self, a, b):\n  return a, b")
    for files in with_forward("return list(x)"), script:
        assert ask(serve_files(files, config), b__1=[1], a__0=[2]) == {"q__1": [1], "p__0": [2]}


def test_a_dict_of_results_goes_by_name(serve_files):
    files = with_forward("return {'z': x[0], 'y': -x[0]}")
    assert ask(serve_files(files, RUNTIME + X_TO_Y), x=[1]) == {"y": [-1]}


def test_it_is_compiled_only_with_options_for_that(serve_files):
    files = with_forward("return x[0] + torch.compiler.is_compiling()")
    options = parameters(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"backend": "eager"}')
    assert ask(serve_files(files, RUNTIME + X_TO_Y), x=[0]) == {"y": [0]}
    assert ask(serve_files(files, RUNTIME + X_TO_Y + options), x=[0]) == {"y": [1]}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 0, 1, 1]),
        ({"INFERENCE_MODE": "false", "NUM_THREADS": 5}, [0, 0, 1, 5]),
        ({"DISABLE_OPTIMIZED_EXECUTION": "true"}, [1, 0, 0, 1]),
        ({"ENABLE_TENSOR_FUSER": "false"}, [1, 0, 0, 1]),
    ],
)
def test_the_parameters_hold_for_that_model_alone(serve_files, settings, expected):
    files = with_forward(
        "return torch.tensor([torch.is_inference_mode_enabled(), torch.is_grad_enabled(), "
        "torch._C._get_graph_executor_optimize(), torch.get_num_threads()]).float()"
    )
    model = serve_files(files, RUNTIME + X_TO_Y + parameters(**settings))
    assert [ask(model, x=[0]), ask(model, x=[0])] == [{"y": expected}] * 2
    seen = []
    (thread := threading.Thread(target=lambda: seen.append(torch.get_num_threads()))).start()
    thread.join()
    assert seen == [torch.get_num_threads()] and torch.is_grad_enabled()


def test_an_input_is_not_copied_on_its_way_to_the_model(serve_files, monkeypatch):
    given, seen = [], types.ModuleType("seen")
    monkeypatch.setitem(sys.modules, "seen", seen)
    monkeypatch.setattr(
        torch, "from_numpy", lambda array, real=torch.from_numpy: given.append(array) or real(array)
    )
    files = with_forward("sys.modules['seen'].address = x[0].data_ptr(); return x[0][:1]")
    ask(serve_files(files, RUNTIME + X_TO_Y), x=np.ones(1 << 20, np.float32))
    assert not given[0].flags.owndata and seen.address == given[0].ctypes.data


class Payload:
    def __reduce__(self):
        return sys.exit, ("the pickle ran",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES | {"model.pt": saved(torch.save, Payload())}, r"not a state dict.*state_dict\(\)"),
        (FILES | {"model.pt": saved(torch.save, {"other": torch.ones(1)})}, "(?s)Missing key"),
        (FILES | {"model.pt": WEIGHTS["model.pt"][:-30]}, "damaged"),
        ({"model.py": "x = 1"}, "needs a subclass of torch.nn.Module"),
        ({"model.py": "import absent"}, "No module named 'absent'"),
        (WEIGHTS, "state dict.*class in a model.py"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_load_fails_with_the_cause(serve_files, files, message):
    with pytest.raises(tritonbind.TritonError, match=message):
        serve_files(files, RUNTIME + X_TO_Y)
