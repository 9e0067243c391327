"""Clients that leave, pass their deadlines, or read slowly."""

import contextlib
import http.client
import time
import uuid

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.models import fixture_config
from tests.serve.clients import (
    FREE_PORTS,
    Stream,
    X,
    ask,
    begin,
    connect,
    failure,
    infer,
    inputs,
    json_request,
)
from tests.support import event_count, wait_for_event, wait_until, write_model
from tritonbind import Server
from tritonbind.serve import Endpoints


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.mark.parametrize(
    ("model", "action"),
    [("identity", "infer"), ("identity", "generate"), ("stream", "generate_stream")],
)
def test_an_http_client_that_leaves_cancels(endpoints, gate, name, model, action):
    members = {"id": name, "parameters": {"gate": gate.name}}
    body = json_request(**members) if action == "infer" else {"INPUT0": 1, **members}
    with contextlib.closing(begin(endpoints.http_port, f"/v2/models/{model}/{action}", body)):
        wait_for_event("started", model, name)
    wait_for_event("cancelled", model, name)


def test_events_arrive_one_by_one_until_the_client_leaves(endpoints, gate, name):
    body = {"INPUT0": 1, "id": name, "gate": gate.name}
    connection = begin(endpoints.http_port, "/v2/models/stream/generate_stream", body)
    gate.open(1)
    with contextlib.closing(connection), connection.getresponse() as response:
        assert b'"INDEX":0' in response.readline()
    wait_for_event("cancelled", "stream", name)


def test_a_grpc_deadline_cancels(endpoints, gate, name):
    options = {"request_id": name, "parameters": {"gate": gate.name}, "client_timeout": 0.5}
    with connect(endpoints, "grpc") as client:
        assert client.is_server_live()
        assert (
            failure(client.infer, "identity", inputs("grpc"), **options)[0] == "DEADLINE_EXCEEDED"
        )
    wait_for_event("cancelled", "identity", name)


def test_leaving_a_grpc_stream_cancels_its_requests(endpoints, gate, name):
    with Stream(endpoints) as stream:
        for model in ("stream", "identity"):
            stream.send(model, request_id=name, parameters={"gate": gate.name})
            wait_for_event("started", model, name)
    for model in ("stream", "identity"):
        wait_for_event("cancelled", model, name)


def test_one_stream_serves_decoupled_models_and_others(endpoints):
    with Stream(endpoints) as stream:
        for model in ("stream", "identity") * 20:
            stream.send(model)
        names = [each.get_response().model_name for each in stream.take(80) + stream.take_rest()]
    assert sorted(names) == ["identity"] * 20 + ["stream"] * 60


def test_a_sequence_keeps_its_order_in_a_stream(endpoints):
    with Stream(endpoints) as stream:
        for n in range(100):
            place = {"sequence_start": n == 0, "sequence_end": n == 99}
            stream.send("sequence", np.full((1, 1), n, np.float32), sequence_id=5, **place)
        assert [each.as_numpy("OUTPUT0").item() for each in stream.take(100)] == list(range(100))


def test_two_sequences_take_turns_on_a_stream_though_the_model_has_one_slot(
    tmp_path, backend_directory
):
    batching = {"max_sequence_idle_microseconds": 30_000_000, "direct": {}}
    write_model(tmp_path, "one", fixture_config(max_batch_size=1, sequence_batching=batching))
    with (
        Server(model_repository=tmp_path, backend_directory=backend_directory) as server,
        Endpoints(server, max_requests=8, **FREE_PORTS) as endpoints,
        Stream(endpoints) as stream,
    ):
        for n in range(100):
            place = {"sequence_id": 1 + n % 2, "sequence_start": n < 2, "sequence_end": n >= 98}
            stream.send("one", np.full((1, 1), n, np.float32), **place)
        assert [each.as_numpy("OUTPUT0").item() for each in stream.take(100)] == list(range(100))


def test_a_stream_takes_only_its_share_of_the_requests(serving, gate, name):
    endpoints = serving(max_requests=4)
    with Stream(endpoints) as stream:
        for _ in range(8):
            stream.send("stream", request_id=name, parameters={"gate": gate.name})
        wait_for_event("started", "stream", name)
        assert infer(endpoints).status == 200
        assert event_count("started", "stream", name) == 1
        gate.open()
        assert [each.as_numpy("INDEX").item() for each in stream.take(24)] == [0, 1, 2] * 8


@pytest.mark.parametrize("count", [0, 2])
def test_an_empty_final_response_on_request(endpoints, count):
    """Not asked of NVIDIA's program, which now and then aborts when it writes one."""
    with Stream(endpoints) as stream:
        options = {"request_id": "a", "parameters": {"responses": count}}
        stream.send("stream", enable_empty_final_response=True, **options)
        *others, end = (each.get_response() for each in stream.take(count + 1))
    assert (end.model_name, end.id, len(end.outputs)) == ("stream", "a", 0)
    assert end.parameters["triton_final_response"].bool_param
    assert not any(each.parameters["triton_final_response"].bool_param for each in others)


SENDS = """
import numpy
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        sender, response = requests[0].get_response_sender(), pb_utils.InferenceResponse
        sender.send(response([], error=pb_utils.TritonError("early")))
        sender.send(response([pb_utils.Tensor("OUTPUT0", numpy.float32([7]))]))
        sender.send(response([]), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_a_stream_goes_on_after_an_error_and_ends_with_an_empty_response(tmp_path):
    config = fixture_config(backend="python", model_transaction_policy={"decoupled": True})
    write_model(tmp_path, "sends", config, {"1/model.py": SENDS})
    with Server(model_repository=tmp_path) as server, Endpoints(server, **FREE_PORTS) as endpoints:
        reply = ask(endpoints, "/v2/models/sends/generate_stream", {"INPUT0": 1})
        identity = {"model_name": "sends", "model_version": "1"}
        assert reply.events() == [{"error": "early"}, {"OUTPUT0": 7, **identity}, identity]
        with Stream(endpoints) as stream:
            stream.send("sends")
            error, response, end = stream.take(3)
    assert (error.message(), response.as_numpy("OUTPUT0").item()) == ("early", 7)
    assert end.get_response().parameters["triton_final_response"].bool_param


def test_a_stream_can_ask_to_end_at_an_error(endpoints):
    with Stream(endpoints, headers={"triton_grpc_error": "true"}) as stream:
        stream.send("identity")
        stream.send("error")
        assert stream.take().as_numpy("OUTPUT0").tolist() == X.tolist()
        assert stream.take().status() == "StatusCode.INTERNAL"


def test_generate_wants_one_response(endpoints):
    for count, cause in [(0, "no response"), (2, "more than 1")]:
        reply = ask(endpoints, "/v2/models/stream/generate", {"INPUT0": 1, "responses": count})
        assert (reply.status, cause in reply.error) == (500, True)


@contextlib.contextmanager
def long_stream(endpoints, protocol, name, count):
    """Asks for `count` responses of about 64 KiB, and gives an iterator that has read none."""
    if protocol == "http":
        body = {"INPUT0": [0.5] * (1 << 14), "id": name, "responses": count}
        connection = begin(endpoints.http_port, "/v2/models/stream/generate_stream", body)
        with contextlib.closing(connection), connection.getresponse() as response:
            yield (line for line in response if line.strip())
        return
    request = service_pb2.ModelInferRequest(
        model_name="stream",
        id=name,
        parameters={"responses": {"int64_param": count}},
        inputs=[{"name": "INPUT0", "datatype": "FP32", "shape": [1 << 14]}],
        raw_input_contents=[bytes(1 << 16)],
    )
    with grpc.insecure_channel(f"127.0.0.1:{endpoints.grpc_port}") as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request]))


def test_a_client_that_pauses_loses_nothing(serving, protocol, name):
    endpoints = serving(max_buffer_size=1 << 20)
    with long_stream(endpoints, protocol, name, 150) as responses:
        time.sleep(0.3)
        assert infer(endpoints).status == 200
        assert sum(1 for _ in responses) == 150


def test_a_model_runs_ahead_of_a_slow_client(endpoints, protocol, name):
    with long_stream(endpoints, protocol, name, 400) as responses:
        wait_until(lambda: event_count("finished", "stream", name), 30)
        assert sum(1 for _ in responses) == 400


def test_what_a_client_never_reads_is_dropped(serving, protocol, name):
    endpoints = serving(idle_timeout=0.5)
    buffers = endpoints._run.inference.buffers
    with long_stream(endpoints, protocol, name, 400) as _unread:
        ends = ("finished", "cancelled")
        wait_until(lambda: any(event_count(end, "stream", name) for end in ends), 30)
        wait_until(lambda: buffers.used < 1 << 20, 30)


def test_a_client_that_stops_reading_is_given_up(serving, protocol, name):
    endpoints, received = serving(max_buffer_size=1 << 20, idle_timeout=0.5), []
    with long_stream(endpoints, protocol, name, 10**6) as responses:
        wait_until(lambda: event_count("cancelled", "stream", name), 30)
        # An HTTP connection is idle by then too, and may have been closed first.
        with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
            try:
                received.extend(responses)
            except grpc.RpcError as error:
                received.append(error.details().encode())
    assert protocol == "http" or b"did not read" in received[-1]
    assert len(received) < 500
