"""Requests that come together are submitted as a burst. That must change no answer."""

import asyncio
import json
import threading

import pytest

from tests.safety.common import repeat_in_threads, start
from tests.serve.clients import PATIENCE, json_request
from tritonbind._model.gathering import Gatherer
from tritonbind.serve import http_app

IO = {"inputs": {"INPUT0": "FP32"}, "outputs": {"OUTPUT0": "FP32"}}


async def post(app, model, request):
    """The status and the JSON. Without a socket, so that a crowd arrives in one turn."""
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": json.dumps(request).encode()})

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": f"/v2/models/{model}/infer", "headers": []}
    await app(scope, incoming.get, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


def together(app, model, requests):
    async def main():
        posts = asyncio.gather(*(post(app, model, each) for each in requests))
        return await asyncio.wait_for(posts, PATIENCE)

    return asyncio.run(main())


def data_of(answers):
    return [body["outputs"][0]["data"] for _, body in answers]


@pytest.fixture(scope="module")
def server():
    with start("identity") as server:
        server.add_model("function", lambda INPUT0: INPUT0, **IO)
        server.add_model("batched", lambda INPUT0: INPUT0, max_batch_size=8, **IO)
        yield server


@pytest.mark.parametrize("model", ["identity", "function", "batched"])
def test_a_crowd_gets_the_answers_of_lone_requests(server, model):
    app, shape = http_app(server), [1, 1] if model == "batched" else [1]
    requests = [json_request([number], shape=shape) for number in range(40)]
    requests[10] = json_request([1], "INT32", shape)
    requests[20]["id"] = "named"
    requests[30]["outputs"] = [{"name": "missing"}]
    requests[39]["inputs"][0]["name"] = "other"
    alone = [together(app, model, [each])[0] for each in requests]
    assert [number for number, (status, _) in enumerate(alone) if status != 200] == [10, 30, 39]
    for _ in range(5):
        together(app, model, requests[:1])
        assert together(app, model, requests) == alone


def test_a_crowd_goes_as_one_burst(server):
    seen = []
    model = server.add_model("counting", lambda INPUT0: seen.append(1) or INPUT0, **IO)

    async def main():
        gatherer = Gatherer(model)
        waiting = [gatherer.submit({"INPUT0": [n]}, {}) for n in range(40)]
        model.infer(inputs={"INPUT0": [0]}).result()  # It would queue behind any that had gone.
        assert len(seen) == 1
        return [(await each).outputs["OUTPUT0"].as_numpy().item() for each in waiting]

    assert asyncio.run(main()) == list(range(40))


def test_a_crowd_that_trickles_in_goes_as_one_burst(server):
    seen = []
    model = server.add_model("trickling", lambda INPUT0: seen.append(1) or INPUT0, **IO)

    async def main():
        gatherer, waiting = Gatherer(model), []
        for number in range(10):
            waiting.append(gatherer.submit({"INPUT0": [number]}, {}, trickles=True))
            for _ in range(3):
                await asyncio.sleep(0)
        model.infer(inputs={"INPUT0": [0]}).result()
        assert len(seen) == 1
        return [(await each).outputs["OUTPUT0"].as_numpy().item() for each in waiting]

    assert asyncio.run(main()) == list(range(10))


def test_a_crowd_reaches_every_instance_of_a_slow_model(server):
    """Each request ends only once 8 are running, and the first to come are gathered."""
    meeting = threading.Barrier(8, timeout=PATIENCE)

    def meet(INPUT0):
        meeting.wait()
        return INPUT0

    server.add_model("meeting", meet, instance_count=8, **IO)
    requests = [json_request([number]) for number in range(32)]
    assert data_of(together(http_app(server), "meeting", requests)) == [[n] for n in range(32)]


def test_a_crowd_for_a_model_that_has_gone(server):
    app, requests = http_app(server), [json_request()] * 20
    server.add_model("gone", lambda INPUT0: INPUT0, **IO)
    together(app, "gone", requests)
    server.unload("gone", wait_until_unloaded=True)
    assert together(app, "gone", requests) == together(http_app(server), "gone", requests[:1]) * 20


def test_crowds_on_several_loops_share_an_application(server):
    def ask(first):
        numbers = range(first, first + 20)
        answers = together(app, "identity", [json_request([number]) for number in numbers])
        assert data_of(answers) == [[number] for number in numbers]

    app = http_app(server)
    repeat_in_threads(ask, 200, 4)
