"""Starting, draining and stopping `Endpoints`, and mounting `http_app`."""

import asyncio
import concurrent.futures
import json
import logging
import socket
import uuid

import grpc
import pytest
from fastapi import FastAPI, WebSocketDisconnect
from fastapi.testclient import TestClient

from tests.serve.clients import (
    FREE_PORTS,
    Stream,
    X,
    ask,
    begin,
    connect,
    finish,
    infer,
    inputs,
    is_listening,
    json_request,
)
from tests.support import run_script, wait_for_event, wait_until
from tritonbind import InvalidArgumentError, Server
from tritonbind.serve import Endpoints, http_app

VECTORS = {"inputs": {"INPUT0": "FP32"}, "outputs": {"OUTPUT0": "FP32"}}
ONLY_IDENTITY = {"model_control_mode": "explicit", "startup_models": ["identity"]}


def hold(endpoints, gate):
    """An HTTP request that is inside its model."""
    name = uuid.uuid4().hex
    body = json_request(id=name, parameters={"gate": gate.name})
    connection = begin(endpoints.http_port, "/v2/models/identity/infer", body)
    wait_for_event("started", "identity", name)
    return connection


def grpc_health(endpoints):
    with grpc.insecure_channel(f"127.0.0.1:{endpoints.grpc_port}") as channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check")(b"")


def test_draining_fails_only_readiness(serving, protocol):
    endpoints = serving()
    assert grpc_health(endpoints) == b"\x08\x01"
    endpoints.drain()
    assert grpc_health(endpoints) == b"\x08\x02"
    with connect(endpoints, protocol) as client:
        assert client.is_server_live()
        assert not client.is_server_ready()
        assert not client.is_model_ready("identity")
        assert client.infer("identity", inputs(protocol)).as_numpy("OUTPUT0").size == 3


def test_stop_finishes_what_is_in_flight(serving, gate):
    endpoints, name = serving(), uuid.uuid4().hex
    held = hold(endpoints, gate)
    with Stream(endpoints) as stream, concurrent.futures.ThreadPoolExecutor() as pool:
        stream.send("stream", request_id=name, parameters={"gate": gate.name})
        wait_for_event("started", "stream", name)
        stopping = pool.submit(endpoints.stop)
        wait_until(lambda: not is_listening(endpoints.http_port))
        assert not stopping.done()
        gate.open()
        assert finish(held).status == 200
        *responses, end = stream.take(4)
        assert [each.as_numpy("INDEX").item() for each in responses] == [0, 1, 2]
        assert "stopping" in end.message()
        stopping.result()
    assert not is_listening(endpoints.grpc_port)
    assert endpoints.server.ready()


def test_stop_can_cancel(serving, gate):
    endpoints = serving()
    held = hold(endpoints, gate)
    endpoints.stop(cancel=True)
    reply = finish(held)
    assert (reply.status, reply.error) == (503, "the server is stopping")


def test_stop_waits_no_longer_than_the_exit_timeout(server, gate):
    with Server(server.options, exit_timeout=1, **ONLY_IDENTITY) as brief:
        with Endpoints(brief, **FREE_PORTS) as endpoints:
            held = hold(endpoints, gate)
        assert finish(held).status == 503


@pytest.mark.parametrize("protocol", ["HTTP", "gRPC", "metrics"])
def test_a_busy_port_leaves_none_open(server, protocol):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        spare = probe.getsockname()[1]
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        other = "metrics_port" if protocol == "HTTP" else "http_port"
        ports = FREE_PORTS | {other: spare, f"{protocol.lower()}_port": port}
        with pytest.raises(OSError, match=f"{protocol} on 127.0.0.1:{port}: Address already"):
            Endpoints(server, **ports).start()
    assert not is_listening(spare)


def test_ports_can_be_shared(serving, protocol):
    shared = {"reuse_http_port": True, "reuse_grpc_port": True}
    first = serving(**shared)
    second = serving(http_port=first.http_port, grpc_port=first.grpc_port, **shared)
    first.stop()
    with connect(second, protocol) as client:
        assert client.is_server_ready()


def test_endpoints_can_be_off_and_can_start_again(server):
    endpoints = Endpoints(server, http_port=0, grpc_port=None, metrics_port=None)
    for _ in range(2):
        with endpoints:
            assert infer(endpoints).status == 200
            with pytest.raises(InvalidArgumentError, match="already started"):
                endpoints.start()
    assert (endpoints.grpc_port, endpoints.metrics_port) == (None, None)


def test_the_server_must_run_but_may_stop_and_start_again():
    server = Server()
    with pytest.raises(InvalidArgumentError, match="not running"):
        Endpoints(server, **FREE_PORTS).start()
    with server, Endpoints(server, **FREE_PORTS) as endpoints:
        for factor in (2, 3):
            server.add_model("times", lambda INPUT0, n=factor: n * INPUT0, **VECTORS)
            assert infer(endpoints, "times").json()["outputs"][0]["data"] == list(factor * X)
            server.stop()
            assert ask(endpoints, "/v2/health/ready").status == 400
            server.start()


def test_a_program_may_exit_without_stopping():
    script = """
        import tritonbind
        from tritonbind.serve import Endpoints

        server = tritonbind.Server().start()
        Endpoints(server, http_port=0, grpc_port=0, metrics_port=0).start()
    """
    assert run_script(script).stderr == ""


def test_a_missing_package_names_the_extra():
    script = "import sys; sys.modules['httptools'] = None; import tritonbind.serve"
    assert "pip install 'tritonbind[serve]'" in run_script(script, returncode=1).stderr


def test_the_app_mounts_in_fastapi(server):
    app = FastAPI()
    app.mount("/triton", http_app(server))

    @app.middleware("http")
    async def sign(request, call_next):
        response = await call_next(request)
        response.headers["x-signed"] = "yes"
        return response

    client = TestClient(app)  # Each of its requests has an event loop of its own.
    for model in ("identity", "slow"):
        reply = client.post(f"/triton/v2/models/{model}/infer", json=json_request())
        assert reply.json()["outputs"][0]["data"] == X.tolist()
        assert reply.headers["x-signed"] == "yes"
    events = client.post("/triton/v2/models/stream/generate_stream", json={"INPUT0": 1})
    assert events.text.count("data: ") == 3
    assert client.get("/triton/v2/health/ready").status_code == 200
    assert client.get("/triton/v3").json() == {"error": "Not Found"}


def test_the_app_has_a_lifespan_and_refuses_websockets(server):
    with TestClient(http_app(server)) as client:
        assert client.get("/v2/health/live").json() == {"live": True}
        assert client.get("/v2/health/ready").json() == {"ready": True}
        assert client.get("/v2/models/echo/ready").json() == {"name": "echo", "ready": True}
        assert client.get("/v2/models/absent/ready").json()["ready"] is False
        with pytest.raises(WebSocketDisconnect), client.websocket_connect("/v2"):
            pass


@pytest.mark.parametrize("path", ["identity/generate", "stream/generate_stream", "no/generate"])
@pytest.mark.parametrize("accepted", [0, 1])
def test_nothing_is_sent_once_send_has_raised(server, caplog, path, accepted):
    async def main():
        async def send(message):
            sent.append(message["type"])
            if len(sent) > accepted:
                raise OSError("the client has left")

        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": json.dumps({"INPUT0": 1}).encode()})
        scope = {"type": "http", "method": "POST", "path": f"/v2/models/{path}", "headers": []}
        await http_app(server)(scope, incoming.get, send)

    sent = []
    asyncio.run(main())
    assert sent == ["http.response.start", "http.response.body"][: accepted + 1]
    assert not caplog.text


def test_a_programs_own_uvicorn_is_left_alone(serving, monkeypatch, caplog):
    access = logging.getLogger("uvicorn.access")
    monkeypatch.setattr(access, "handlers", [handler := logging.NullHandler()])
    monkeypatch.setenv("WEB_CONCURRENCY", "")
    with caplog.at_level(logging.INFO, access.name):
        assert infer(serving()).status == 200
    assert (access.handlers, access.propagate, caplog.text) == ([handler], True, "")
