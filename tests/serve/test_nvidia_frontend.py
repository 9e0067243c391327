"""NVIDIA's `tritonfrontend` package on tritonbind."""

import pytest

from tests.serve.clients import X, ask, begin, connect, finish, infer, inputs, json_request
from tests.support import run_python, write_repository
from tests.support.environments import nvidia_frontend_env
from tests.support.serving import own_program

PROGRAM = """
import socket, types
import tritonbind, tritonbind.compat
from tests import support
from tests.serve.clients import infer

def start():
    models, backends = support.model_repository(), support.backend_directory()
    return tritonbind.compat.Server(model_repository=models, backend_directory=backends).start()

{order}

with socket.create_server(("127.0.0.1", 0)) as probe:
    target = types.SimpleNamespace(http_port=probe.getsockname()[1])
options = tritonfrontend.KServeHttp.Options(address="127.0.0.1", port=target.http_port)
with tritonfrontend.KServeHttp(server, options):
    print(infer(target).json()["outputs"][0]["data"])
server.stop()
"""


@pytest.mark.nvidia_frontend
@pytest.mark.parametrize(
    ("runner", "order"),
    [
        ([], "tritonbind.compat.install(); import tritonfrontend; server = start()"),
        ([], "server = start(); tritonbind.compat.install(); import tritonfrontend"),
        ([], "import tritonfrontend; tritonbind.compat.install(); server = start()"),
        (["-m", "tritonbind", "run"], "import tritonfrontend; server = start()"),
    ],
)
def test_any_order_of_imports(tmp_path, runner, order):
    (tmp_path / "program.py").write_text(PROGRAM.format(order=order))
    result = run_python(*runner, tmp_path / "program.py", env=nvidia_frontend_env())
    assert str(X.tolist()) in result.stdout.splitlines()


@pytest.mark.nvidia_frontend
def test_the_command_serves_with_it(tmp_path):
    write_repository(tmp_path, "add_one", "identity")
    with own_program(tmp_path, "--frontend=nvidia", env=nvidia_frontend_env()) as program:
        assert infer(program, "add_one").json()["outputs"][0]["data"] == (X + 1).tolist()
        with connect(program, "grpc") as client:
            assert client.infer("identity", inputs("grpc")).as_numpy("OUTPUT0").tolist() == list(X)
        assert b"nv_inference_count" in finish(begin(program.metrics_port, "/metrics")).body
        assert "not allowed" in ask(program, "/v2/repository/models/identity/unload", b"").error
        body = json_request(parameters={"delay_ms": 1500})
        slow = begin(program.http_port, "/v2/models/identity/infer", body)
        assert infer(program, "add_one").status == 200
        assert program.terminate() == 0
        assert finish(slow).status == 200


def test_the_command_says_how_to_install_it(tmp_path):
    command = ["-m", "tritonbind", "serve", tmp_path, "--frontend=nvidia", "--http-port=0"]
    command += ["--grpc-port=0", "--metrics-port=0"]
    assert "pip install --no-deps tritonfrontend" in run_python(*command, returncode=1).stderr
