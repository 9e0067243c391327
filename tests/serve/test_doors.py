"""Every door gives the same result for the same input."""

import asyncio
import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.grpc import service_pb2
from tritonclient.utils import deserialize_bytes_tensor

from tests.models import DATA_TYPES, fixture_config
from tests.serve.clients import ask, connect, json_request
from tests.support import write_model
from tritonbind import Server, Tensor, _cli, to_numpy_dtype
from tritonbind._cli import _embedded

CALLER = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.callee = args["model_name"].removeprefix("calls_")

    def execute(self, requests):
        calls = [
            pb_utils.InferenceRequest(
                model_name=self.callee, inputs=each.inputs(), requested_output_names=["OUTPUT0"]
            )
            for each in requests
        ]
        return [pb_utils.InferenceResponse(each.exec().output_tensors()) for each in calls]
"""
SIZE = "Inference-Header-Content-Length"
CONTENTS = {"UINT8": "uint", "UINT16": "uint", "UINT32": "uint", "INT8": "int", "INT16": "int"}
CONTENTS |= {"INT32": "int", "FP16": None, "BF16": None}


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend_directory):
    folder = tmp_path_factory.mktemp("doors")
    for datatype in DATA_TYPES:
        write_model(folder, datatype, fixture_config(datatype, dims=[-1, -1]))
        config = fixture_config(datatype, dims=[-1, -1], backend="python")
        write_model(folder, f"calls_{datatype}", config, {"1/model.py": CALLER})
    write_model(folder, "rows", fixture_config("INT64", dims=[-1, 2]))
    write_model(folder, "batch", fixture_config(dims=[-1], max_batch_size=4))
    with Server(
        model_repository=folder,
        backend_directory=backend_directory,
        model_control_mode="explicit",
        startup_models=["*"],
        python_backend="in_process",
    ) as server:
        yield server


@pytest.fixture
def shell(server, monkeypatch, capfd):
    """The output of `tritonbind infer` for JSON text, or its error. It borrows the server."""
    lent = SimpleNamespace(start=lambda: server, stop=lambda cancel: None)
    monkeypatch.setattr(_embedded, "Server", lambda **options: lent)

    def run(model, text):
        folder = str(server.options.model_repository)
        status = _cli.main(["infer", folder, model, "--json", f"--input=INPUT0={text}"])
        out, err = capfd.readouterr()
        return err if status else json.loads(out)["outputs"]["OUTPUT0"]

    return run


def matrices(datatype):
    shapes = arrays.array_shapes(min_dims=2, max_dims=2, max_side=3)
    if datatype == "BYTES":
        texts = st.binary(max_size=4) | st.text(max_size=4).map(str.encode)
        return arrays.arrays(object, shapes, elements=texts)
    if datatype == "BF16":
        bits = arrays.arrays(np.uint16, shapes)
        return bits.map(lambda array: array.view(to_numpy_dtype("BF16")))
    return arrays.arrays(to_numpy_dtype(datatype), shapes)


def plain(value):
    """Nested lists that compare equal only for the same values: all NaNs alike, 0.0 not -0.0."""
    if isinstance(value, np.ndarray):
        return plain(value.tolist())
    return [plain(each) for each in value] if isinstance(value, list) else repr(value)


def to_json(value):
    if isinstance(value, list):
        return [to_json(each) for each in value]
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return value


def from_json(value):
    if isinstance(value, list):
        return [from_json(each) for each in value]
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value


def array_of(data, datatype, shape):
    """From parsed JSON or from bytes, with none of the product's code."""
    dtype = to_numpy_dtype(datatype)
    if isinstance(data, bytes):
        array = deserialize_bytes_tensor(data) if dtype.kind == "O" else np.frombuffer(data, dtype)
        return array.reshape(shape)
    values = np.array(from_json(data), object).ravel().tolist()
    kind = {"O": lambda text: text.encode() if isinstance(text, str) else text}.get(dtype.kind)
    kind = kind or (float if dtype.kind in "fV" else lambda number: number)
    return np.array([kind(each) for each in values], dtype).reshape(shape)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("datatype", DATA_TYPES)
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=5,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_every_door_gives_the_same_result(server, endpoints, shell, datatype, data):
    array = data.draw(matrices(datatype))
    model, path, shape = server.model(datatype), f"/v2/models/{datatype}", list(array.shape)
    nested, inputs = to_json(array.tolist()), {"INPUT0": array}
    raw = bytes(Tensor("UINT8", [(tensor := Tensor.from_object(array)).size], tensor))
    first = {"name": "INPUT0", "datatype": datatype, "shape": shape}

    def of_json(output):
        return array_of(output["data"], output["datatype"], output["shape"])

    def of_grpc(response):
        [output], [contents] = response.outputs, response.raw_output_contents
        return array_of(contents, output.datatype, output.shape)

    async def awaited():
        return await model.async_infer(inputs=inputs)

    responses = {
        "infer": model.infer(inputs=inputs).result(),
        "lists": model.infer(inputs={"INPUT0": array.tolist()}).result(),
        "async_infer": asyncio.run(awaited()),
        "map": next(model.map([inputs])),
        "a call": server.model(f"calls_{datatype}").infer(inputs=inputs).result(),
    }
    results = {door: each.outputs["OUTPUT0"].as_numpy() for door, each in responses.items()}
    results["shell"] = of_json(shell(datatype, json.dumps(nested)))
    for door, values in [("nested", nested), ("flat", to_json(array.ravel().tolist()))]:
        reply = ask(endpoints, f"{path}/infer", json_request(values, datatype, shape))
        results[door] = of_json(reply.json()["outputs"][0])
    request = {"inputs": [{**first, "parameters": {"binary_data_size": len(raw)}}]}
    text = json.dumps({**request, "parameters": {"binary_data_output": True}}).encode()
    reply = ask(endpoints, f"{path}/infer", text + raw, {SIZE: len(text)})
    size = int(reply.headers[SIZE])
    [output] = json.loads(reply.body[:size])["outputs"]
    results["binary"] = array_of(reply.body[size:], output["datatype"], output["shape"])
    generated = {
        "generate": ask(endpoints, f"{path}/generate", {"INPUT0": nested}).json(),
        "events": ask(endpoints, f"{path}/generate_stream", {"INPUT0": nested}).events()[0],
    }
    results |= {door: array_of(v["OUTPUT0"], datatype, shape) for door, v in generated.items()}
    with connect(endpoints, "grpc") as client:
        stub, message = client._client_stub, service_pb2.ModelInferRequest
        request = message(model_name=datatype, inputs=[first], raw_input_contents=[raw])
        results["gRPC"] = of_grpc(stub.ModelInfer(request))
        [streamed] = stub.ModelStreamInfer(iter([request]))
        results["gRPC stream"] = of_grpc(streamed.infer_response)
        if field := CONTENTS.get(datatype, datatype.lower()):
            typed = {**first, "contents": {f"{field}_contents": array.ravel().tolist()}}
            results["typed"] = of_grpc(
                stub.ModelInfer(message(model_name=datatype, inputs=[typed]))
            )
    assert {door: plain(each) for door, each in results.items()} == dict.fromkeys(
        results, plain(array)
    )


@pytest.mark.parametrize(
    ("model", "text", "expected"),
    [
        ("INT64", "[[9007199254740993.0, 1e3]]", [[2**53 + 1, 1000]]),
        ("INT64", "[[1.00000000000000000001]]", "1.00000000000000000001"),
        ("INT64", "[[1e-400]]", "1E-400"),
        ("UINT64", "[[18446744073709551615]]", [[2**64 - 1]]),
        ("BOOL", "[[0, 1.0, true]]", [[False, True, True]]),
        ("FP32", "[[16777217, 1e-50, 1e-400]]", [[16777216.0, 0.0, 0.0]]),
        ("FP32", '[["-Infinity", Infinity]]', [[-np.inf, np.inf]]),
        ("FP32", "[[true]]", "element 0 is true"),
        ("FP32", "[[1, null]]", 'write "NaN"'),
        ("FP64", "[[1e400]]", "1E+400"),
        ("BF16", "[[3.4e38]]", "BF16 cannot hold"),
        ("BYTES", '[[{"base64": "QQ==", "more": 1}]]', "an object"),
        ("FP32", "[[1, 2], [3]]", "not all of one length"),
        ("FP32", "[1, 2]", "free dimensions"),
        ("FP32", "7", [[7.0]]),
        ("rows", "[1, 2, 3, 4]", [[1, 2], [3, 4]]),
        ("rows", "[[1, 2, 3], [4, 5, 6]]", "shape [2, 3], does not fit"),
        ("batch", "[[1, 1], [1, 1]]", [[1.0, 1.0], [1.0, 1.0]]),
        ("batch", "[1, 1]", [[1.0, 1.0]]),
    ],
)
def test_the_shell_and_generate_read_json_alike(server, endpoints, shell, model, text, expected):
    printed = shell(model, text)
    reply = ask(endpoints, f"/v2/models/{model}/generate", f'{{"INPUT0": {text}}}'.encode())
    if isinstance(expected, str):
        assert (reply.status, expected in reply.error, expected in printed) == (400, True, True)
        return
    datatype, shape = printed["datatype"], np.shape(expected)
    assert plain(array_of(printed["data"], datatype, printed["shape"])) == plain(expected)
    assert plain(array_of(reply.json()["OUTPUT0"], datatype, shape)) == plain(expected)


def test_generate_keeps_rows_apart(server, endpoints):
    io = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}, "max_batch_size": 4}
    server.add_model("share", lambda x: x / x.sum(axis=-1, keepdims=True), **io)
    assert ask(endpoints, "/v2/models/share/generate", {"x": [[1, 1]] * 2}).json()["y"] == [0.5] * 4


@pytest.mark.parametrize("padding", [0, 1 << 16])
def test_infer_reads_a_whole_number_exactly(endpoints, padding):
    body = json.dumps(json_request("DATA", "INT64", [1, 1], parameters={"x": 1e30})).encode()
    body = body.replace(b'"DATA"', b"[9007199254740993.0]") + b" " * padding
    reply = ask(endpoints, "/v2/models/INT64/infer", body)
    assert reply.json()["outputs"][0]["data"] == [2**53 + 1]


def test_no_shape_is_guessed_or_regrouped(endpoints):
    assert "free dimensions" in ask(endpoints, "/v2/models/FP32/infer", bytes(24), {SIZE: 0}).error
    rows = [[1, 2, 3], [4, 5, 6]]
    reply = ask(endpoints, "/v2/models/FP32/infer", json_request(rows, shape=[3, 2]))
    assert (reply.status, "nested as [2, 3]" in reply.error) == (400, True)
    assert ask(endpoints, "/v2/models/FP32/infer", json_request(rows, shape=[1, 6])).status == 200
