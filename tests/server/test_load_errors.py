"""Triton's log is shared by every server, but an error gives only its own cause."""

import pytest

import tritonbind
from tests.backend.writing import write_python_model
from tests.safety.common import repeat_in_threads, start
from tests.support import write_model
from tests.support.isolation import isolated


@isolated
@pytest.mark.parametrize("fault", ["initialize", "config"])
def test_two_servers_fail_to_load_one_name_at_once(tmp_path, fault):
    def fail_repeatedly(number):
        for _ in range(25):
            with pytest.raises(tritonbind.TritonError) as caught:
                servers[number].load("m")
            assert causes[number] in str(caught.value)
            assert causes[1 - number] not in str(caught.value)

    causes = ["first_cause", "second_cause"]
    for number, cause in enumerate(causes):
        if fault == "config":
            write_model(tmp_path / str(number), "m", f"{cause}: 1")
        else:
            body = f"def initialize(self, args): time.sleep(0.002); raise KeyError({cause!r})"
            write_python_model(tmp_path / str(number), "m", body)
    servers = [start(repository=tmp_path / str(number)) for number in range(2)]
    repeat_in_threads(fail_repeatedly, 2, 2)


@pytest.mark.parametrize(
    "backend, config, file",
    [
        ("tensorrt", 'platform: "tensorrt_plan"', "model.plan"),
        ("openvino", 'backend: "openvino" runtime: "libtriton_openvino.so"', "model.xml"),
        ("tensorrt", "", "model.plan"),
    ],
)
def test_a_backend_that_the_runtime_lacks_is_named_with_the_remedy(
    make_server, tmp_path, backend, config, file
):
    write_model(tmp_path, "needy", config, {f"1/{file}": ""})
    advice = f"has no '{backend}' backend. Export the model to ONNX"
    with pytest.raises(tritonbind.TritonError, match=advice):
        make_server("needy", model_repository=tmp_path).start()
    with (
        make_server(model_repository=tmp_path) as server,
        pytest.raises(tritonbind.TritonError, match=advice),
    ):
        server.load("needy")
