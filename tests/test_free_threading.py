"""What is particular to free-threaded CPython. Its races are in safety/test_sharing.py."""

import concurrent.futures
import json
import urllib.request

import pytest

import tritonbind
from tests.models import fixture_config
from tests.support import run_python, run_script, write_model
from tritonbind.serve import Endpoints

pytestmark = pytest.mark.free_threaded

SPECS = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}


def test_no_import_of_ours_turns_the_gil_on():
    run_script("""
        import sys
        import tritonbind, tritonbind.backend.pb_utils, tritonbind.serve
        import tritonbind.backend._kinds.onnx.model

        specs = {"inputs": {"x": "BF16"}, "outputs": {"y": "BF16"}}
        with tritonbind.Server() as server:
            model = server.add_model("same", lambda x: x, **specs)
            model.infer(inputs={"x": [1]}).result(20)
            model.config()
        assert not sys._is_gil_enabled()
    """)


def test_http_is_served_without_grpc():
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}
    with tritonbind.Server() as server:
        server.add_model("double", lambda x: x * 2, **SPECS)
        with Endpoints(server, http_port=0, grpc_port=None, metrics_port=None) as endpoints:
            url = f"http://127.0.0.1:{endpoints.http_port}/v2/models/double/infer"
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, json.dumps(body).encode(), timeout=20) as reply:
                assert json.load(reply)["outputs"][0]["data"] == [2, 4]


def test_grpc_says_why_it_is_missing_and_how_to_do_without(tmp_path):
    ports = [f"--{name}-port=0" for name in ("http", "grpc", "metrics")]
    message = run_python("-m", "tritonbind", "serve", tmp_path, *ports, returncode=1).stderr
    assert "grpcio has no wheel for free-threaded Python" in message
    assert "--allow-grpc=false" in message and "Traceback" not in message


def test_ray_says_why_it_is_missing():
    message = run_script("import tritonbind.ray", returncode=1).stderr
    assert "Ray has no wheel for free-threaded Python" in message


ASKS_A_SHARED_POOL = """
import numpy, triton_python_backend_utils as pb_utils
from tests.test_free_threading import POOL

class TritonPythonModel:
    def execute(self, requests):
        folder = POOL.submit(lambda: pb_utils.get_model_dir()).result()
        tensor = pb_utils.Tensor("OUTPUT0", numpy.array([folder], object))
        return [pb_utils.InferenceResponse([tensor])]
"""
POOL = concurrent.futures.ThreadPoolExecutor(1)


def test_a_thread_that_one_model_started_does_not_make_another_that_model(tmp_path):
    """Here a new thread inherits the context variables of the one that starts it."""
    config = fixture_config("STRING") | {"backend": "python"}
    for name in ("first", "second"):
        write_model(tmp_path, name, config, files={"1/model.py": ASKS_A_SHARED_POOL})
    with tritonbind.Server(model_repository=tmp_path, python_backend="in_process") as server:
        for name in ("first", "second"):
            response = server.model(name).infer(inputs={"INPUT0": ["?"]}).result(20)
            assert response.outputs["OUTPUT0"].to_string_array()[0].startswith(f"{tmp_path / name}")
