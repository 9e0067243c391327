"""`POST /api/NAME` and its description, for typed models and for a repository's."""

import concurrent.futures
import json
import os
import socket

import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.serve import typed_models
from tests.serve.clients import MODULES, Stream, ask, begin, connect, failure, finish
from tests.support import wait_until
from tritonbind.serve import http_app

PLAN = {"kind": "paid", "usage": [[1, 2], [3, 4]]}
CUSTOMER = {"age": 1, "addresses": [{"zip": 1, "since": "2020-01-02"}], "plan": PLAN}
TREE = {"children": [{"value": 1, "children": []}]}
ANSWERS = [
    ("greet", {"name": "é", "times": 2}, {"output": "hello é hello é"}),
    ("greet", {"name": "", "times": 1.0}, {"output": "hello "}),
    ("top", {"scores": [1, 3.5]}, {"output": [3.5]}),
    ("top", {"scores": [], "order": "up"}, {"output": []}),
    ("maybe", {"a": None}, {"output": "(None, None, True)"}),
    ("maybe", {"a": 1, "b": 2, "c": None}, {"output": "(1, 2.0, None)"}),
    ("maybe", {"a": 0}, {"output": None}),
    ("reverse", {"data": "ab"}, {"output": "ba"}),
    ("reverse", {"data": {"base64": "/wA="}}, {"output": {"base64": "AP8="}}),
    ("ragged", {"rows": [[1], [], [2, 3]]}, {"output": {"rows": [[1], [], [2, 3]]}}),
    ("double", {"x": [1]}, {"output": [2]}),
    ("double", {"x": [[[1, 2]], [[3, 4]]]}, {"output": [[[2, 4]], [[6, 8]]]}),
    ("double", {"x": [[], []]}, {"output": [[], []]}),
    ("transpose", {"x": [[1, 2]]}, {"output": [[1], [2]]}),
    ("nothing", {}, {"output": None}),
    ("judge", {"customer": CUSTOMER}, {"score": 12, "customer": None}),
    ("same_address", {"address": {"zip": 5}}, {"zip": 5, "since": None}),
    ("same_plan", {"plan": PLAN}, PLAN),
    ("same_tree", {"tree": TREE}, TREE),
    ("lengths", {"words": ["a", "b"], "plus": 1}, {"output": 3}),
    ("lengths", {"words": []}, {"output": 0}),
    ("negate", {"x": [[1], [2]]}, {"output": [[-1], [-2]]}),
    ("constant", {}, {"output": 5}),
    ("async_caller", {"times": 1}, {"output": ["hello x", "0", "1"]}),
    ("identity", {"INPUT0": [1]}, {"OUTPUT0": [1]}),
    ("identity_2d", {"INPUT0": [[1, 2], [3, 4]]}, {"OUTPUT0": [[1, 2], [3, 4]]}),
    ("identity_bytes", {"INPUT0": ["a"]}, {"OUTPUT0": ["a"]}),
    ("batching", {"INPUT0": [1, 2]}, {"OUTPUT0": [1, 2]}),
    ("ensemble", {"INPUT0": [1, 2]}, {"OUTPUT0": [1, 2]}),
]


@pytest.fixture(scope="module", autouse=True)
def _models(server):
    for model in typed_models.ALL:
        server.add_model(model)


@pytest.fixture(scope="module")
def described(endpoints):
    return ask(endpoints, "/openapi.json").json()


def post(target, model, body, **options):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return ask(target, f"/api/{model}", body, **options)


@pytest.mark.parametrize(("model", "body", "answer"), ANSWERS)
def test_json_is_as_the_types_and_the_description_say(endpoints, described, model, body, answer):
    reply = post(endpoints, model, body)
    assert (reply.status, reply.json()) == (200, answer)
    assert post(endpoints, model, [body, body]).json() == [answer, answer]
    operation = described["paths"][f"/api/{model}"]["post"]
    for value, part in (body, operation["requestBody"]), (answer, operation["responses"]["200"]):
        schema = part["content"]["application/json"]["schema"]
        validator = Draft202012Validator(schema | {"components": described["components"]})
        validator.validate(value)
        validator.validate([value])
        assert not validator.is_valid("text")


@pytest.mark.parametrize(
    ("model", "body", "answer"),
    [
        ("top", b'{"scores": ["Infinity", 1e30], "k": 2e0}', {"output": ["Infinity", 1e30]}),
        ("double", b'{"x": [NaN]}', {"output": ["NaN"]}),
        ("double", b'{"x": 2}', {"output": 4}),
        ("same_tree", b'{"tree": {"value": NaN}}', {"value": "NaN"}),
        ("same_tree", b'[{"tree": {"value": 1e30}}]', [{"value": 1e30}]),
        ("maybe", b'{"a": 9007199254740993.0}', {"output": "(9007199254740993, None, True)"}),
        ("greet", b'\xef\xbb\xbf{"name": "a:b"}', {"output": "hello a:b"}),
        ("greet", b" []", []),
        ("nothing", b"", {"output": None}),
        ("batching", b'{"INPUT0": [[1], [2]]}', {"OUTPUT0": [[1], [2]]}),
    ],
)
def test_further_forms_of_json(endpoints, model, body, answer):
    assert post(endpoints, model, body).json() == answer


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("greet", {}, "name: Field required"),
        ("greet", {"name": "x", "tims": 1}, "tims: Unknown member"),
        ("greet", {"name": 1}, "name: Input should be a valid string"),
        ("greet", {"name": None}, "name: Input should be a valid string"),
        ("greet", {"name": "\ud800:"}, "name: "),
        ("greet", {"name": "x", "times": 4}, "times: Input should be less than or equal to 3"),
        ("greet", {"name": "x", "times": 4.0}, "times: Input should be less than or equal to 3"),
        ("greet", {"name": "x", "times": "2"}, "times: Input should be a valid integer"),
        ("greet", {"name": "x", "times": True}, "times: Input should be a valid integer"),
        ("greet", {"name": "x", "times": 1.5}, "times: Input should be a valid integer"),
        ("greet", b'{"name": "x", "name": "y"}', "'name' appears twice"),
        ("greet", b'{"name": ', "JSON is not valid"),
        ("greet", b"5", "JSON is not valid"),
        ("maybe", {}, "a: Field required"),
        ("maybe", {"a": 2**63}, "a: element 0 is 9223372036854775808, which INT64 cannot hold"),
        ("top", {"scores": [1, "x"]}, "scores.1: Input should be a valid number"),
        ("top", {"scores": [[1]]}, "scores.0: Input should be a valid number"),
        ("top", {"scores": [1], "order": "left"}, "order: Input should be 'up' or 'down'"),
        ("reverse", {"data": {"base64": "?"}}, "data: "),
        ("double", {"x": [[1], [1, 2]]}, "x: the nested lists"),
        ("transpose", {"x": [[1, 2, 3]]}, "x: the value, of shape [1, 3], does not fit"),
        ("transpose", {"x": [[1, 300]]}, "x: element 1 is 300"),
        ("judge", {"customer": {"age": -1}}, "customer.age: Input should be greater"),
        ("judge", {"customer": {"age": 1, "x": 1}}, "customer.x: Extra inputs"),
        ("judge", {"customer": {"age": 1, "addresses": [{}]}}, "customer.addresses.0.zip: Field"),
        ("judge", {"customer": {"age": 1, "plan": PLAN | {"usage": ["x"]}}}, "customer.plan.usage"),
        ("judge", b'{"customer": {"age": 1, "age": 2}}', "'age' appears twice"),
        ("same_address", {"address": {"zip": "1"}}, "address.zip: Input should be a valid integer"),
        ("same_address", {"address": {"zip": 1, "since": "x"}}, "address.since: Input should be"),
        ("same_address", {"address": {"zip": 1, "x": 1}}, "address.x: Extra inputs"),
        ("same_tree", {"tree": {"children": [{"x": 1}]}}, "tree.children.0.x: Extra inputs"),
        ("same_tree", b'{"tree": {"value": 1e400}}', "tree: 1E+400 is too large"),
        ("count", {"limit": "x"}, "limit: Input should be a valid integer"),
        ("count", [{"limit": 1}], "one body at a time"),
        ("identity", {"INPUT0": [[1, 2], [3, 4]]}, "INPUT0: the value, of shape [2, 2]"),
        ("identity", {"INPUT": [1]}, "INPUT: Unknown member, for the model takes INPUT0"),
    ],
)
def test_bad_input_gets_400_and_its_path_and_is_never_queued(
    server, endpoints, caplog, model, body, message
):
    before = server.model(model).statistics()["model_stats"][0]["inference_stats"]["fail"]
    reply = post(endpoints, model, body)
    assert reply.status == 400
    assert message in reply.error
    assert server.model(model).statistics()["model_stats"][0]["inference_stats"]["fail"] == before
    assert not caplog.records


def test_a_missing_model_and_a_wrong_result(endpoints):
    assert post(endpoints, "absent", {}).status == 404
    assert ask(endpoints, "/api/greet").status == 405
    for kind, path in ("type", "output.score: "), ("none", "output: "):
        reply = post(endpoints, "wrong", {"kind": kind})
        assert reply.status == 500
        assert f"its result is wrong: {path}" in reply.error


def test_large_bodies_keep_their_nesting(endpoints):
    for shape in (300, 300), (2, 70_000):
        x = np.arange(np.prod(shape)).reshape(shape)
        assert post(endpoints, "double", {"x": x.tolist()}).json() == {"output": (2 * x).tolist()}


def test_an_array_of_any_length_is_batched_and_each_row_fails_alone(endpoints):
    bodies = [{"words": ["word" * 20] * (number % 5)} for number in range(700)]
    bodies[3:7] = {"words": ["bad"]}, {"words": ["raise"]}, {"words": 1}, 5
    typed_models.batches.clear()
    answers = post(endpoints, "lengths", bodies).json()
    assert answers[3:7] == [
        {"error": "no bad words", "status": 400},
        {"error": "model 'lengths' failed: RuntimeError: the whole batch", "status": 500},
        {"error": "words: Input should be a valid list", "status": 400},
        {"error": "a body must be an object", "status": 400},
    ]
    del answers[3:7]
    assert answers == [{"output": number % 5} for number in (0, 1, 2, *range(7, 700))]
    assert 1 < max(typed_models.batches) <= 32


@pytest.mark.parametrize("spaces", [0, 2000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("double", b'{"x": [0.1, 1e-400, 9007199254740993.0, 100000000000000000000]}'),
        ("double", b'{"x": [NaN, "Infinity"]}'),
        ("double", b'{"x": [1e999]}'),
        ("maybe", b'{"a": 9007199254740993.0, "b": 0.5}'),
        ("maybe", b'{"a": 1.0000000000000000001}'),
        ("reverse", b'{"data": "a:}],{"}'),
        ("same_tree", b'{"tree": {"children": [{"value": 1, "children": []}]}}'),
    ],
)
def test_a_body_means_the_same_in_an_array(endpoints, model, body, spaces):
    alone = post(endpoints, model, body)
    expected = alone.json() | ({} if alone.status == 200 else {"status": alone.status})
    array = b" [%b]" % b",".join([b" " * spaces + body] * 100)
    assert post(endpoints, model, array).json() == [expected] * 100


@pytest.mark.parametrize("others", [1, 20_000])
@pytest.mark.parametrize("other", [b"{}", b'{"data": "a"}'])
def test_an_array_drops_no_member_that_comes_twice(endpoints, other, others):
    bodies = [other] * others + [b'{"data": "a", "data": "b"}'] + [other] * others
    assert "'data' appears twice" in post(endpoints, "reverse", b"[%b]" % b",".join(bodies)).error


def test_rows_are_batched_with_those_of_other_clients(server, endpoints):
    @typed_models.model(max_batch_size=3, max_queue_delay_microseconds=30_000_000)
    def together(x: list[int]) -> list[int]:
        return [sum(x)] * len(x)

    server.add_model(together)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        replies = pool.map(lambda b: post(endpoints, "together", b), [[{"x": 1}] * 2, {"x": 5}])
        assert [reply.json() for reply in replies] == [[{"output": 7}] * 2, {"output": 7}]


def test_an_iterator_streams(endpoints):
    reply = post(endpoints, "count", {"limit": 3})
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.events() == [{"output": 0}, {"output": 1}, {"output": 2}]
    assert post(endpoints, "count", {"limit": 0}).events() == []
    first, last = post(endpoints, "ticks", {"limit": 1, "then": "fail"}).events()
    assert first == {"score": 0, "customer": None}
    assert last == {"error": "model 'ticks' failed: RuntimeError: out of ticks"}
    assert post(endpoints, "stream", {"INPUT0": [1]}).events()[2]["OUTPUT0"] == [1]


def test_a_row_of_a_batched_stream_fails_alone(endpoints):
    short, long = [begin(endpoints.http_port, "/api/spell", {"word": each}) for each in ("a", "bc")]
    assert finish(long).events() == [{"output": "b"}, {"output": "c"}]
    error = {"error": "model 'spell' failed: ValueError: too short"}
    assert finish(short).events() == [{"output": "a"}, error]


def test_the_timeout_covers_the_model_the_queue_the_upload_and_a_stream(serving):
    endpoints = serving(max_requests=3)
    typed_models.calls.clear()
    try:
        assert post(endpoints, "held", {"x": 1}).status == 504
        reply = post(endpoints, "held", [{"x": 2}, {"x": 3}])
        assert (reply.status, reply.error) == (504, "model 'held' did not answer within 0.2 s")
        with socket.create_connection(("127.0.0.1", endpoints.http_port), 30) as slow:
            slow.sendall(b"POST /api/held HTTP/1.1\r\ncontent-length: 9\r\n\r\n{")
            assert slow.recv(12) == b"HTTP/1.1 504"
    finally:
        typed_models.gate.set()
    assert post(endpoints, "held", {"x": 4}).json() == {"output": 4}
    assert typed_models.calls == [1, 4]
    events = post(endpoints, "ticks", {"limit": 1, "then": "wait"}).events()
    assert events[1:] == [{"error": "model 'ticks' did not answer within 0.3 s"}]


def test_an_array_ends_when_its_client_leaves(server, serving):
    started = []

    @typed_models.model
    async def endless(x: int) -> int:
        started.append(x)
        await typed_models.asyncio.sleep(60)

    server.add_model(endless)
    endpoints = serving(max_requests=1)
    connection = begin(endpoints.http_port, "/api/endless", json.dumps([{"x": 1}] * 600).encode())
    wait_until(lambda: started)
    assert post(endpoints, "nothing", {}).status == 503
    connection.close()
    wait_until(lambda: post(endpoints, "nothing", {}).status == 200)
    assert len(started) < 600


def test_a_model_calls_others_in_this_process_and_in_a_worker(endpoints):
    results = ["hello ab", "2", "2.0", "[1.0, 2.0]", "[[1.0], [1.0]]", "[0, 1]"]
    assert post(endpoints, "caller", {"text": "ab"}).json() == {"output": results}
    pid, importer, *rest = post(endpoints, "remote", {"x": [[1, 2]]}).json()["output"]
    assert pid == importer != str(os.getpid())
    assert rest == ["(1, 2)", *results[:4]]
    reply = post(endpoints, "async_caller", {"times": 9})
    assert reply.error.startswith("in the call of model 'greet', times: Input should be less")


def test_kserve_clients_send_tensors_and_records_as_text(endpoints, protocol):
    def infer(model, **arrays):
        made = []
        for name, (datatype, array) in arrays.items():
            made.append(MODULES[protocol].InferInput(name, list(array.shape), datatype))
            made[-1].set_data_from_numpy(array)
        return client.infer(model, made).as_numpy("output").tolist()

    def text(value):
        return "BYTES", np.array(value, object)

    with connect(endpoints, protocol) as client:
        assert infer("greet", name=text(["x"])) == [b"hello x"]
        assert infer("transpose", x=("INT8", np.int8([[1, 2]]))) == [[1], [2]]
        assert infer("lengths", words=text([["a", "b"], ["c", "d"]])) == [[2], [2]]
        [verdict] = infer("judge", customer=text(['{"age": 3}']))
        assert json.loads(verdict) == {"score": 4, "customer": None}
        _, message = failure(infer, "judge", customer=text(['{"age": -3}']))
        assert message.startswith("customer.age: Input should be greater")
        assert "name: 'utf-8' codec" in failure(infer, "greet", name=text([b"\xff"]))[1]


def test_a_grpc_stream_reads_an_iterator(endpoints):
    limit = MODULES["grpc"].InferInput("limit", [1], "INT64").set_data_from_numpy(np.int64([2]))
    with Stream(endpoints) as stream:
        stream.client.async_stream_infer("count", [limit])
        assert [each.as_numpy("output").tolist() for each in stream.take(2)] == [[0], [1]]


def test_a_replaced_model_is_read_by_its_new_types(server, endpoints):
    def as_number(x: int) -> int:
        return x

    def as_texts(x: str) -> typed_models.Iterator[str]:
        yield x

    server.add_model(typed_models.model(name="changing")(as_number))
    assert post(endpoints, "changing", {"x": 1}).json() == {"output": 1}
    server.add_model(typed_models.model(name="changing")(as_texts))
    assert post(endpoints, "changing", {"x": "a"}).events() == [{"output": "a"}]


def test_the_description_is_valid_and_has_examples_versions_and_docstrings(described):
    OpenAPIV31SpecValidator(described).validate()
    greet = described["paths"]["/api/greet"]["post"]
    assert greet["summary"] == "greet, version 7"
    assert greet["description"] == typed_models.greet.__doc__
    content = greet["requestBody"]["content"]["application/json"]
    assert [each["value"] for each in content["examples"].values()] == [{"name": "Ada"}]
    times = {"type": "integer", "minimum": 1, "maximum": 3, "default": 1}
    assert content["schema"]["anyOf"][0]["properties"]["times"] == times


def test_limits_and_access_rules_apply(serving):
    restricted = {"inference": ("key", ["old", "new"]), "metadata": ("other", "secret")}
    endpoints = serving(max_body_size=100, http_restricted=restricted)
    statuses = [
        post(endpoints, "nothing", {}, headers=headers).status
        for headers in ({}, {"key": "ne"}, {"key": "old"}, {"key": "new"})
    ]
    assert statuses == [403, 403, 200, 200]
    assert post(endpoints, "greet", {"name": "x" * 100}, headers={"key": "new"}).status == 413
    page = {"key": "new", "Origin": "https://example.com"}
    assert post(endpoints, "nothing", {}, headers=page).status == 403
    assert ask(endpoints, "/openapi.json").status == 403
    described = ask(endpoints, "/openapi.json", headers={"other": "secret"}).json()
    OpenAPIV31SpecValidator(described).validate()
    assert described["components"]["securitySchemes"]["key"]["name"] == "key"


def test_mounted_in_fastapi(server):
    app, mounted = FastAPI(), http_app(server)
    app.mount("/ml", mounted)
    with TestClient(app) as client:
        assert client.post("/ml/api/greet", json={"name": "x"}).json() == {"output": "hello x"}
        assert client.post("/ml/api/count", json={"limit": 1}).text == 'data: {"output":0}\n\n'
        assert client.get("/ml/openapi.json").json()["servers"] == [{"url": "/ml"}]
        assert "docs/swagger-ui-bundle.js" in client.get("/ml/docs").text
        assert "SwaggerUIBundle" in client.get("/ml/docs/swagger-ui-bundle.js").text
        assert client.get("/ml/v2/health/ready").status_code == 200
        mounted.drain()
        assert client.get("/ml/v2/health/ready").status_code == 400
        assert client.post("/ml/api/greet", json={"name": "x"}).status_code == 200
