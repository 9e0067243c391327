"""What an operator sees and sets: request ids, the access log, metrics and CORS."""

import re
import socket

import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.clients import ask, begin, connect, failure, finish, inputs
from tests.support import wait_until
from tritonbind.serve import Endpoints

BODY = {"INPUT0": [1]}
PAGE = "https://app.example.com"


def samples(endpoints):
    text = finish(begin(endpoints.metrics_port, "/metrics")).body.decode()
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_a_request_id_is_echoed_and_is_in_the_log_of_a_failure(endpoints, caplog):
    own = {"X-Request-Id": "mine-1"}
    for path in "/api/identity", "/api/stream", "/nowhere", "/api/error":
        assert ask(endpoints, path, BODY, own).headers["x-request-id"] == "mine-1"
    made = ask(endpoints, "/api/error", BODY, {"X-Request-Id": "x" * 999}).headers["x-request-id"]
    with connect(endpoints, "grpc") as client:
        failure(client.infer, "error", inputs("grpc"), headers={"x-request-id": "mine-2"})
    logged = [message.partition(" failed")[0] for message in caplog.messages]
    assert logged == ["request 'mine-1'", f"request '{made}'", "request 'mine-2'"]
    assert len(made) == 32


def test_the_access_log_has_one_line_for_each_request(serving):
    lines = []
    endpoints = serving(access_log=lines.append)
    made = ask(endpoints, "/api/identity", BODY).headers["x-request-id"]
    ask(endpoints, "/a%0Ab%22", headers={"X-Request-Id": 'q"'})
    with connect(endpoints, "grpc") as client:
        client.infer("identity", inputs("grpc"), headers={"x-request-id": "g"})
    endpoints.stop()
    found = [re.fullmatch(r"\d{4}-\S+ \S*127.0.0.1\S* (.*) [\d.]+ms (.*)", each) for each in lines]
    assert [each.groups() for each in found] == [
        ('"POST /api/identity" 200', f'"{made}"'),
        (r'"GET /a\nb\"" 404', r'"q\""'),
        ('"ModelInfer" OK', '"g"'),
    ]


def test_metrics_count_requests_refusals_and_the_programs_own(server, serving, gate):
    endpoints = serving(max_requests=1, http_restricted={"statistics": ("key", "secret")})
    before = samples(endpoints)
    waiting = begin(endpoints.http_port, "/v2/models/identity/generate", BODY | {"gate": gate.name})
    wait_until(lambda: samples(endpoints)["tritonbind_requests_in_flight",] == 1)
    ask(endpoints, "/api/identity", BODY)
    gate.open()
    finish(waiting)
    for path, body in [
        ("/api/identity", BODY),
        ("/api/identity", {}),
        ("/api/absent", {}),
        ("/v2/models/identity/versions/1/stats", None),
        ("/v2/systemsharedmemory/region/any/status", None),
        ("/anything", None),
    ]:
        ask(endpoints, path, body)
    with socket.create_connection(("127.0.0.1", endpoints.http_port), 30) as connection:
        connection.sendall(b"nonsense\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    own = prometheus_client.Counter("test_own", "")
    try:
        own.inc(3)
        after = samples(endpoints)
    finally:
        prometheus_client.REGISTRY.unregister(own)
    grown = {key: value - before.get(key, 0) for key, value in after.items()}
    assert {k[1:]: v for k, v in grown.items() if v and k[0] == "tritonbind_requests_total"} == {
        ("/v2/models/identity/generate", "200"): 1,
        ("/api/identity", "503"): 1,
        ("/api/identity", "200"): 1,
        ("/api/identity", "400"): 1,
        ("/api/{model}", "404"): 1,
        ("/v2/models/identity/stats", "403"): 1,
        ("/v2/sharedmemory/status", "404"): 1,
        ("other", "404"): 1,
        ("other", "400"): 1,
    }
    assert grown["tritonbind_request_duration_seconds_bucket", "+Inf", "/api/identity"] == 3
    assert (after["tritonbind_requests_in_flight",], after["test_own_total",]) == (0, 3)
    assert ("nv_inference_count_total", "identity", "1") in after


def test_cors_is_off_unless_origins_are_listed(server, endpoints, serving):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "key"}

    def preflight(target, origin):
        return ask(target, "/api/identity", None, asks | {"Origin": origin}, "OPTIONS")

    listed = serving(cors_origins=[PAGE + "/"], http_restricted={"inference": ("key", "secret")})
    for reply in preflight(endpoints, "http://localhost"), preflight(listed, PAGE + ".org"):
        assert reply.status in (403, 405)
        assert "access-control-allow-origin" not in reply.headers
    reply = preflight(listed, PAGE)
    assert (reply.status, reply.headers["access-control-allow-headers"]) == (200, "key")
    for key, status in ("secret", 200), ("wrong", 403):
        reply = ask(listed, "/api/identity", BODY, {"Origin": PAGE, "key": key})
        assert (reply.status, reply.headers["access-control-allow-origin"]) == (status, PAGE)
    assert ask(listed, "/v2/repository/models/identity/unload", {}, {"Origin": PAGE}).status == 403
    with pytest.raises(ValueError, match="is no origin"):
        Endpoints(server, cors_origins=["example.com"])
