"""Races, each repeated with a sweeping delay. tools/stress runs the full counts."""

import asyncio
import collections
import gc
import threading
import time

import pytest

from tests.capi import client
from tests.capi.client import floats
from tests.models import fixture_config
from tests.safety.common import (
    FEW_REPEATS,
    REPEATS,
    STRESS,
    TIME_LIMIT,
    jitter,
    output,
    poisoning_freed_memory,
    repeat_in_threads,
    start,
)
from tests.safety.machine import resources
from tests.support import (
    Gate,
    event_count,
    run_script,
    wait_until,
    write_model,
    write_repository,
)
from tests.support.isolation import isolated
from tritonbind import _native, capi

RESTARTS = 100 if STRESS else 6
MODELS = ["identity", "stream", "ensemble", "add_one"]


def expected(model, value):
    return [value + (model == "add_one")]


def wait_until_unloaded(server, name):
    def states():
        return [
            row.get("state") for row in client.parsed(server.model_index()) if row["name"] == name
        ]

    wait_until(lambda: states() == ["UNAVAILABLE"])


WATCHES_FOR_CANCEL = """
import json, time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        [request] = requests
        time.sleep(json.loads(request.parameters())["delay_ms"] / 1000)
        if request.is_cancelled():
            error = pb_utils.TritonError("cancelled", pb_utils.TritonError.CANCELLED)
            return [pb_utils.InferenceResponse(error=error)]
        values = request.inputs()[0].as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", values + 1)])]
"""


@isolated(timeout=TIME_LIMIT)
def test_cancel_against_completion(tmp_path):
    """Whichever side wins is held back a little more, so the two keep meeting."""

    def through_capi(model, turn, parameters):
        request = client.make_request(core, model, floats(turn), **parameters)
        inbox = client.submit(core, request)
        return request.cancel, lambda: [client.values(response) for response in inbox.all()]

    def through_api(model, turn, parameters):
        stream = server.model(model).infer(inputs={"INPUT0": floats(turn)}, parameters=parameters)
        return stream.cancel, lambda: [output(response) for response in stream if response.outputs]

    gate = Gate()  # A gate, even an open one, makes the fixture look for a cancellation.
    gate.open()
    write_repository(tmp_path, *MODELS).joinpath("add_one/1/model.py").write_text(
        WATCHES_FOR_CANCEL
    )
    with start(*MODELS, repository=tmp_path) as server:
        core = server._running()
        for model in MODELS:
            for submit in [through_capi, through_api]:
                cancelled = lead = 0
                for turn in range(REPEATS):
                    parameters = {"gate": gate.name, "delay_ms": max(-lead, 0) // 2}
                    cancel, answers = submit(model, turn, parameters)
                    jitter(turn, 10e-6 * 1.5 ** max(lead, 0))
                    cancel()
                    try:
                        count = 3 if model == "stream" else 1
                        assert answers() == [expected(model, turn)] * count
                        lead -= 1
                    except capi.CancelledError:
                        cancelled, lead = cancelled + 1, lead + 1
                print(f"{model} {submit.__name__}: {cancelled} of {REPEATS} cancelled")
                assert 0 < cancelled < REPEATS
        wait_until(lambda: _native.flights_in_progress(core) == 0)


@isolated(timeout=TIME_LIMIT)
def test_stop_against_submit_and_metrics(tmp_path):
    def race(turn):
        server, model = start(*MODELS, repository=tmp_path), MODELS[turn % len(MODELS)]
        handle, core, streams, inboxes = server.model(model), server._running(), [], []
        data = floats(turn)

        def until_refused(action):
            with pytest.raises((capi.UnavailableError, capi.InvalidArgumentError)) as refusal:
                while True:
                    action()
                    # The backend starts a thread for each stream, and a machine has only so many.
                    if len(streams) + len(inboxes) > 1000:
                        time.sleep(0.01)
            assert refusal.match(r"stop|not running|not ready")

        def read_metrics():
            assert "race_gauge 7" in server.metrics()
            time.sleep(0.005)

        def stop():
            wait_until(lambda: streams and inboxes)
            jitter(turn, 2e-3)
            server.stop(cancel=turn // len(MODELS) % 2 == 1)

        actions = [
            lambda: streams.append(handle.infer(inputs={"INPUT0": data})),
            lambda: inboxes.append(client.submit(core, client.make_request(core, model, data))),
            read_metrics,
        ]
        repeat_in_threads(lambda n: until_refused(actions[n]) if n < 3 else stop(), 4, 4)
        reads = [lambda s=stream: [output(r) for r in s if r.outputs] for stream in streams]
        reads += [lambda i=inbox: list(map(client.values, i.all())) for inbox in inboxes]
        outcomes = collections.Counter()
        for read in reads:
            try:
                assert read() == [expected(model, turn)] * (3 if model == "stream" else 1)
                outcomes["answered"] += 1
            except (capi.CancelledError, capi.UnavailableError, capi.NotFoundError) as error:
                # A stopping core takes an ensemble's request, but not its steps.
                assert isinstance(error, capi.CancelledError) or model == "ensemble"
                outcomes[type(error).__name__] += 1
        return outcomes

    gauge = capi.Metric(capi.MetricFamily(capi.MetricKind.GAUGE, "race_gauge", "Always there"))
    gauge.set_value(7)
    write_repository(tmp_path, *MODELS)
    outcomes = sum(repeat_in_threads(race, RESTARTS, 6), collections.Counter())
    assert event_count("finalized", "identity") == RESTARTS
    print(f"{RESTARTS} stops: {dict(outcomes)}")


@isolated(timeout=TIME_LIMIT)
def test_unload_against_submit():
    """Whatever the order, what is held must not keep the model."""
    with client.start() as server:

        def use():
            try:
                request = client.make_request(server)
                return request, client.submit(server, request).one()
            except capi.TritonError as error:
                assert "identity" in str(error)

        def unload(turn):
            jitter(turn)
            server.unload_model("identity")

        answered = 0
        for turn in range(REPEATS):
            server.load_model("identity")
            unloader = threading.Thread(target=unload, args=[turn])
            unloader.start()
            held = use()
            unloader.join()
            wait_until_unloaded(server, "identity")
            assert held is None or client.values(held[1]) == [1, 2, 3]
            answered += held is not None
        print(f"{answered} of {REPEATS} answered")


@isolated(env=poisoning_freed_memory, timeout=TIME_LIMIT)
@pytest.mark.parametrize("after", ["load", "sequence"])
def test_unload_against_a_models_own_threads(tmp_path, after):
    """Both races are inside Triton, and show only when threads compete for processors."""

    def race(number):
        name = f"m{number}"
        config = fixture_config(max_batch_size=1)
        if after == "sequence":
            oldest = {"oldest": {"max_candidate_sequences": 4}}
            config["sequence_batching"] = oldest if number % 2 else {"direct": {}}
        write_model(tmp_path, name, config)
        for turn in range(turns):
            server.load_model(name)
            if after == "sequence":
                request = client.make_request(server, name, floats().reshape(1, 3))
                request.correlation_id, request.flags = 1, 3
                inbox = client.submit(server, request)
            server.unload_model(name)
            if after == "sequence":
                assert client.values(inbox.one()) == [[1, 2, 3]]
            wait_until(lambda turn=turn: event_count("finalized", name) == turn + 1)

    threads, turns = (6, REPEATS // 2) if after == "sequence" else (20, FEW_REPEATS // 2)
    with client.start(repository=tmp_path) as server:
        repeat_in_threads(race, threads, threads)
    print(f"{threads * turns} unloads after a {after}")


@isolated(timeout=TIME_LIMIT)
def test_a_loop_closing_against_a_response():
    async def begin_reading(stream):
        reader = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        return reader

    with start("identity") as server:
        model, descriptors = server.model("identity"), resources()[1]
        for turn in range(REPEATS):
            loop = asyncio.new_event_loop()
            loop.set_exception_handler(lambda *_: None)  # The reader is abandoned on purpose.
            stream = model.async_infer(inputs={"INPUT0": floats(turn)}, parameters={"delay_ms": 1})
            reader = loop.run_until_complete(begin_reading(stream))
            jitter(turn, 2e-3)
            loop.close()
            response = reader.result() if reader.done() else asyncio.run(stream.result(20))
            assert output(response) == [turn]
        del reader, loop, stream
        gc.collect()
        assert resources()[1] <= descriptors
        print(f"{REPEATS} loops closed")


EXIT_AGAINST_CALLBACKS = """
import queue, sys, threading, time
from tests.capi.client import *
from tests.safety import common

turn, repository = int(sys.argv[1]), sys.argv[2]
server = common.start("stream", "add_one", repository=repository)
core, data = server._running(), {"INPUT0": floats()}
endless = {"responses": 10**9, "delay_ms": turn % 2}

def callback(*_):
    time.sleep(turn % 3 * 0.001)

def work():
    while True:
        server.model("add_one").infer(inputs=data, trace=callback).result()

def read():
    for _ in server.model("stream").infer(inputs=data, parameters=endless, max_buffered=8):
        pass

request = make_request(core, "stream", **endless)
request.set_response_callback(capi.ResponseAllocator(allocate, callback), None, callback)
core.infer_async(request, make_trace(callback, callback))
threading.excepthook = lambda report: None
for target in [work, read]:
    threading.Thread(target=target, daemon=True).start()
if turn % 4 == 0:
    del server, core, request
common.jitter(turn, 0.01)
sys.exit(5)
"""


def test_exit_against_callbacks(tmp_path):
    write_repository(tmp_path, "stream", "add_one")

    def race(turn):
        return run_script(EXIT_AGAINST_CALLBACKS, turn, tmp_path, returncode=5).stderr

    assert repeat_in_threads(race, RESTARTS, 3) == [""] * RESTARTS
    print(f"{RESTARTS} exits")
