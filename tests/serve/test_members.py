"""Each member of a `generate` request takes effect, or is refused."""

import json

import pytest

from tests.serve.clients import ask, infer, json_request


def generate(endpoints, model, body):
    return ask(endpoints, f"/v2/models/{model}/generate", body)


def test_a_function_takes_only_its_inputs(server, endpoints):
    def scale(x, temperature=1):
        return x * temperature

    server.add_model("scale", scale, inputs={"x": "FP32"}, outputs={"id": "FP32"})
    for members in ({"temperature": 2}, {"parameters": {"temperature": 2}}):
        reply = generate(endpoints, "scale", {"x": 3, **members})
        assert (reply.status, "no input 'temperature'" in reply.error) == (400, True)
    harmless = {"id": "a", "stream": False, "timeout": 10**8, "unset": None, "parameters": None}
    assert generate(endpoints, "scale", {"x": 3, **harmless}).json()["id"] == 3


def test_a_parameter_may_be_named_id(endpoints):
    echoed = generate(endpoints, "echo", {"INPUT0": 1, "parameters": {"id": 7, "x": 1e30}}).json()
    assert (echoed["id"], echoed["x"], echoed["request_id"]) == (7, 1e30, "")
    assert generate(endpoints, "echo", {"INPUT0": 1, "parameters": {"id": "a"}}).json()["id"] == "a"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"INPUT0": 1, "INPUT0": 2}', 400, "twice"),
        ({"INPUT0": 1, "parameters": {"INPUT0": 2}}, 400, "twice"),
        ({"INPUT0": 1, "binary_data_output": True}, 400, "use infer"),
        ({"INPUT0": 1, "stop": ["a"]}, 400, "'stop' is no input"),
        (b"{%b}" % b",".join(b'"%d":0' % n for n in range(50_000)), 413, "more than 4096 members"),
    ],
    ids=range(5),
)
def test_what_would_be_dropped(endpoints, body, status, cause):
    reply = generate(endpoints, "identity", body)
    assert (reply.status, cause in reply.error) == (status, True)


def test_null_leaves_a_member_unset(endpoints):
    unset = dict.fromkeys(["sequence_id", "priority", "binary_data_output", "x"])
    request = json_request(id=None, parameters=unset)
    request["outputs"] = [{"name": "OUTPUT0", "parameters": None}]
    request["inputs"][0]["parameters"] = {"binary_data_size": None}
    assert ask(endpoints, "/v2/models/identity/infer", request).body == infer(endpoints).body
    assert ask(endpoints, "/v2/repository/index", {"ready": None}).status == 200
    assert generate(endpoints, "optional", {"INPUT0": 1, "INPUT1": None}).status == 200


@pytest.mark.parametrize("padding", [0, 1 << 16])
def test_infer_drops_no_member_that_comes_twice(endpoints, padding):
    body = json.dumps(json_request([1])).replace('"data"', '"data": [2], "data"') + " " * padding
    assert (
        "'data' appears twice" in ask(endpoints, "/v2/models/identity/infer", body.encode()).error
    )
