"""What the pinned server program cannot be the judge of: errors, and what only ours does."""

import asyncio
import itertools
import json
import logging
import struct

import grpc
import numpy as np
import pytest
import tritonclient.grpc.aio
import tritonclient.http.aio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tritonclient.grpc import service_pb2

from tests.serve.clients import (
    X,
    ask,
    begin,
    connect,
    failure,
    finish,
    infer,
    inputs,
    json_request,
)
from tests.support import wait_until

SIZE = "Inference-Header-Content-Length"


@pytest.mark.parametrize(
    ("model", "members", "status", "cause"),
    [
        ("absent", {}, 404, "'absent'"),
        ("identity/versions/2", {}, 404, "version 2"),
        ("error", {}, 500, "fixture"),
        ("stream", {}, 501, "generate_stream"),
        ("pair", {}, 400, "expected 2 inputs"),
        ("identity", {"datatype": "INT32", "data": [1]}, 400, "INT32"),
        ("identity", {"datatype": "FLOAT"}, 400, "'FLOAT' is none of"),
        ("identity", {"shape": [4]}, 400, "does not hold the 3 elements"),
        ("identity", {"shape": [-3]}, 400, "shape"),
        ("identity", {"shape": [2**40, 2**20]}, 400, "does not hold"),
        ("identity", {"data": [1, "2"]}, 400, "element 1"),
        ("identity", {"data": [1, None]}, 400, "element 1"),
        ("identity", {"data": [1, True]}, 400, "element 1 is true"),
        ("identity", {"data": [1, [2]]}, 400, "input 'INPUT0'"),
        ("identity", {"data": [1e39]}, 400, "element 0"),
        ("identity_int8", {"datatype": "INT8", "data": [1, 128]}, 400, "element 1 is 128"),
        ("identity_int8", {"datatype": "INT8", "data": [1.5]}, 400, "element 0 is 1.5"),
        ("identity_uint64", {"datatype": "UINT64", "data": [2**64]}, 400, "element 0"),
        ("identity_bool", {"datatype": "BOOL", "data": [2]}, 400, "element 0 is 2"),
        ("identity_bytes", {"datatype": "BYTES", "data": [1]}, 400, "element 0 is 1"),
        ("identity", {"id": 7}, 400, "id"),
        ("identity", {"outputs": [{"name": "NO"}]}, 400, "'NO'"),
        ("identity", {"parameters": {"priority": "high"}}, 400, "'priority' must be int"),
        ("identity", {"parameters": {"timeout": -1}}, 400, "timeout"),
        ("identity", {"parameters": {"n": 2**64}}, 400, "'n'"),
        ("identity", {"parameters": {"triton_x": 1}}, 400, "reserved"),
    ],
)
def test_a_bad_request_names_its_cause(endpoints, model, members, status, cause):
    reply = infer(endpoints, model, **members)
    assert (reply.status, list(reply.json())) == (status, ["error"])
    assert cause in reply.error


def binary_request(size, data, **members):
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [3], **members}
    text = json.dumps({"inputs": [{**tensor, "parameters": {"binary_data_size": size}}]}).encode()
    return text + data, {SIZE: len(text)}


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"", {}, "JSON is not valid"),
        (b'{"inputs": [', {}, "JSON is not valid"),
        (b"{}", {}, "inputs"),
        (b"{}", {SIZE: 3}, "the body has 2 bytes"),
        (b"{}", {SIZE: -1}, "not a size"),
        (b"12345", {SIZE: 0}, "INPUT0"),
        (*binary_request(12, bytes(8)), "8 bytes are left"),
        (*binary_request(12, bytes(16)), "4 bytes of the body belong to no input"),
        (*binary_request(8, bytes(8)), "input 'INPUT0'"),
        (*binary_request(8, bytes(8), shape=[2**61]), "input 'INPUT0'"),
        (*binary_request(4, b"\xff" * 4, shape=[1], datatype="BYTES"), "INPUT0"),
        (b"{}", {"Content-Encoding": "gzip"}, "not gzip"),
    ],
)
def test_a_bad_body_names_its_cause(endpoints, body, headers, cause):
    reply = ask(endpoints, "/v2/models/identity/infer", body, headers)
    assert (reply.status, cause in reply.error) == (400, True), reply.error


def test_unknown_paths_methods_and_codings(endpoints):
    assert ask(endpoints, "/v1/models").status == 404
    assert ask(endpoints, "/v2/models/identity/infer").status == 405
    assert ask(endpoints, "/v2/health/live", method="HEAD").status == 405
    assert infer(endpoints, headers={"Content-Encoding": "br"}).status == 415


def test_json_as_editors_save_it(endpoints):
    text = "\ufeff" + json.dumps(json_request(), indent=1).replace("\n", "\r\n")
    reply = ask(endpoints, "/v2/models/identity/infer", text.encode())
    assert reply.body == infer(endpoints).body


@pytest.mark.parametrize(
    ("datatype", "data"),
    [
        ("FP16", [0.5, 65504.0]),
        ("BF16", [0.5, -3, 2.0**100]),
        ("BYTES", ["a\0b", {"base64": "/w=="}]),
        ("FP64", [n / 7 for n in range(30_000)]),
    ],
    ids=["FP16", "BF16", "BYTES", "long"],
)
def test_json_that_nvidias_program_lacks(endpoints, datatype, data):
    reply = infer(endpoints, f"identity_{datatype.lower()}", datatype=datatype, data=data)
    assert reply.json()["outputs"][0]["data"] == data


def test_a_grpc_message_that_is_wrong(endpoints):
    def status(message):
        with grpc.insecure_channel(f"127.0.0.1:{endpoints.grpc_port}") as channel:
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            with pytest.raises(grpc.RpcError) as caught:
                call(message if isinstance(message, bytes) else message.SerializeToString())
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        return caught.value.details()

    def request(raw=(), **tensor):
        tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1], **tensor}
        return service_pb2.ModelInferRequest(
            model_name="identity", inputs=[tensor], raw_input_contents=raw
        )

    assert "no ModelInferRequest" in status(b"\xff\xff")
    assert "2 raw_input_contents" in status(request([bytes(4), bytes(4)]))
    assert "both raw and typed" in status(request([bytes(4)], contents={"fp32_contents": [1]}))
    assert "fp32_contents" in status(request(contents={"int_contents": [1]}))
    assert "300" in status(request(datatype="INT8", contents={"int_contents": [300]}))
    assert "INPUT0" in status(request([bytes(4)], shape=[-1]))
    assert "INPUT0" in status(request([struct.pack("<I", 9)], datatype="BYTES"))


def test_a_bad_request_spoils_no_batch(endpoints):
    good = [json_request([n], shape=[1, 1]) for n in range(8)]
    bad = [json_request([1], shape=[1, 2]), json_request([1], "INT32", [1, 1]), {"inputs": []}] * 2
    mixed = [each for pair in itertools.zip_longest(good, bad) for each in pair if each]
    sent = [begin(endpoints.http_port, "/v2/models/batching/infer", each) for each in mixed]
    for request, reply in zip(mixed, map(finish, sent), strict=True):
        if request in good:
            assert reply.json()["outputs"][0]["data"] == request["inputs"][0]["data"]
        else:
            assert reply.status == 400


def test_the_asyncio_clients(endpoints, protocol):
    module = {"http": tritonclient.http.aio, "grpc": tritonclient.grpc.aio}[protocol]
    port = getattr(endpoints, f"{protocol}_port")

    async def main():
        async with module.InferenceServerClient(f"127.0.0.1:{port}") as client:
            assert await client.is_model_ready("batching")
            rows = [np.full((1, 3), n, np.float32) for n in range(40)]
            calls = (client.infer("batching", inputs(protocol, row)) for row in rows)
            return [each.as_numpy("OUTPUT0")[0, 0] for each in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == list(range(40))


def test_what_is_not_supported_is_refused_and_not_listed(endpoints, client, protocol):
    shared = inputs(protocol)
    shared[0].set_shared_memory("region", 12)
    for call, *arguments in [
        (client.register_system_shared_memory, "region", "/key", 12),
        (client.infer, "identity", shared),
        (client.update_log_settings, {"log_info": True}),
        (client.update_trace_settings, "", {"trace_rate": "1"}),
    ]:
        status, message = failure(call, *arguments)
        assert status in ("501", "UNIMPLEMENTED")
        assert "shared-memory" in message or "cannot be changed" in message
    assert "log_info" in str(client.get_log_settings())
    assert "OFF" in str(client.get_trace_settings())
    extensions = set(ask(endpoints, "/v2").json()["extensions"])
    assert {"classification", "sequence", "binary_tensor_data", "statistics"} <= extensions
    assert not extensions & {"system_shared_memory", "cuda_shared_memory", "trace", "logging"}


def test_metrics_have_a_port_of_their_own(endpoints):
    infer(endpoints)
    reply = finish(begin(endpoints.metrics_port, "/metrics"))
    assert b'nv_inference_request_success{model="identity",version="1"}' in reply.body
    assert finish(begin(endpoints.metrics_port, "/v2")).status == 404
    assert ask(endpoints, "/metrics").status == 404


def test_a_traceback_goes_to_the_log(server, client, protocol, caplog):
    def fail(INPUT0):
        raise ValueError("no good")

    server.add_model("failing", fail, inputs={"INPUT0": "FP32"}, outputs={"y": "FP32"})
    with caplog.at_level(logging.ERROR):
        status, message = failure(client.infer, "failing", inputs(protocol))
    assert status in ("500", "INTERNAL")
    assert "no good" in message
    assert __file__ not in message
    assert __file__ in caplog.text


def test_a_function_that_is_replaced_by_a_generator(server, endpoints):
    def stream(INPUT0):
        yield INPUT0

    signature = {"inputs": {"INPUT0": "FP32"}, "outputs": {"y": "FP32"}}
    server.add_model("héron", lambda INPUT0: 2 * INPUT0, **signature)
    assert infer(endpoints, "h%C3%A9ron").json()["outputs"][0]["data"] == (2 * X).tolist()
    server.add_model("héron", stream, **signature)
    assert "decoupled" in infer(endpoints, "h%C3%A9ron").error
    assert infer(endpoints, "h%C3%A9ron").status == 501
    [event] = ask(endpoints, "/v2/models/h%C3%A9ron/generate_stream", {"INPUT0": 3}).events()
    assert event["y"] == 3


def test_a_traceparent_continues_the_callers_trace(serving, protocol):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace, parent = "ab" * 16, "cd" * 8
    with connect(serving(tracer=provider.get_tracer("test")), protocol) as client:
        for sampled in ("00", "01"):
            header = {"traceparent": f"00-{trace}-{parent}-{sampled}"}
            client.infer("identity", inputs(protocol), headers=header)
    wait_until(
        lambda: {"InferRequest", "identity"} <= {s.name for s in exporter.get_finished_spans()}
    )
    spans = exporter.get_finished_spans()
    assert {span.context.trace_id for span in spans} == {int(trace, 16)}
    [request] = [span for span in spans if span.name == "InferRequest"]
    [model] = [span for span in spans if span.name == "identity"]
    assert request.parent.span_id == int(parent, 16)
    assert model.parent.span_id == request.context.span_id


def test_headers_can_be_forwarded_to_the_model(serving, protocol):
    endpoints = serving(**{f"{protocol}_header_forward_pattern": "^X-team"})
    with connect(endpoints, protocol) as client:
        result = client.infer("echo", inputs(protocol), headers={"x-team": "a", "x-other": "b"})
    parameters = result.get_response()
    parameters = parameters["parameters"] if protocol == "http" else parameters.parameters
    assert "x-team" in parameters
    assert "x-other" not in parameters
