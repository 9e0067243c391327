import uuid

import numpy as np
import pytest

import tritonbind


@pytest.fixture(scope="package")
def server(model_repository, backend_directory):
    with tritonbind.Server(
        model_repository=model_repository, backend_directory=backend_directory
    ) as server:
        yield server


@pytest.fixture
def round_trip(server):
    def run(model, value, **options):
        response = server.model(model).infer(inputs={"INPUT0": value}, **options).result(10)
        return response.outputs["OUTPUT0"]

    return run


@pytest.fixture
def inputs():
    return {"INPUT0": np.arange(4, dtype=np.float32)}


@pytest.fixture
def request_id():
    return uuid.uuid4().hex
