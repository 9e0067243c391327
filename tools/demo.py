"""Starts Triton in this process, and asks a model of tools/demo_models for one answer."""

from pathlib import Path

import numpy

import tritonbind

with tritonbind.Server(model_repository=Path(__file__).with_name("demo_models")) as server:
    print(f"Triton {server.metadata()['version']} is ready")
    response = server.model("softmax").infer(inputs={"logits": numpy.log([1, 2, 5]).tolist()})
    probabilities = numpy.asarray(response.result().outputs["probabilities"])

print(f"softmax(log([1, 2, 5])) = {probabilities}")
numpy.testing.assert_allclose(probabilities, [1 / 8, 2 / 8, 5 / 8], rtol=1e-5)
