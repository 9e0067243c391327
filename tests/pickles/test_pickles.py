"""The pickles here were written by the first release, and must load in every later one."""

import pickle
from pathlib import Path

import pytest

import tritonbind
from tests.support import run_script
from tritonbind.backend import pb_utils

FOLDER = Path(__file__).parent


def stored(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_responses():
    response = stored("response")
    assert type(response) is tritonbind.InferenceResponse
    assert type(response.model) is tritonbind.Model
    assert (response.model.name, response.model.version) == ("labels", 1)
    assert (response.request_id, response.final, response.error) == ("first", True, None)
    assert response.outputs["OUTPUT0"].as_numpy().tolist() == [0.25, 0.5, 4]
    [[best, second]] = response.classifications["OUTPUT0"]
    assert (best.label, second) == ("héron", (1, 0.5, "dog"))
    assert type(stored("failed_response").error) is tritonbind.InternalError


def test_tensors():
    numbers = stored("tensor").as_numpy()
    assert (numbers.dtype, numbers.tolist()) == ("int16", [[1, 2], [3, 4]])
    assert stored("text_tensor").to_string_array().tolist() == ["héron", ""]


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("error", tritonbind.NotFoundError, "no such model"),
        ("runtime_error", tritonbind.RuntimeNotFoundError, "no runtime"),
        ("model_exception", pb_utils.TritonModelException, "bad input"),
    ],
)
def test_errors(name, kind, message):
    error = stored(name)
    assert (type(error), str(error)) == (kind, message)


def test_a_models_response():
    response = stored("model_response")
    [tensor] = response.output_tensors()
    assert (tensor.name(), tensor.as_numpy().tolist()) == ("y", [1, 2])
    assert response.error().message() == "late"
    assert response.error().code() == pb_utils.TritonError.UNAVAILABLE
    assert response.parameters() == '{"n": 1}'


@pytest.mark.parametrize("name", ["response", "model_response"])
def test_nothing_has_to_be_imported_first(name):
    program = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    assert run_script(program, FOLDER / f"{name}.pickle").stdout == "InferenceResponse\n"


@pytest.mark.parametrize("module", [tritonbind, pb_utils])
def test_public_classes_report_a_public_module(module):
    classes = [getattr(module, name) for name in module.__all__]
    assert not [each for each in classes if isinstance(each, type) and "._" in each.__module__]
