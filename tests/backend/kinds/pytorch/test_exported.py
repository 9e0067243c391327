"""Both formats of `model.pt2`, and files that were saved in training mode."""

import concurrent.futures
import dataclasses

import numpy as np
import pytest
import torch

import tritonbind
from tests.backend.kinds.asking import (
    ask,
    batches_of,
    parameters,
    run_example,
    statistics,
    tensors,
    together,
)
from tests.backend.kinds.pytorch.saving import (
    ROWS,
    X_TO_Y,
    Scale,
    exported,
    saved,
    scripted,
    traced,
)
from tests.support import run_script

pytestmark = pytest.mark.integration

AOTI = 'platform: "torch_aoti"\n'
PATHS = "KWARGS[k] ARGS[1][p] ARGS[0]", "RESULT[pair][1] RESULT[sum]"
ORDINALS = "INPUT__2 INPUT__1 INPUT__0", "OUTPUT__2 OUTPUT__0"


class Nested(torch.nn.Module):
    def forward(self, x, options, *, k):
        return {"sum": x + 10 * options["p"] + 100 * k, "pair": (x * 2, -x)}


def nested_program():
    x, p, k = torch.ones(3, 2).unbind()
    return torch.export.export(Nested(), (x.clone(), {"p": p.clone()}), {"k": k.clone()})


def compiled(program, folder):
    path = folder / "model.pt2"
    torch._inductor.aoti_compile_and_package(program, package_path=str(path))
    return {"model.pt2": path.read_bytes()}


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    return {
        "graph": {"model.pt2": saved(torch.export.save, nested_program())},
        "package": compiled(nested_program(), tmp_path_factory.mktemp("package")),
    }


def config_of(inputs, outputs, data_type="FP32"):
    given = tensors("input", data_type, [2], names=inputs)
    return AOTI + given + tensors("output", dims=[2], names=outputs)


@pytest.mark.parametrize("form", ["graph", "package"])
@pytest.mark.parametrize(("inputs", "outputs"), [PATHS, ORDINALS])
def test_tensors_are_named_by_path_or_by_number(
    serve_files, library_server, nested, form, inputs, outputs
):
    model = serve_files(nested[form], config_of(inputs, outputs))
    (library_server[1] / model.name / "1/model.pt2").write_bytes(b"")
    answer = ask(model, **dict(zip(inputs.split(), [[3, 3], [2, 2], [1, 0]], strict=True)))
    assert [answer[name] for name in outputs.split()] == [[-1, 0], [321, 320]]


@pytest.mark.parametrize("form", ["graph", "package"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("INPUT__0 INPUT__1", "OUTPUT__0", "the model needs '.*k.*add that input"),
        (PATHS[0], "RESULT", r"has 'RESULT', but the model has only .*'RESULT\[sum\]'"),
    ],
)
def test_a_config_with_other_tensors_is_refused(
    serve_files, nested, form, inputs, outputs, message
):
    with pytest.raises(tritonbind.TritonError, match=message):
        serve_files(nested[form], config_of(inputs, outputs))


def test_inputs_of_another_type_never_reach_the_code(serve_files, nested):
    config = config_of(*ORDINALS, data_type="INT8")
    with pytest.raises(tritonbind.TritonError, match=r"TYPE_INT8 in the config.*but TYPE_FP32"):
        serve_files(nested["graph"], config)
    with pytest.raises(tritonbind.TritonError):
        ask(serve_files(nested["package"], config), **{f"INPUT__{n}": [1, 2] for n in range(3)})
    with pytest.raises(tritonbind.TritonError, match="list the inputs and outputs"):
        serve_files(nested["package"])


def test_a_graph_needs_no_config(serve_files, nested):
    answer = ask(serve_files(nested["graph"]), x=[1, 0], options_p=[2, 2], k=[3, 3])
    assert answer == {"sum": [321, 320], "OUTPUT__1": [2, 0], "OUTPUT__2": [-1, 0]}


def test_requests_are_merged_only_where_the_config_asks(serve_files):
    files = exported(torch.nn.Softmax(0), torch.ones(2, 1), dynamic_shapes=[ROWS])
    model = serve_files(files)
    for response in model.map({"input": [[1]] * 8} for _ in range(50)):
        assert response.outputs["OUTPUT__0"].as_numpy().sum() == 1
    assert statistics(model)["execution_count"] == 50
    answers = together(serve_files(files, batches_of(2)), *[{"input": [[1]]}] * 2)
    assert answers == [{"OUTPUT__0": [[0.5]]}] * 2


@pytest.mark.parametrize("has_examples", [True, False])
def test_shapes_that_the_graph_rules_out_are_refused_each_time(serve_files, has_examples):
    class Sum(torch.nn.Module):
        def forward(self, a, b):
            return a + b

    rows = {0: torch.export.Dim("rows")}
    examples = torch.ones(3), torch.ones(3)
    program = torch.export.export(Sum(), examples, dynamic_shapes=[rows, rows])
    if not has_examples:  # PyTorch then checks in a hook, and not in the graph.
        program.example_inputs = None
    model = serve_files({"model.pt2": saved(torch.export.save, program)})
    for b in [1, 2], [1, 2], [1], [1], [1, 2]:
        if len(b) == 2:
            assert ask(model, a=[10, 20], b=b) == {"OUTPUT__0": [11, 22]}
        else:
            with pytest.raises(tritonbind.TritonError, match=r"Guard failed|to be equal to 2"):
                ask(model, a=[10, 20], b=b)


def test_scalars_and_constants(serve_files):
    class Mixed(torch.nn.Module):
        def forward(self, x, times, scale, absent=None):
            return None, (x * times * scale).sum()

    model = serve_files(exported(Mixed(), torch.ones(2), 3, torch.tensor(1.0), absent=None))
    assert ask(model, x=[1, 2], scale=[10]) == {"OUTPUT__1": [90]}


def test_graphs_load_side_by_side(library_server):
    server, repository = library_server
    for number in range(4):
        (folder := repository / f"side{number}/1").mkdir(parents=True)
        data = exported(Scale(float(number)), torch.ones(1))["model.pt2"]
        (folder / "model.pt2").write_bytes(data)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        models = list(pool.map(server.load, [f"side{number}" for number in range(4)]))
    assert [ask(each, x=[1])["OUTPUT__0"] for each in models] == [[0], [1], [2], [3]]


def test_an_unregistered_output_class_is_named_with_the_remedy(serve_files, tmp_path):
    run_script(
        """
        import dataclasses, sys, torch

        @dataclasses.dataclass
        class Output:
            logits: torch.Tensor

        class Model(torch.nn.Module):
            def forward(self, x):
                return Output(x + 1)

        torch.export.register_dataclass(Output, serialized_type_name="library.outputs.Output")
        torch.export.save(torch.export.export(Model(), (torch.ones(1),)), sys.argv[1])
        """,
        path := tmp_path / "model.pt2",
    )
    files = {"model.pt2": path.read_bytes()}
    message = r"library.outputs.Output .*not registered.*Import library.outputs .*return_dict=False"
    with pytest.raises(tritonbind.TritonError, match=message):
        serve_files(files)
    output = dataclasses.make_dataclass("Output", ["logits"])
    torch.export.register_dataclass(output, serialized_type_name="library.outputs.Output")
    assert list(ask(serve_files(files), x=[1]).values()) == [[2]]


class Noisy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop = torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.5)
        self.lstm = torch.nn.LSTM(8, 8, num_layers=2, dropout=0.5)
        self.attention = torch.nn.MultiheadAttention(8, 2, dropout=0.5)

    def forward(self, x):
        x = self.lstm(self.drop(self.drop(self.norm(x))))[0]
        return self.attention(x, x, x, need_weights=False)[0]


@pytest.mark.parametrize("save", [lambda module, x: scripted(module), traced, exported])
def test_a_file_saved_in_training_mode_gives_the_answers_of_evaluation(serve_files, logged, save):
    module, x = Noisy(), torch.randn(4, 8)
    files = save(module, x)
    output = "OUTPUT__0"
    config = tensors("input", dims=[4, 8], names="x") + tensors("output", dims=[4, 8], names=output)
    model, expected = serve_files(files, config), module.eval()(x).detach()
    for _ in range(4):
        np.testing.assert_allclose(ask(model, x=x)[output], expected, atol=1e-5)
    warned = any(f"{model.name!r} was saved in training mode" in each for each in logged())
    assert warned == (save in (traced, exported))
    kept = serve_files(files, config + parameters(keep_training_mode="true"))
    assert ask(kept, x=x) != ask(kept, x=x)


def test_only_a_normalisation_with_statistics_of_its_own_is_rewritten(serve_files):
    layers = torch.nn.InstanceNorm1d(2), torch.nn.BatchNorm1d(2), torch.nn.Dropout()
    module, x = torch.nn.Sequential(*layers), torch.randn(3, 2, 4)
    program = torch.export.export(module, (x,)).run_decompositions()
    model = serve_files({"model.pt2": saved(torch.export.save, program)})
    np.testing.assert_allclose(
        ask(model, input=x)["OUTPUT__0"], module.eval()(x).detach(), atol=1e-5
    )


@pytest.mark.parametrize("save", [traced, exported])
def test_training_mode_that_cannot_be_undone_is_refused(serve_files, save):
    class DropPath(torch.nn.Module):
        def forward(self, x):
            return torch.dropout(x, 0.1, self.training) * torch.empty_like(x).bernoulli_(0.9)

    with pytest.raises(tritonbind.TritonError, match=r"training mode.*bernoulli.*call eval\(\)"):
        serve_files(save(DropPath(), torch.ones(2)), X_TO_Y)


def test_a_package_compiled_in_training_mode_is_refused(serve_files, tmp_path):
    files = compiled(torch.export.export(torch.nn.Dropout(), (torch.ones(2),)), tmp_path)
    with pytest.raises(tritonbind.TritonError, match=r"compiled in training mode: call eval\(\)"):
        serve_files(files, config_of("INPUT__0", "OUTPUT__0"))


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("pytorch.md")
    assert capsys.readouterr().out == "(1, 2)\n"
