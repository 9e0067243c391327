"""NVIDIA's server program and ours get the same questions, and must give the same answers."""

import gzip
import json

import grpc
import ml_dtypes
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tests.models import DATA_TYPES
from tests.serve.clients import (
    FREE_PORTS,
    MODULES,
    Stream,
    X,
    ask,
    connect,
    infer,
    inputs,
    json_request,
)
from tests.support.serving import nvidia_program
from tritonbind.serve import Endpoints

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def endpoints(server):
    options = {"http_header_forward_pattern": "^x-team", "grpc_compression": "gzip"}
    with Endpoints(server, **FREE_PORTS, **options) as endpoints:
        yield endpoints


@pytest.fixture(scope="module")
def both(endpoints, model_repository):
    """Asks both, requires equal answers, and returns that answer."""
    flags = f"--model-repo={model_repository}", "--http-header-forward-pattern=^x-team"
    with nvidia_program(*flags) as nvidia:

        def compare(question):
            assert nvidia.process.poll() is None, "NVIDIA's program has ended in an earlier test"
            theirs = question(nvidia)
            np.testing.assert_equal(question(endpoints), theirs)
            return theirs

        yield compare


@pytest.fixture
def both_clients(both, protocol):
    def compare(question):
        def with_client(target):
            with connect(target, protocol) as client:
                return plain(question(client))

        return both(with_client)

    return compare


def plain(answer):
    """An answer of either client as dicts, without the addresses that `echo` models report."""
    if isinstance(answer, InferenceServerException):
        return "error"
    if hasattr(answer, "get_response"):
        message = plain(answer.get_response())
        message.get("parameters", {}).pop("input_address", None)
        names = [output["name"] for output in message.get("outputs", [])]
        return message, {name: answer.as_numpy(name).tolist() for name in names}
    if hasattr(answer, "DESCRIPTOR"):
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(answer)
    return answer


def extremes(datatype):
    if datatype == "BYTES":
        return np.array([b"", "héron".encode(), b'a"b\\c\n'], object)
    if datatype == "BOOL":
        return np.array([True, False])
    dtype = ml_dtypes.bfloat16 if datatype == "BF16" else triton_to_np_dtype(datatype)
    if "INT" in datatype:
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    limits = ml_dtypes.finfo(dtype)
    return np.array([limits.min, 0.1, limits.tiny, limits.max, np.inf, -np.inf, np.nan], dtype)


@pytest.mark.parametrize(
    "question",
    [
        lambda client: client.is_server_live(),
        lambda client: client.is_server_ready(),
        lambda client: client.is_model_ready("identity"),
        lambda client: client.is_model_ready("identity", "1"),
        lambda client: client.is_model_ready("identity", "2"),
        lambda client: client.is_model_ready("absent"),
        lambda client: client.get_model_metadata("batching"),
        lambda client: client.get_model_metadata("ensemble", "1"),
        lambda client: client.get_model_repository_index(),
        lambda client: client.get_system_shared_memory_status(),
        lambda client: client.get_cuda_shared_memory_status(),
        lambda client: [client.unregister_system_shared_memory()],
        lambda client: [client.unregister_system_shared_memory("absent")],
        lambda client: client.is_model_ready("identity", str(2**63 - 1)),
    ],
)
def test_health_and_metadata(both_clients, question):
    assert both_clients(question) is not None


@pytest.mark.parametrize("model", ["batching", "sequence", "priority", "ensemble", "labels"])
def test_configs_have_all_that_nvidias_have(endpoints, both, protocol, model):
    known = []

    def restricted(value, other):
        if isinstance(value, dict):
            return {key: restricted(value[key], other[key]) for key in other}
        return list(map(restricted, value, other)) if isinstance(value, list) else value

    def config(target):
        # Our core may be newer than the program's, and have more fields.
        with connect(target, protocol) as client:
            known.append(plain(client.get_model_config(model)))
        return restricted(known[-1], known[0])

    assert both(config)


@pytest.mark.parametrize("datatype", DATA_TYPES)
def test_every_type_as_binary(both_clients, protocol, datatype):
    array = extremes(datatype)
    model = f"identity_{datatype.lower()}"
    _, outputs = both_clients(lambda client: client.infer(model, inputs(protocol, array)))
    np.testing.assert_equal(outputs["OUTPUT0"], array.tolist())


@pytest.mark.parametrize("datatype", sorted(set(DATA_TYPES) - {"FP16", "BF16"}))
def test_every_type_as_json_and_as_typed_contents(both, datatype):
    array, model = extremes(datatype), f"identity_{datatype.lower()}"

    def as_json(target):
        outputs = [MODULES["http"].InferRequestedOutput("OUTPUT0", binary_data=False)]
        with connect(target, "http") as client:
            given = inputs("http", array, binary_data=False)
            return plain(client.infer(model, given, outputs=outputs))

    def as_contents(target):
        field = {"UINT8": "uint", "UINT16": "uint", "UINT32": "uint"}.get(datatype, datatype)
        field = "int" if datatype in ("INT8", "INT16", "INT32") else field.lower()
        request = service_pb2.ModelInferRequest(model_name=model)
        contents = {f"{field}_contents": array.tolist()}
        request.inputs.add(name="INPUT0", datatype=datatype, shape=array.shape, contents=contents)
        with connect(target, "grpc") as client:
            return plain(client._client_stub.ModelInfer(request))

    assert len(both(as_json)[1]["OUTPUT0"]) == len(array)
    assert both(as_contents)["rawOutputContents"]


@pytest.mark.parametrize(
    ("model", "arrays", "options"),
    [
        ("identity", [X[:0]], {}),
        ("identity", [X], {"model_version": "1", "request_id": "héron"}),
        ("identity_2d", [np.arange(6, dtype=np.float32).reshape(2, 3)], {}),
        ("ensemble", [X], {}),
        ("optional", [X], {}),
        ("pair", [X, np.arange(5, dtype=np.int32)], {}),
        ("echo", [X], {"parameters": {"a": "b", "n": -3, "on": True, "x": 0.25}}),
        ("echo", [X], {"parameters": {"id": "a"}}),
        ("echo", [X], {"timeout": 5_000_000}),
        ("priority", [X[None]], {"priority": 1}),
        ("priority", [X[None]], {"priority": 9}),
        ("sequence", [X[None]], {"sequence_id": 7, "sequence_start": True, "sequence_end": True}),
        ("sequence", [X[None]], {"sequence_id": "a", "sequence_start": True, "sequence_end": True}),
    ],
)
def test_requests(both_clients, protocol, model, arrays, options):
    given = inputs(protocol, *arrays)
    _, outputs = both_clients(lambda client: client.infer(model, given, **options))
    assert outputs["OUTPUT0"] == arrays[0].tolist()


@pytest.mark.parametrize(
    ("model", "arrays", "name", "count"),
    [
        ("pair", [X, np.arange(2, dtype=np.int32)], "OUTPUT1", 0),
        ("labels", [X], "OUTPUT0", 2),
        ("labels", [np.arange(5, dtype=np.float32)], "OUTPUT0", 9),
        ("batching", [np.stack([X, -X])], "OUTPUT0", 2),
        ("identity_2d", [np.stack([X, -3 * X])], "OUTPUT0", 4),
        ("identity_int64", [np.array([5, 2**62 + 1, -4])], "OUTPUT0", 2),
    ],
)
def test_requested_outputs_and_classes(both_clients, protocol, model, arrays, name, count):
    wanted = [MODULES[protocol].InferRequestedOutput(name, class_count=count)]
    given = inputs(protocol, *arrays)
    _, outputs = both_clients(lambda client: client.infer(model, given, outputs=wanted))
    assert list(outputs) == [name]


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compression(both_clients, protocol, coding):
    array = np.arange(9_000, dtype=np.float32)
    names = {"http": ["request_", "response_"], "grpc": [""]}[protocol]
    options = {f"{name}compression_algorithm": coding for name in names}
    given = inputs(protocol, array)
    _, outputs = both_clients(lambda client: client.infer("identity", given, **options))
    assert outputs["OUTPUT0"] == array.tolist()


@pytest.mark.parametrize(
    ("model", "array", "options"),
    [
        ("absent", X, {}),
        ("identity", X, {"model_version": "2"}),
        ("identity", X, {"model_version": "latest"}),
        ("identity", X.astype(np.int32), {}),
        ("identity", X[None], {}),
        ("pair", X, {}),
        ("error", X, {}),
        ("stream", X, {}),
        ("sequence", X[None], {}),
    ],
)
def test_grpc_statuses(both, model, array, options):
    def status(target):
        with connect(target, "grpc") as client, pytest.raises(InferenceServerException) as caught:
            client.infer(model, inputs("grpc", array), **options)
        return caught.value.status()

    assert both(status).startswith("StatusCode.")


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("identity_2d/infer", json_request([[1, 2, 3], [4, 5, 6]], shape=[2, 3]), {}),
        ("identity_2d/infer", json_request([1, 2, 3, 4, 5, 16777217], shape=[2, 3]), {}),
        ("identity/versions/1/infer", json_request(id="7", unknown=1), {}),
        ("identity/infer", json_request(parameters={"binary_data_output": True}), {}),
        ("identity/infer", X.tobytes(), {"Inference-Header-Content-Length": 0}),
        ("batching/infer", X.tobytes(), {"Inference-Header-Content-Length": 0}),
        ("identity/infer", json_request(), {"Accept-Encoding": "deflate;q=0.5, br, gzip;q=0.9"}),
        pytest.param(
            "identity/infer",
            gzip.compress(json.dumps(json_request()).encode()),
            {"Content-Encoding": "deflate"},
            id="gzip called deflate",
        ),
        ("identity/generate", {"INPUT0": [1, 2.5]}, {}),
        ("identity_bytes/generate", {"INPUT0": "héron", "stream": False}, {}),
        ("pair/generate", {"INPUT0": 1, "parameters": {"INPUT1": [1, 2], "top_p": 0.5}}, {}),
        ("batching/generate", {"INPUT0": [1, 2]}, {}),
        ("stream/generate", {"INPUT0": 4, "responses": 1, "final_with_last": True}, {}),
        ("stream/generate_stream", {"INPUT0": [1, 2]}, {}),
        ("stream/generate_stream", {"INPUT0": 1, "responses": 0}, {}),
        ("stream/generate_stream", {"INPUT0": 1, "error_code": 1, "error_after": 2}, {}),
        ("identity/generate_stream", {"INPUT0": 1}, {}),
    ],
)
def test_plain_http(both, path, body, headers):
    def answer(target):
        reply = ask(target, f"/v2/models/{path}", body, headers)
        kind, coding = reply.headers["content-type"], reply.headers["content-encoding"]
        if kind.startswith("text/event-stream"):
            return reply.status, kind, reply.events()
        data = gzip.decompress(reply.body) if coding else reply.body
        size = int(reply.headers.get("inference-header-content-length", len(data)))
        return reply.status, kind, coding, json.loads(data[:size]), data[size:]

    assert both(answer)[0] == 200


# NVIDIA's r24.10 can abort if one stream goes to a decoupled model and to another kind.
@pytest.mark.parametrize(
    ("requests", "count"),
    [
        ([("stream", {})], 3),
        ([("stream", {"parameters": {"final_with_last": True}})], 3),
        ([("stream", {"parameters": {"error_code": 1, "error_after": 1}})], 2),
        ([("slow", {"request_id": "1"}), ("identity", {"request_id": "2"})], 2),
        ([("slow", {}), ("absent", {}), ("error", {}), ("identity", {})], 4),
    ],
)
def test_streams(both, requests, count):
    def responses(target):
        with Stream(target) as stream:
            for model, options in requests:
                stream.send(model, **options)
            return [plain(each) for each in stream.take(count) + stream.take_rest()]

    assert len(both(responses)) == count


def test_an_error_that_comes_first_is_an_event(both):
    def events(target):
        body = {"INPUT0": 1, "error_code": 3}
        reply = ask(target, "/v2/models/stream/generate_stream", body)
        return reply.status == 200, reply.headers["content-type"], reply.events()

    assert list(both(events)[2][0]) == ["error"]


@pytest.mark.parametrize("path", ["/v2/logging", "/v2/trace/setting"])
def test_an_empty_change_of_settings(both, path):
    assert both(lambda target: ask(target, path, {}).status) == 200


def test_a_forwarded_header_keeps_its_spelling(both):
    def names(target):
        return sorted(infer(target, "echo", {"X-Team-ID": "a"}).json()["parameters"])

    assert "X-Team-ID" in both(names)


def test_a_negative_sequence_id_and_a_client_without_gzip(both):
    def answer(target):
        place = {f"sequence_{end}": {"bool_param": True} for end in ("start", "end")}
        request = service_pb2.ModelInferRequest(
            model_name="sequence",
            parameters={"sequence_id": {"int64_param": -5}, **place},
            inputs=[{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1000]}],
            raw_input_contents=[bytes(4000)],
        )
        only_identity = [("grpc.compression_enabled_algorithms_bitset", 1)]
        with grpc.insecure_channel(f"127.0.0.1:{target.grpc_port}", only_identity) as channel:
            response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
        return response.parameters["correlation_id"].int64_param

    assert both(answer) == -5


def test_statistics(both_clients, protocol):
    def counts(client):
        client.infer("cached", inputs(protocol))
        everything = plain(client.get_inference_statistics())
        one = plain(client.get_inference_statistics("cached", "1"))
        [key] = one
        count = one[key][0].get("inference_count") or one[key][0]["inferenceCount"]
        return sorted(each["name"] for each in everything[key]), int(count) > 0

    assert both_clients(counts)[1]
