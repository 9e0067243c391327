"""Tests of a model.py: first as a plain class with no server, then inside a real one."""

from pathlib import Path

import numpy
import pytest

from tritonbind.backend import load_model, pb_utils


@pytest.fixture
def model():
    return load_model(Path(__file__).parent / "models/normalize")()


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
