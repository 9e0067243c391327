"""`tritonbind types`, and the modules that it writes."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy
import pytest

import tritonbind
from tests import support
from tests.backend.kinds.onnx.graphs import write_onnx
from tests.models import DATA_TYPES, ensemble_config, fixture_config, tensor
from tests.typing.test_typing import mypy_errors, pyright_errors
from tritonbind import _cli
from tritonbind._cli import _embedded

USAGE = Path(__file__).with_name("usage.py")
SHARED = ["pair", "optional", "batching", "stream", "sequence"]
SHARED += [f"identity_{each.lower()}" for each in DATA_TYPES]
# Each name in a config, with its name as an input and as an output.
ODD_NAMES = {
    "a_b": ("a_b", "a_b"),
    "a-b": ("a_b_", "a_b_"),
    "class": ("class_", "class_"),
    "self": ("self_", "self"),
    "property": ("property", "property_"),
    "raw_response": ("raw_response", "raw_response_"),
    "timeout": ("timeout", "timeout"),
    "_typed": ("typed", "typed"),
    "__debug__": ("debug__", "debug__"),
    "0": ("x_0", "x_0"),
    "größe": ("größe", "größe"),
    "\N{LATIN SMALL LIGATURE FI}n": ("fin", "fin"),
    'q"""\n\\x\N{GRINNING FACE}': ("q_____x_", "q_____x_"),
}
ODD_MODELS = {
    "my-model.v2": "my_model_v2",
    "Models": "Models",
    "PairModel": "PairModel",
    "_server": "server",
}
ECHO = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse(request.inputs()) for request in requests]
"""
TYPOS = [
    "models.softmx",
    "models.softmax.infer(logit=[1.0])",
    "models.softmax.infer([1.0])",
    "models.softmax.infer(logits=[1.0]).probability",
    "models.softmax.infer(logits=numpy.zeros(2, numpy.float64))",
    "models.softmax.infer(logits=numpy.zeros(2, numpy.int32))",
    'models.softmax.infer(logits="1")',
    'models.softmax.infer(logits=[["1"]])',
    "models.softmax.infer(logits=None)",
    "models.softmax.async_infer(logits=[1.0]).probabilities",
    "models.softmax.with_options(priorty=1)",
    "models.softmax.sequence()",
    "models.pair.infer(INPUT0=[1.0])",
    "models.pair.infer(INPUT0=[1.0], INPUT1=[1.5])",
    "models.identity_int64.infer(INPUT0=numpy.zeros(2, numpy.int32))",
    "models.identity_bytes.infer(INPUT0=[1])",
    "models.identity_bool.infer(INPUT0=[1])",
    "models.stream.infer(INPUT0=[1.0]).OUTPUT0",
    "next(models.stream.infer(INPUT0=[1.0])).OUTPUT1",
]
PRELUDE = "import numpy, tritonbind, typed\nmodels = typed.Models(tritonbind.Server())\n"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = support.write_repository(tmp_path_factory.mktemp("models"), *SHARED)
    graph = "(float[2] logits) => (float[2] probabilities) { probabilities = Softmax(logits) }"
    write_onnx(folder, "softmax", graph)
    tensors = [tensor(name) for name in ODD_NAMES]
    config = fixture_config(backend="python", input=tensors, output=tensors)
    support.write_model(folder, "odd", config, {"1/model.py": ECHO})
    for name, step in ("around", "sequence"), ("nested", "around"):
        config = ensemble_config((step, "INPUT0", "OUTPUT0")) | {"max_batch_size": 1}
        support.write_model(folder, name, config)
    for name in ODD_MODELS:
        support.write_model(folder, name, fixture_config())
    return folder


@pytest.fixture(scope="module")
def server(repository, backend_directory):
    options = {"backend_directory": backend_directory, "model_control_mode": "explicit"}
    with tritonbind.Server(model_repository=repository, **options) as server:
        yield server


@pytest.fixture(scope="module")
def types(server, repository):
    """Run the command on the shared server, since a start and a stop take seconds."""
    lent = SimpleNamespace(start=lambda: server, stop=lambda cancel: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_embedded, "Server", lambda **options: lent)
        yield lambda *arguments: _cli.main(["types", str(repository), *map(str, arguments)])


@pytest.fixture(scope="module")
def module_path(types, tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "typed.py"
    assert types("-o", path) == 0
    return path


@pytest.fixture
def typed(module_path, monkeypatch):
    module = ModuleType("typed")
    exec(compile(module_path.read_bytes(), module_path, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, "typed", module)
    return module


@pytest.mark.parametrize("errors_in", [mypy_errors, pyright_errors])
def test_the_module_and_a_program_pass_and_every_typo_is_caught(module_path, tmp_path, errors_in):
    for path in module_path, USAGE:
        shutil.copy(path, tmp_path)
    (tmp_path / "typos.py").write_text(PRELUDE + "\n".join(TYPOS))
    errors = errors_in(tmp_path)
    assert [error for error in errors if error[0] != "typos.py"] == []
    lines = [*PRELUDE.splitlines(), *TYPOS]
    assert [lines[number - 1] for number in sorted({error[1] for error in errors})] == TYPOS


def test_the_program_runs(typed, server):
    runpy.run_path(str(USAGE))["main"](server)


def test_each_data_type_comes_back_as_declared(typed, server):
    for name in DATA_TYPES:
        value = {"BYTES": b"x", "BOOL": True}.get(name, 1)
        output = getattr(typed.Models(server), f"identity_{name.lower()}").infer(INPUT0=[value])
        assert output.OUTPUT0.dtype == tritonbind.to_numpy_dtype(name)
        assert output.OUTPUT0.tolist() == [value]
        element = type(output).__dict__["OUTPUT0"]
        annotation = (getattr(element, "fget", None) or element.func).__annotations__["return"]
        if name != "BF16":
            assert eval(annotation, vars(typed)) == numpy.typing.NDArray[output.OUTPUT0.dtype.type]


def test_any_name_is_safe(typed, server):
    models = typed.Models(server)
    result = models.odd.infer(**{each: [n] for n, (each, _) in enumerate(ODD_NAMES.values())})
    for number, (name, (_, attribute)) in enumerate(ODD_NAMES.items()):
        assert getattr(result, attribute).tolist() == [number]
        assert result.raw_response.outputs[name].as_numpy().tolist() == [number]
    for name, attribute in ODD_MODELS.items():
        assert getattr(models, attribute).model.name == name


def test_an_ensemble_with_a_stateful_step_has_sequences(typed, server):
    chat = typed.Models(server).nested.sequence()
    assert chat.infer(INPUT0=[[1]]).OUTPUT0.shape == chat.last().infer(INPUT0=[[2]]).OUTPUT0.shape


def test_docstrings_give_the_shapes(typed):
    assert "batch of up to 8" in typed.BatchingModel.infer.__doc__
    assert "INPUT0: FP32 [-1, -1]" in typed.BatchingModel.infer.__doc__
    assert typed.SoftmaxOutputs.probabilities.__doc__ == "probabilities: FP32 [2]"


def test_an_output_that_is_not_as_declared_is_an_error(typed, server):
    with pytest.raises(tritonbind.NotFoundError, match="no output 'OUTPUT1'"):
        _ = typed.Models(server).optional.infer(INPUT0=[1]).OUTPUT1
    stale = typed.IdentityFp32Model(server.model("identity_int32"))
    with pytest.raises(
        tritonbind.InvalidArgumentError, match="is INT32, and the typed module says"
    ):
        _ = stale.infer(INPUT0=[1]).OUTPUT0


def test_check_says_how_the_models_have_drifted(types, repository, tmp_path, capfd):
    path = tmp_path / "typed.py"
    support.write_model(repository, "changing", fixture_config("FP32", "INT32"))
    try:
        assert types("changing", "pair", "-o", path) == 0
        # A formatter, and a checkout on Windows.
        path.write_text(path.read_text().replace("{'", "{\n'"), "utf-8-sig", newline="\r\n")
        before = path.read_bytes()
        assert types("changing", "pair", "-o", path, "--check") == 0
        inputs = [tensor("INPUT0", "FP16", [3]), tensor("INPUT2", optional=True)]
        policy = {"model_transaction_policy": {"decoupled": True}}
        support.write_model(repository, "changing", fixture_config(input=inputs, **policy))
        capfd.readouterr()
        assert types("changing", "stream", "-o", path, "--check", "--json") == 1
    finally:
        shutil.rmtree(repository / "changing")
    assert json.loads(capfd.readouterr().out)["differences"] == [
        "model 'changing': streams was False, and is True",
        "model 'changing': input 'INPUT0' was FP32 [-1], and is FP16 [3]",
        "model 'changing': input 'INPUT1' is gone",
        "model 'changing': input 'INPUT2' is new: FP32 [-1] optional",
        "model 'changing': output 'OUTPUT1' is gone",
        "model 'pair' is gone",
        "model 'stream' is new",
    ]
    assert path.read_bytes() == before


def test_a_failure_leaves_the_file_as_it_was(types, repository, module_path, tmp_path, capfd):
    mine, ours = tmp_path / "app.py", Path(shutil.copy(module_path, tmp_path))
    mine.write_text("print('mine')")
    support.write_model(repository, "broken", fixture_config(backend="absent"))
    try:
        for arguments, message in [
            (["pair", "-o", mine], "was not written by this command"),
            (["pair", "-o", mine, "--check"], "is not a module as this command writes it"),
            (["pair", "-o", tmp_path / "absent.py", "--check"], "No such file"),
            (["pair", "-o", tmp_path / "absent/typed.py"], "there is no folder"),
            (["pair", "broken", "-o", ours], "model 'broken' did not load"),
        ]:
            assert types(*arguments) == 1
            assert message in capfd.readouterr().err
    finally:
        shutil.rmtree(repository / "broken")
    assert (mine.read_text(), ours.read_bytes()) == ("print('mine')", module_path.read_bytes())
    assert sorted(tmp_path.iterdir()) == [mine, ours]
