"""What a request costs is bounded, and counted until it has really ended."""

import contextlib
import socket
import time
import uuid

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from tests.serve.clients import (
    PATIENCE,
    Stream,
    ask,
    begin,
    connect,
    failure,
    finish,
    infer,
    inputs,
    json_request,
)
from tests.support import wait_for_event, wait_until, write_repository
from tests.support.serving import own_program

INFER = "/v2/models/identity/infer"
RAW = {"Inference-Header-Content-Length": 0}
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
LARGE = bytes(24 << 20)  # More than the kernel's buffers take.


def channel_to(endpoints):
    return grpc.insecure_channel(f"127.0.0.1:{endpoints.grpc_port}")


def test_unread_answers_count_as_bytes_and_as_requests(serving):
    for limit, cause in [({"max_buffer_size": 1 << 20}, "unread"), ({"max_requests": 1}, "flight")]:
        endpoints = serving(**limit)
        unread = begin(endpoints.http_port, INFER, LARGE, RAW)
        assert unread.sock.recv(1, socket.MSG_PEEK)
        refusal = ask(endpoints, INFER, bytes(1 << 16), RAW)
        assert (refusal.status, cause in refusal.error) == (503, True)
        with connect(endpoints, "grpc") as client:
            given = inputs("grpc", np.zeros(1 << 16, np.float32))
            assert failure(client.infer, "identity", given)[0] == "UNAVAILABLE"
        assert infer(endpoints).status == (200 if cause == "unread" else 503)
        assert finish(unread).body.endswith(LARGE)
        wait_until(lambda e=endpoints: ask(e, INFER, bytes(1 << 16), RAW).status == 200)


def test_every_byte_is_given_back(serving, gate):
    endpoints, name = serving(), uuid.uuid4().hex
    buffers, values = endpoints._run.inference.buffers, [0.5] * 40_000
    body = json_request(values, id=name, parameters={"gate": gate.name})
    with contextlib.closing(begin(endpoints.http_port, INFER, body)):
        wait_for_event("started", "identity", name)
        assert buffers.used > 4 * len(values)
    assert infer(endpoints, data=values, headers={"Accept-Encoding": "gzip"}).status == 200
    assert infer(endpoints, "error", data=values).status == 500
    for path in ("identity/generate", "stream/generate_stream"):
        assert ask(endpoints, f"/v2/models/{path}", {"INPUT0": values}).status == 200
    with connect(endpoints, "grpc") as client:
        assert client.infer("identity", inputs("grpc", np.float32(values)))
    with Stream(endpoints) as stream:
        for model in ("identity", "stream", "error"):
            stream.send(model, np.float32(values))
        assert len(stream.take(5)) == 5
    wait_until(lambda: buffers.used == 0)


def test_the_index_takes_no_large_body(endpoints):
    assert ask(endpoints, "/v2/repository/index", b"", {"Content-Length": 1 << 20}).status == 413


def test_an_abandoned_request_counts_until_its_model_lets_go(serving, protocol, gate):
    endpoints, name = serving(max_requests=1), uuid.uuid4().hex
    stubborn = {"gate": gate.name, "ignore_cancel": True}
    if protocol == "http":
        body = json_request(id=name, parameters=stubborn)
        with contextlib.closing(begin(endpoints.http_port, INFER, body)):
            wait_for_event("started", "identity", name)
    else:
        with connect(endpoints, "grpc") as client:
            options = {"request_id": name, "parameters": stubborn}
            call = client.async_infer("identity", inputs("grpc"), lambda **_: None, **options)
            wait_for_event("started", "identity", name)
            call.cancel()
    time.sleep(0.3)  # For the endpoints to notice.
    assert infer(endpoints, "echo").status == 503
    gate.open()
    wait_until(lambda: infer(endpoints, "echo").status == 200)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("ModelInfer", b"\x2a\x00" * (1 << 20)),
        ("ModelInfer", b"\x2a\x80\x80\x80\x01" + b"\x22\x00" * (1 << 20)),
        ("RepositoryModelLoad", b"\x1a\x00" * (1 << 20)),
    ],
    ids=["inputs", "an input's parameters", "a load's parameters"],
)
def test_a_message_of_empty_parts_is_refused_unparsed(endpoints, method, message):
    with channel_to(endpoints) as channel, pytest.raises(grpc.RpcError, match="32768 fields"):
        channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)


def test_ordinary_large_requests(endpoints):
    """A batch of images as binary, and more values than a piece as JSON and typed contents."""
    images = np.ones(128 * 3 * 224 * 224, np.float32)
    with connect(endpoints, "grpc") as client:
        result = client.infer("identity", inputs("grpc", images))
        assert result.as_numpy("OUTPUT0").size == images.size
        pixels = np.arange(150_000, dtype=np.uint8)
        typed = service_pb2.ModelInferRequest(model_name="identity_uint8")
        contents = {"uint_contents": pixels.tolist()}
        typed.inputs.add(name="INPUT0", datatype="UINT8", shape=pixels.shape, contents=contents)
        assert client._client_stub.ModelInfer(typed).raw_output_contents == [pixels.tobytes()]
    rows = pixels.reshape(-1, 3)
    reply = infer(endpoints, "identity_2d", data=rows.tolist(), shape=rows.shape)
    assert reply.json()["outputs"][0]["data"] == pixels.tolist()


def test_a_long_accept_encoding(endpoints):
    reply = infer(endpoints, headers={"Accept-Encoding": f"gzip{' ' * 900_000}x, deflate ; q=0.5"})
    assert reply.headers["content-encoding"] == "deflate"


def test_a_burst_of_grpc_calls_is_answered_or_unavailable(endpoints):
    first = {"name": "INPUT0", "datatype": "FP32", "shape": [0]}
    message = service_pb2.ModelInferRequest(
        model_name="identity", inputs=[first], raw_input_contents=[b""]
    ).SerializeToString()
    with channel_to(endpoints) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE)
        calls = [channel.unary_unary(MODEL_INFER).future(message) for _ in range(3000)]
        codes = {call.code().name for call in calls}
    assert {"OK"} <= codes <= {"OK", "UNAVAILABLE"}


@pytest.mark.parametrize("limit", ["-Sn", "-n"], ids=["soft", "hard"])
def test_probes_pass_when_clients_would_take_every_file(tmp_path, limit):
    launcher = ["bash", "-c", f'ulimit {limit} 256 && exec "$@"', "bash"]
    body = json_request(parameters={"gate": "never opened"})
    with (
        own_program(write_repository(tmp_path, "identity"), launcher=launcher) as program,
        contextlib.ExitStack() as clients,
    ):
        for _ in range(300):
            clients.enter_context(contextlib.closing(begin(program.http_port, INFER, body)))
            assert ask(program, "/v2/health/ready").status == 200
        assert ("open files allows only 144 requests" in program.output) == (limit == "-n")
