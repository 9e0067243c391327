"""Whatever a client sends, it gets an answer or an error that is meant for it."""

import asyncio
import json
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.grpc import service_pb2

from tests.models import DATA_TYPES
from tritonbind import InferenceResponse, Tensor, TritonError, to_numpy_dtype
from tritonbind.serve._protocol import compression, grpc_messages, http_messages
from tritonbind.serve._protocol.errors import Refusal
from tritonbind.serve._protocol.limits import Limits
from tritonbind.serve._service.inference import Inference, Ticket

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)

RESERVED = ["sequence_id", "sequence_start", "priority", "timeout", "binary_data_output"]
KEYS = st.sampled_from([*RESERVED, "classification", "binary_data", "binary_data_size", "x", "\0"])
INTEGERS = st.integers(-1, 4) | st.sampled_from([2**31, 2**63 - 1, 2**63, 2**64, -(2**63), 10**400])
SCALARS = st.booleans() | INTEGERS | st.floats() | st.sampled_from(["", "1", "NaN", "\0", "\ud800"])
VALUES = st.recursive(
    st.none() | SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("base64") | KEYS, inner),
    max_leaves=4,
)


def valid_json(datatype):
    data = ["a", "b"] if datatype == "BYTES" else [0, 1]
    return {
        "id": "a",
        "parameters": {},
        "inputs": [
            {"name": "INPUT0", "datatype": datatype, "shape": [2], "parameters": {}, "data": data}
        ],
        "outputs": [{"name": "OUTPUT0", "parameters": {}}],
    }


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@st.composite
def changed_json(draw, document):
    """The document with a few of its values replaced or added."""
    for _ in range(draw(st.integers(1, 2))):
        place = draw(st.sampled_from(list(containers(document))))
        if isinstance(place, dict):
            place[draw(st.sampled_from(list(place)) if place else KEYS)] = draw(SCALARS | VALUES)
        else:
            start = draw(st.integers(0, len(place)))
            place[start : start + 1] = [draw(SCALARS | VALUES)]
    return json.dumps(document).encode()


@st.composite
def changed_bytes(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 4)) :]


@pytest.fixture(scope="module")
def answer(server):
    """Takes a call as far as its encoded response, unless it is refused as it should be."""
    inference = Inference(server, Limits(), None)

    async def run(decode, encode):
        try:
            call = decode()
            with Ticket(inference) as ticket:
                assert encode(await ticket.single(call, {}).result())
        except (TritonError, Refusal) as error:
            assert type(error).__name__ != "InternalError"

    loop = asyncio.new_event_loop()
    yield lambda decode, encode: loop.run_until_complete(run(decode, encode))
    loop.close()


def as_json(response):
    return http_messages.encode_infer(response, False)


def decoded(model, body, size=None):
    return http_messages.decode_infer(model, "", *http_messages.split_body([body], size))[0]


@pytest.mark.filterwarnings("ignore:priority has no effect")
class TestAnythingIsAnsweredOrRefused:
    @settings(seeded, max_examples=200)
    @given(st.sampled_from(DATA_TYPES), st.data())
    def test_json(self, answer, datatype, data):
        body = data.draw(changed_json(valid_json(datatype)))
        answer(lambda: decoded(f"identity_{datatype.lower()}", body), as_json)

    @seeded
    @given(st.data())
    def test_generate(self, answer, data):
        body = data.draw(changed_json({"INPUT0": [[1, 2]], "id": "a", "parameters": {}}))
        first = {"name": "INPUT0", "datatype": "FP32", "shape": [-1, -1]}
        declared = http_messages.Declared({"INPUT0": first}, False, True)
        answer(
            lambda: http_messages.decode_generate("identity_2d", "", body, declared),
            http_messages.encode_generate,
        )

    @seeded
    @given(st.sampled_from(DATA_TYPES), INTEGERS, st.binary(max_size=9), st.data())
    def test_binary(self, answer, datatype, extent, tensor, data):
        first = {"name": "INPUT0", "datatype": datatype, "shape": [extent]}
        first["parameters"] = {"binary_data_size": len(tensor)}
        text = json.dumps({"inputs": [first]}).encode()
        body = data.draw(st.just(text + tensor) | changed_bytes(text + tensor))
        answer(lambda: decoded(f"identity_{datatype.lower()}", body, b"%d" % len(text)), as_json)

    @settings(seeded, max_examples=200)
    @given(st.sampled_from(DATA_TYPES), st.booleans(), st.data())
    def test_grpc(self, answer, datatype, is_raw, data):
        first = {"name": "INPUT0", "datatype": datatype, "shape": [1]}
        size = 4 if datatype == "BYTES" else to_numpy_dtype(datatype).itemsize
        request = service_pb2.ModelInferRequest(
            model_name=f"identity_{datatype.lower()}",
            parameters={"timeout": {"int64_param": 9}, "x": {"uint64_param": 2**62}},
            inputs=[first if is_raw else {**first, "contents": {"int_contents": [7]}}],
            outputs=[{"name": "OUTPUT0", "parameters": {"classification": {"int64_param": 1}}}],
            raw_input_contents=[bytes(size)] * is_raw,
        )
        body = data.draw(changed_bytes(request.SerializeToString(deterministic=True)))
        kind = grpc_messages.InferRequest
        answer(
            lambda: grpc_messages.decode_infer(grpc_messages.parse(kind, body))[0],
            grpc_messages.encode_infer,
        )


@seeded
@given(st.data())
def test_damaged_compression_is_refused_or_within_the_limit(data):
    body = data.draw(changed_bytes(zlib.compress(b"abc" * 30)))
    try:
        assert compression.decompress([body], b"deflate", 90) == b"abc" * 30
    except (TritonError, Refusal) as error:
        assert "the body" in str(error)


@seeded
@given(st.sampled_from(sorted(set(DATA_TYPES) - {"BYTES", "BF16"})), st.data())
def test_what_is_encoded_decodes_to_the_same_values(server, datatype, data):
    shapes = arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=20)
    array = data.draw(arrays.arrays(to_numpy_dtype(datatype), shapes))
    response = InferenceResponse(server.model("echo"), outputs={"x": Tensor.from_object(array)})
    text = as_json(response)[0].replace(b'"outputs"', b'"inputs"')
    np.testing.assert_array_equal(decoded("echo", text).inputs["x"], array, strict=True)
    streamed = grpc_messages.encode_streamed(response)
    message = service_pb2.ModelStreamInferResponse.FromString(streamed).infer_response
    assert message.raw_output_contents == [array.tobytes()]
