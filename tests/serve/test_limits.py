import contextlib
import gzip
import json
import socket
import time
import uuid

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from tests.serve.clients import (
    PATIENCE,
    ask,
    begin,
    connect,
    failure,
    finish,
    infer,
    inputs,
    json_request,
)
from tests.support import wait_for_event, wait_until
from tritonbind.serve import Endpoints, http_app

INFER = "/v2/models/identity/infer"
HEAD = f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\n".encode()


def raw(endpoints, data):
    connection = socket.create_connection(("127.0.0.1", endpoints.http_port), PATIENCE)
    connection.sendall(data)
    return connection


def until_closed(connection):
    with connection, contextlib.suppress(ConnectionResetError):
        return connection.makefile("rb").read()
    return b""


def test_a_body_of_over_256_mib_is_refused_before_it_is_sent(endpoints):
    reply = ask(endpoints, INFER, b"", {"Content-Length": (256 << 20) + 1})
    assert (reply.status, "268435456 bytes" in reply.error) == (413, True)


def test_a_body_at_the_limit_and_past_it(serving):
    endpoints = serving(max_body_size=1000)
    body = json.dumps(json_request()).encode().ljust(1000)
    zipped = {"Content-Encoding": "gzip"}
    assert ask(endpoints, INFER, body).status == 200
    assert ask(endpoints, INFER, body + b" ").status == 413
    assert ask(endpoints, INFER, gzip.compress(body), zipped).status == 200
    assert ask(endpoints, INFER, gzip.compress(body + b" "), zipped).status == 413
    endless = HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + b"258\r\n%600b\r\n" % b"" * 2
    with raw(endpoints, endless) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_grpc_message_past_the_limit(serving, compression):
    with connect(serving(max_body_size=1000), "grpc") as client:
        large = inputs("grpc", np.zeros(300, np.float32))
        status, _ = failure(client.infer, "identity", large, compression_algorithm=compression)
        assert status == "RESOURCE_EXHAUSTED"
        assert client.infer("identity", inputs("grpc"), compression_algorithm=compression)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"[" * 40 + b"]" * 40, "nested more than 32"),
        (b"[" * 100_000 + b"]" * 100_000, "nested too deeply"),
        (b"[NaN," + b"[" * 100_000 + b"]" * 100_001, "nested too deeply"),
        (b"[" + b"[]," * (1 << 21) + b"[]]", "more than 4194304 values"),
        (b"[" + b"9" * 100_000 + b"]", "not valid"),
    ],
    ids=["deep", "deeper", "deeper with NaN", "wide", "long number"],
)
def test_json_that_is_costly_to_parse(serving, data, cause):
    endpoints = serving(max_body_size=8 << 20)
    body = json.dumps(json_request("DATA", shape=[1])).encode().replace(b'"DATA"', data)
    assert cause in ask(endpoints, INFER, body).error


def test_too_many_names_or_typed_values(serving):
    endpoints = serving(max_body_size=8 << 20)
    names = [str(number) for number in range(4097)]
    assert infer(endpoints, outputs=[{"name": name} for name in names]).status == 413
    typed = service_pb2.ModelInferRequest(model_name="identity_bool")
    packed = b"\x0a\x81\x80\x80\x02" + bytes((1 << 22) + 1)
    typed.inputs.add(name="INPUT0", datatype="BOOL").contents.MergeFromString(packed)
    with connect(endpoints, "grpc") as client:
        many = dict.fromkeys(names, 1)
        assert "4096" in failure(client.infer, "echo", inputs("grpc"), parameters=many)[1]
        with pytest.raises(grpc.RpcError, match="more than 4194304 values"):
            client._client_stub.ModelInfer(typed)


def test_headers_without_end(endpoints):
    with raw(endpoints, HEAD + b"X-Long: ") as connection, pytest.raises(ConnectionError):
        for _ in range(64):
            connection.sendall(b"a" * (1 << 20))
    assert infer(endpoints).status == 200


def test_pipelined_requests_are_answered_in_order(endpoints):
    get = b"GET /v2/models/%b HTTP/1.1\r\nHost: localhost\r\n%b\r\n"
    requests = get % (b"echo", b"") + get % (b"no", b"") + get % (b"pair", b"Connection: close\r\n")
    _, *answers = until_closed(raw(endpoints, requests)).split(b"HTTP/1.1 ")
    assert [each[:3] for each in answers] == [b"200", b"404", b"200"]
    assert b'"pair"' in answers[2]


def test_pipelined_requests_wait_unread(endpoints, gate):
    """Each answer would let more in, though the gate keeps what is queued from being served."""
    quick = b"GET /v2/health/live HTTP/1.1\r\n\r\n"
    body = json.dumps(json_request(parameters={"gate": gate.name})).encode()
    held = HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    padded = b"GET /v2 HTTP/1.1\r\nX-Padding: %b\r\n\r\n" % (b"a" * 8000)
    with raw(endpoints, b"") as connection, pytest.raises(TimeoutError):
        connection.settimeout(1)
        connection.sendall(quick * 1000 + held + padded * 4000)


def test_a_client_that_leaves_cancels_the_first_of_its_pipelined_requests(endpoints, gate):
    name = uuid.uuid4().hex
    body = json.dumps(json_request(id=name, parameters={"gate": gate.name})).encode()
    with raw(endpoints, (HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)) * 2):
        wait_for_event("started", "identity", name)
    wait_for_event("cancelled", "identity", name)


@pytest.mark.parametrize("step", [1, 2, 3, 1000])
def test_chunked_requests_share_a_connection_however_they_arrive(endpoints, step):
    body = b"\r\n\r\nUpgrade: x\r\n\r\n"
    head = (
        b"POST /v2/models/identity_uint8/infer HTTP/1.1\r\nInference-Header-Content-Length: 0\r\n"
    )
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    sized = head + b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    requests, connection = chunked * 2 + b"\r\n" + sized, raw(endpoints, b"")
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(requests), step):
        connection.sendall(requests[start : start + step])
        time.sleep(0.0002)
    assert until_closed(connection).count(body) == 3


def test_a_connection_goes_on_after_a_body_that_was_not_read(endpoints):
    refused = b"POST /v3 HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + bytes(1_000_000)
    answers = until_closed(raw(endpoints, refused + b"GET /v2 HTTP/1.0\r\n\r\n"))
    assert [each[:3] for each in answers.split(b"HTTP/1.1 ")[1:]] == [b"404", b"200"]


def test_an_offer_to_upgrade_is_passed_over(endpoints, caplog):
    body = json.dumps(json_request()).encode()
    offer = HEAD + b"Upgrade: h2c\r\nContent-Length: %d\r\nConnection: Upgrade" % len(body)
    requests = offer + b"\r\n\r\n" + body + offer + b"\r\nConnection: close\r\n\r\n" + body
    assert until_closed(raw(endpoints, requests)).count(infer(endpoints).body) == 2
    assert not caplog.text


@pytest.mark.parametrize("start", [b"CONNECT /v2 HTTP/1.1", b"GET /\xff HTTP/1.1", b"hello"])
def test_what_is_no_request_ends_the_connection(endpoints, start):
    assert until_closed(raw(endpoints, start + b"\r\n\r\n")).startswith(b"HTTP/1.1 400")


def test_idle_grpc_connections_are_closed(serving):
    port = serving(idle_timeout=0.3).grpc_port
    silent, idle = (socket.create_connection(("127.0.0.1", port), PATIENCE) for _ in range(2))
    # HTTP/2's preface, empty settings, and the acknowledgement of the server's.
    settings = b"\0\0\0\4%c\0\0\0\0"
    idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings % 0 + settings % 1)
    assert all([until_closed(silent), until_closed(idle)])


def test_idle_connections_are_closed_but_not_those_that_wait_for_us(serving, gate):
    endpoints = serving(idle_timeout=0.3)
    waiting = begin(endpoints.http_port, INFER, json_request(parameters={"gate": gate.name}))
    stalled = [
        raw(endpoints, b""),
        raw(endpoints, HEAD),
        raw(endpoints, HEAD + b"Content-Length: 9\r\n\r\n{"),
        raw(endpoints, b"GET /v2/health/live HTTP/1.1\r\n\r\n"),
    ]
    assert [until_closed(each)[:12] for each in stalled] == [b"", b"", b"", b"HTTP/1.1 200"]
    gate.open()
    assert finish(waiting).status == 200


def test_requests_past_the_limit_are_refused_while_probes_pass(serving, gate):
    endpoints, name = serving(max_requests=1), uuid.uuid4().hex
    body = json_request(id=name, parameters={"gate": gate.name})
    held = begin(endpoints.http_port, INFER, body)
    wait_for_event("started", "identity", name)
    for protocol, status in [("http", "503"), ("grpc", "UNAVAILABLE")]:
        with connect(endpoints, protocol) as client:
            refusal = failure(client.infer, "echo", inputs(protocol))
            assert refusal == (status, "the limit of 1 requests in flight is reached")
            assert client.is_server_ready()
    held.close()
    wait_until(lambda: infer(endpoints).status == 200)


@pytest.mark.parametrize("make", [Endpoints, http_app])
@pytest.mark.parametrize("limit", ["max_body_size", "max_requests", "max_buffer_size"])
def test_a_limit_must_be_positive(server, make, limit):
    with pytest.raises(ValueError, match=limit):
        make(server, **{limit: 0})
