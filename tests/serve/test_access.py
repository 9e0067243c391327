"""Who may do what: loading models, secret headers and TLS."""

import json
import ssl
import urllib.request
from pathlib import Path

import pytest
import trustme
from tritonclient.utils import InferenceServerException

from tests.models import fixture_config
from tests.serve.clients import (
    FREE_PORTS,
    Stream,
    ask,
    begin,
    connect,
    failure,
    finish,
    infer,
    inputs,
)
from tests.support import write_model, write_repository
from tritonbind import Server
from tritonbind.serve import Endpoints

CONFIG = json.dumps(fixture_config("INT8"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend_directory):
    outside = write_repository(tmp_path_factory.mktemp("outside"), "slow")
    with Server(
        model_repository=write_repository(outside / "models", "identity", "echo"),
        backend_directory=backend_directory,
        model_control_mode="explicit",
        startup_models=["echo"],
    ) as server:
        yield server


def test_only_loopback_is_bound_by_default(endpoints):
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = [
        line.split() for each in tables if each.exists() for line in each.read_text().splitlines()
    ]
    for port in (endpoints.http_port, endpoints.grpc_port, endpoints.metrics_port):
        [address] = [row[1] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
        assert address.endswith(f"0100007F:{port:04X}")


def test_load_and_unload(client, protocol):
    client.load_model("identity")
    assert client.infer("identity", inputs(protocol)).as_numpy("OUTPUT0").size == 3
    client.unload_model("identity", unload_dependents=True)
    assert not client.is_model_ready("identity")
    assert "identity" in failure(client.infer, "identity", inputs(protocol))[1]
    assert "absent" in failure(client.load_model, "absent")[1]


def test_clients_change_no_models_unless_the_mode_is_explicit(serving, protocol, tmp_path):
    with Server(model_repository=tmp_path) as fixed:
        fixed.add_model("double", lambda x: 2 * x, inputs={"x": "FP32"}, outputs={"y": "FP32"})
        with Endpoints(fixed, **FREE_PORTS) as endpoints, connect(endpoints, protocol) as client:
            assert "explicit" in failure(client.unload_model, "double")[1]
            assert client.is_model_ready("double")
    with connect(serving(model_control=False), protocol) as client:
        assert "explicit" in failure(client.load_model, "identity")[1]


def test_a_config_or_files_need_a_flag(serving, client, protocol):
    overrides = {"config": CONFIG, "files": {"file:1/weights": b"\xff"}}
    for given in ({"config": CONFIG}, overrides):
        status, message = failure(client.load_model, "sent", **given)
        assert status in ("403", "PERMISSION_DENIED")
        assert "--allow-load-overrides" in message
    with connect(serving(allow_load_overrides=True), protocol) as trusted:
        trusted.load_model("sent", **overrides)
        assert "INT8" in str(trusted.get_model_metadata("sent"))
        trusted.unload_model("sent")


def test_names_never_leave_the_repository(server, serving, tmp_path):
    endpoints = serving(allow_load_overrides=True)
    outside = server.options.model_repository.parent / "slow"
    with connect(endpoints, "grpc") as client:
        dots = ("", ".", "..", "...")
        for name in ("../slow", str(outside), *dots, "echo/../../slow", "a\0", "a" * 300):
            assert failure(client.load_model, name)[0] == "INVALID_ARGUMENT"
        for path in (f"file:../..{tmp_path}/written", f"file:{tmp_path}/written"):
            files = {path: b"x"}
            assert failure(client.load_model, "sent", config=CONFIG, files=files)[0] != "OK"
    assert not list(tmp_path.iterdir())
    for name in ("..%2Fslow", "%2E%2E"):
        assert ask(endpoints, f"/v2/repository/models/{name}/load", b"").status in (400, 404)
    assert not any("slow" in model.name for model in server.models().values())


@pytest.mark.parametrize("origin", ["http://localhost", "null"])
def test_a_web_page_changes_no_models(server, endpoints, origin):
    for path in ("echo/unload", "identity/load"):
        reply = ask(endpoints, f"/v2/repository/models/{path}", b"", {"Origin": origin})
        assert (reply.status, "web page" in reply.error) == (403, True)
    # An image or a link needs no origin, but can only GET.
    assert ask(endpoints, "/v2/repository/models/echo/unload").status == 405
    assert server.model("echo").ready()


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "rebound.example:8000", 403),
        ("Host", "localhost.example", 403),
        ("Origin", "https://page.example", 403),
        ("Origin", "http://192.0.2.1", 403),
        ("Origin", "null", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Host", "LOCALHOST.:1", 200),
        ("Host", "[::1]:8000", 200),
        ("Host", "models.localhost", 200),
    ],
)
def test_a_web_page_gets_nothing_from_loopback(endpoints, header, value, status):
    assert infer(endpoints, "echo", {header: value}).status == status
    assert finish(begin(endpoints.metrics_port, "/metrics", None, {header: value})).status == status


def test_a_proxys_name_can_be_allowed(serving):
    for allowed, status in [("Proxy.example", 200), ("*", 200), ("other.example", 403)]:
        endpoints = serving(allowed_hosts=[allowed], grpc_port=None)
        assert infer(endpoints, "echo", {"Host": "proxy.example"}).status == status


def test_clients_learn_nothing_of_the_servers_files(server, client, protocol):
    folder, python = server.options.model_repository, fixture_config(backend="python")
    names = [f"{kind}_{protocol}" for kind in ("syntax", "opens", "empty", "config")]
    write_model(folder, names[0], python, {"1/model.py": "secret = ("})
    write_model(folder, names[1], python, {"1/model.py": "open(__file__ + '.absent')"})
    write_model(folder, names[2], python)
    write_model(folder, names[3], "input {")
    told = [failure(client.load_model, name)[1] for name in names]
    assert "SyntaxError" in told[0]
    told.append(str(client.get_model_repository_index()))
    for hidden in (folder.parent.name, "secret", "Traceback", "site-packages"):
        assert hidden not in str(told)


def test_restricted_apis_need_their_secret(serving, protocol):
    restricted = dict.fromkeys(["inference", "model-repository"], ("Key", "s3cret"))
    options = {f"{protocol}_restricted": restricted, f"{protocol}_header_forward_pattern": "key"}
    header = "key" if protocol == "http" else "triton-grpc-protocol-key"
    with connect(serving(**options), protocol) as client:
        assert client.is_server_live()
        for headers in (None, {header: "s3cre"}):
            status, message = failure(client.infer, "echo", inputs(protocol), headers=headers)
            assert status in ("403", "UNAVAILABLE")
            assert header in message
            assert "restricted" in failure(client.unload_model, "echo", headers=headers)[1]
        result = client.infer("echo", inputs(protocol), headers={header: "s3cret"})
        assert "s3cret" not in str(result.get_response())


def test_streams_are_restricted_too(serving):
    secret = {"inference": ("key", "s3cret")}
    endpoints = serving(http_restricted=secret, grpc_restricted=secret)
    assert infer(endpoints, "echo").status == 403
    assert ask(endpoints, "/v2/models/echo/generate_stream", {"INPUT0": 1}).status == 403
    with Stream(endpoints) as stream:
        assert "restricted" in stream.take().message()


def test_an_unknown_group_of_apis(server):
    with pytest.raises(ValueError, match=r"'infer'.*inference"):
        Endpoints(server, http_restricted={"infer": ("key", "s3cret")})


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Files of an authority, and of a certificate that serves both ends."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    blobs = issued.cert_chain_pems[0], issued.private_key_pem, authority.cert_pem
    paths = [folder / name for name in ("certificate", "key", "authority")]
    for blob, path in zip(blobs, paths, strict=True):
        blob.write_to_path(path)
    return paths


def is_served(endpoints, protocol, pem, *, identifies):
    certificate, key, authority = map(str, pem)
    if protocol == "grpc":
        identity = {"private_key": key, "certificate_chain": certificate} if identifies else {}
        with connect(
            endpoints, "grpc", ssl=True, root_certificates=authority, **identity
        ) as client:
            return client.is_server_live()
    context = ssl.create_default_context(cafile=authority)
    if identifies:
        context.load_cert_chain(certificate, key)
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    address = f"https://127.0.0.1:{endpoints.http_port}/v2"
    with urllib.request.build_opener(*handlers).open(address) as reply:
        return "extensions" in json.load(reply)


def test_tls(serving, protocol, pem):
    assert is_served(serving(**{f"{protocol}_tls": pem[:2]}), protocol, pem, identifies=False)
    mutual = serving(**{f"{protocol}_tls": pem})
    assert is_served(mutual, protocol, pem, identifies=True)
    with pytest.raises((OSError, InferenceServerException)):
        is_served(mutual, protocol, pem, identifies=False)


def test_tls_files_that_do_not_fit(serving, protocol, pem):
    with pytest.raises(OSError, match=r"cannot use .*authority.* for TLS"):
        serving(**{f"{protocol}_tls": (pem[2], pem[1])})
