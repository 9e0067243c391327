"""Unit tests without a server, the pytest fixture, the stubs and the debugger."""

import numpy as np
import pytest

import tritonbind
from _tritonbind_model.api import tensor as _tensor
from _tritonbind_model.data import Raw
from tests import support
from tests.backend.writing import write_python_model
from tritonbind.backend import pb_utils

STREAMS = """
    def execute(self, requests):
        for request in requests:
            request.get_response_sender().send(out(*given(request) * 2), FINAL)
"""


def test_a_model_is_tested_without_and_with_a_server(tmp_path):
    write_python_model(tmp_path / "models", "double", STREAMS)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntriton_model_repository = models\n")
    (tmp_path / "test_double.py").write_text("""
import importlib.util, runpy
import numpy as np, pytest, tritonbind.backend

def test_without_a_server():
    assert importlib.util.find_spec("triton_python_backend_utils") is None
    tritonbind.backend.install()
    import triton_python_backend_utils as pb_utils

    model = runpy.run_path("models/double/1/model.py")["TritonPythonModel"]()
    inputs = [pb_utils.Tensor("IN", np.array([1, 2], np.float32))]
    request = pb_utils.InferenceRequest(model_name="", inputs=inputs, requested_output_names=[])
    model.execute([request])
    sender = request.get_response_sender()
    assert sender.closed
    assert sender.responses[0].output_tensors()[0].as_numpy().tolist() == [2, 4]
    with pytest.raises(pb_utils.TritonModelException, match="closed"):
        model.execute([request])
    with pytest.raises(pb_utils.TritonModelException, match="a server has loaded"):
        request.exec()

@pytest.mark.parametrize("again", range(2))
def test_with_a_server(triton_server, again):
    assert not triton_server.model("double").ready()
    response = triton_server.load("double").infer(inputs={"IN": [3]}).result()
    assert response.outputs["OUT"].as_numpy().tolist() == [6]
""")
    plugin = "tritonbind.backend.pytest_plugin"
    assert "3 passed" in support.run_python("-m", "pytest", "-p", plugin, cwd=tmp_path).stdout


def test_breakpoint_in_execute(tmp_path):
    body = """
        def execute(self, requests):
            secret = given(requests[0]) * 21
            breakpoint()
            return [out(1)]
    """
    write_python_model(tmp_path, "stops", body)
    finished = support.run_script(
        """
        import io, sys, tritonbind
        from tests.backend.writing import ask

        sys.stdin = io.StringIO("p secret.tolist()\\ncontinue\\n")
        with tritonbind.Server(model_repository=sys.argv[1], python_backend="in_process") as server:
            print("answer", ask(server.model("stops"), 2))
        """,
        tmp_path,
        env={"PYTHONBREAKPOINT": None},
    )
    assert "[42.0]" in finished.stdout and "answer [1.0]" in finished.stdout


def test_as_numpy_refuses_gpu_memory():
    buffer = tritonbind.MemoryBuffer(4096, tritonbind.MemoryType.GPU, 1, 4, None)
    tensor = _tensor.named("x", Raw(11, (1,), tritonbind.Tensor("FP32", [1], buffer), True))
    assert (tensor.is_cpu(), tensor.__dlpack_device__()) == (False, (2, 1))
    with pytest.raises(pb_utils.TritonModelException, match="GPU memory"):
        tensor.as_numpy()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(3, dtype=">i4"),
        np.broadcast_to(np.float16(1), (2, 2)),
        np.array(5, np.uint8),
    ],
)
def test_any_layout_gives_the_same_values(array):
    tensor = pb_utils.Tensor("x", array)
    assert tensor.shape() == list(array.shape)
    assert tensor.as_numpy().tolist() == np.from_dlpack(tensor).tolist() == array.tolist()


def test_metrics_refuse_what_their_kind_cannot_do():
    family = pb_utils.MetricFamily
    counters = family(name="refusing_count", description="d", kind=family.COUNTER)
    histograms = family(name="refusing_size", description="d", kind=family.HISTOGRAM)
    counter, histogram = counters.Metric(), histograms.Metric(buckets=[])
    for attempt in [
        lambda: counter.increment(-1),
        lambda: counter.set(1),
        lambda: counter.observe(1),
        histogram.value,
        histograms.Metric,
        lambda: histograms.Metric(buckets=[2, 1]),
        lambda: family(name="refusing_count", description="d", kind=family.GAUGE),
    ]:
        with pytest.raises(pb_utils.TritonModelException):
            attempt()
