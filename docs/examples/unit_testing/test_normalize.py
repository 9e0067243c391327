"""Tests of a model.py: first as a plain class with no server, then inside a real one."""

import runpy
from pathlib import Path

import numpy
import pytest

import tritonbind.backend
from tritonbind.backend import pb_utils


@pytest.fixture
def model():
    tritonbind.backend.install()
    path = Path(__file__).parent / "models/normalize/1/model.py"
    return runpy.run_path(str(path))["TritonPythonModel"]()


def request_for(*values):
    vector = pb_utils.Tensor("vector", numpy.float32(values))
    return pb_utils.InferenceRequest(
        model_name="normalize", inputs=[vector], requested_output_names=["unit"]
    )


def test_the_result_has_length_one(model):
    (response,) = model.execute([request_for(3, 4)])
    unit = pb_utils.get_output_tensor_by_name(response, "unit").as_numpy()
    assert unit == pytest.approx([0.6, 0.8])


def test_a_zero_vector_fails_alone(model):
    bad, good = model.execute([request_for(0, 0), request_for(1, 0)])
    assert bad.error().message() == "the vector is zero"
    assert not good.has_error()


def test_the_config_fits_the_code(triton_server):
    response = triton_server.load("normalize").infer(inputs={"vector": [0, 2]}).result()
    assert response.outputs["unit"].as_numpy().tolist() == [0, 1]
