import dataclasses
import datetime
import inspect
import pickle
import time
import types
import weakref

import numpy as np
import pytest

import tritonbind
from tests.support import Gate, event_count, wait_for_event, wait_until
from tritonbind import InferenceRequest, InvalidArgumentError, RequestFlag
from tritonbind._model.request import RequestOptions


def test_every_field_reaches_the_model(server, inputs):
    parameters = {"text": "é", "big": 1700000000000, "on": True, "ratio": 0.25}
    response = (
        server.model("echo")
        .infer(
            inputs=types.MappingProxyType(inputs),
            request_id="né",
            correlation_id="talk",
            flags=RequestFlag.SEQUENCE_END,
            timeout=datetime.timedelta(seconds=2),
            parameters=parameters,
        )
        .result()
    )
    expected = {**parameters, "correlation_id": "talk", "flags": 2, "timeout_us": 2_000_000}
    assert expected.items() <= response.parameters.items()
    assert response.parameters["on"] is True
    assert (response.request_id, response.final, response.error) == ("né", True, None)
    assert (response.model.name, response.model.version) == ("echo", 1)


def test_numpy_scalars_are_accepted(server, inputs):
    parameters = {
        "a": np.int64(2**40),
        "b": np.bool_(True),
        "c": np.float32(0.5),
        "d": np.str_("x"),
    }
    response = (
        server.model("echo", "1")
        .infer(
            inputs=inputs, request_id=np.int64(7), correlation_id=np.uint8(9), parameters=parameters
        )
        .result()
    )
    assert [response.parameters[key] for key in "abcd"] == [2**40, True, 0.5, "x"]
    assert (response.request_id, response.parameters["correlation_id"]) == ("7", 9)


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"parameters": {"k": None}}, InvalidArgumentError, "'k'"),
        ({"parameters": {"k": 2**63}}, InvalidArgumentError, "64-bit"),
        ({"parameters": {"k": "a\0b"}}, InvalidArgumentError, "NUL"),
        ({"parameters": {1: 1}}, TypeError, "parameter name"),
        ({"parameters": [1]}, TypeError, "parameters"),
        ({"request_id": "a\0b"}, InvalidArgumentError, "NUL"),
        ({"correlation_id": -1}, InvalidArgumentError, "correlation_id"),
        ({"correlation_id": 1.5}, TypeError, "correlation_id"),
        ({"flags": 4}, InvalidArgumentError, "flags"),
        ({"flags": tritonbind.capi.ResponseCompleteFlag.FINAL}, TypeError, "RequestFlag"),
        ({"timeout": 0.5}, TypeError, "microseconds"),
        ({"requested_outputs": ["nope"]}, InvalidArgumentError, "nope"),
        ({"requested_outputs": []}, InvalidArgumentError, "empty"),
        ({"top_k": {"nope": 1}}, InvalidArgumentError, "nope"),
        ({"top_k": {"OUTPUT0": 0}}, InvalidArgumentError, "top_k"),
        ({"output_memory_type": "tape"}, InvalidArgumentError, "tape"),
        ({"response_queue": []}, TypeError, "queue"),
        ({"max_buffered": 0}, InvalidArgumentError, "max_buffered"),
        ({"priorty": 1}, TypeError, "priorty"),
    ],
)
def test_bad_options_are_refused(server, inputs, options, error, reason):
    with pytest.raises(error, match=reason):
        server.model("echo").infer(inputs=inputs, **options)


def test_a_priority_is_never_silently_replaced(server, inputs):
    model, row = server.model("priority"), {"INPUT0": [[1.0]]}
    assert model.infer(inputs=row, priority=3).result().final
    with pytest.raises(InvalidArgumentError, match="3 levels"):
        model.infer(inputs=row, priority=4)
    with pytest.warns(RuntimeWarning, match="no priority levels"):
        server.model("identity").infer(inputs=inputs, priority=1).result()


def test_a_higher_priority_overtakes_the_queue(server, gate, request_id):
    model, row = server.model("priority"), {"INPUT0": [[1.0]]}
    model.infer(inputs=row, request_id=request_id, parameters={"gate": gate.name})
    wait_for_event("started", "priority", request_id)
    later = Gate()
    last_of_the_low = [model.infer(inputs=row, priority=3) for _ in range(30)][-1]
    model.infer(inputs=row, priority=3, parameters={"gate": later.name})
    high = model.infer(inputs=row, priority=1)
    gate.open()
    with later:
        assert high.result(10).final
    assert last_of_the_low.result(10).final


def test_a_refilled_request_sends_each_value(server):
    model = server.model("slow")
    request = model.create_request(parameters={"delay_ms": 5})
    pending = []
    for value in range(1, 6):
        request.inputs["INPUT0"] = np.full(1, value, np.float32)
        pending.append(model.infer(request))
    assert [np.asarray(each.result().outputs["OUTPUT0"])[0] for each in pending] == [1, 2, 3, 4, 5]


def test_keywords_override_a_request_without_changing_it(server, inputs):
    model = server.model("echo")
    request = InferenceRequest(model, request_id="a", inputs=inputs)
    assert model.infer(request, request_id="b").result().request_id == "b"
    assert request.request_id == "a"
    with pytest.raises(InvalidArgumentError, match="made for"):
        server.model("identity").infer(request)
    with pytest.raises(TypeError, match="inputs="):
        model.infer(inputs)


def test_an_input_is_held_until_the_model_is_done_and_no_longer(server, gate, request_id):
    value = np.arange(3, dtype=np.float32)
    value.flags.writeable = False
    alive = weakref.ref(value)
    server.model("slow").infer(
        inputs={"INPUT0": value}, request_id=request_id, parameters={"gate": gate.name}
    )
    del value
    wait_for_event("started", "slow", request_id)
    assert alive() is not None
    gate.open()
    wait_until(lambda: alive() is None)


def test_requested_outputs(server):
    pair = {"INPUT0": [1.0], "INPUT1": [2]}
    model = server.model("pair")
    assert list(model.infer(inputs=pair).result().outputs) == ["OUTPUT0", "OUTPUT1"]
    for names in ("OUTPUT1", ["OUTPUT1", "OUTPUT1"]):
        assert list(model.infer(inputs=pair, requested_outputs=names).result().outputs) == [
            "OUTPUT1"
        ]


def test_top_k_with_labels(server):
    scores = {"INPUT0": [0.25, float("nan"), 0.5, 0.25]}
    response = server.model("labels").infer(inputs=scores, top_k={"OUTPUT0": 3}).result()
    assert response.classifications == {
        "OUTPUT0": [[(2, 0.5, "héron"), (0, 0.25, "cat"), (3, 0.25, None)]]
    }
    assert response.classification_label == "héron"


@pytest.mark.parametrize("name", ["fp16", "bf16", "fp64", "int8", "int64"])
def test_top_k_reads_every_type(server, name):
    model = server.model(f"identity_{name}")
    response = model.infer(inputs={"INPUT0": [-3, 96, 0]}, top_k={"OUTPUT0": 9}).result()
    assert response.classifications["OUTPUT0"] == [[(1, 96, None), (2, 0, None), (0, -3, None)]]


def test_top_k_ranks_each_row_of_a_batch(server):
    rows = {"INPUT0": [[1, 2], [4, 3]]}
    response = server.model("batching").infer(inputs=rows, top_k={"OUTPUT0": 1}).result()
    assert [row[0].class_index for row in response.classifications["OUTPUT0"]] == [1, 0]


@pytest.mark.parametrize("correlation_id", [None, 12, "talk"])
def test_a_sequence_sets_its_id_and_flags(server, correlation_id):
    sequence, row = server.model("sequence").sequence(correlation_id), {"INPUT0": [[1.0]]}
    with pytest.raises(InvalidArgumentError):
        sequence.infer({"INPUT0": "refused, so the sequence has not started"})
    pending = [sequence.infer(row), sequence.infer(row), sequence.infer(row, end=True)]
    seen = [each.result(10).parameters for each in pending]
    assert [each["flags"] for each in seen] == [1, 0, 2]
    assert {each["correlation_id"] for each in seen} == {correlation_id or sequence.correlation_id}
    with pytest.raises(InvalidArgumentError, match="ended"):
        sequence.infer(row)


def test_responses_and_errors_pickle(server, inputs):
    response = server.model("echo").infer(inputs=inputs, request_id="a").result()
    response.__dict__["note"] = 1
    clone = pickle.loads(pickle.dumps(response))
    assert (clone.model.name, clone.request_id, clone.note) == ("echo", "a", 1)
    assert np.array_equal(clone.outputs["OUTPUT0"], inputs["INPUT0"])
    with pytest.raises(tritonbind.UnavailableError, match="unpickled"):
        clone.model.infer(inputs=inputs)

    failed = server.model("error").infer(inputs=inputs, raise_on_error=False).result()
    error = pickle.loads(pickle.dumps(failed)).error
    assert type(error) is tritonbind.InternalError and str(error) == failed.error.args[0]


def test_model_queries(server):
    model = server.model("batching")
    assert model.ready() and model.metadata()["versions"] == ["1"]
    assert model.config()["max_batch_size"] == 8
    assert model.statistics()["model_stats"][0]["name"] == "batching"
    assert model.batch_properties() is tritonbind.ModelBatchFlag.FIRST_DIM
    assert model.transaction_properties() is tritonbind.ModelTxnPropertyFlag.ONE_TO_ONE


def test_the_keywords_are_the_fields_of_a_request():
    fields = {each.name for each in dataclasses.fields(InferenceRequest)}
    assert set(RequestOptions.__annotations__) == fields - {"model", "inputs"}
    assert fields - {"model"} <= set(inspect.signature(tritonbind.Model.infer).parameters)


def test_a_response_has_all_that_its_constructor_would_give_it(server, inputs):
    response = server.model("identity").infer(inputs=inputs).result(10)
    assert list(vars(response).items()) == list(vars(dataclasses.replace(response)).items())


@pytest.mark.parametrize("name", ["identity", "batching", "stream", "ensemble"])
def test_a_timeout_holds_where_no_queue_applies_it(server, gate, request_id, name):
    model, inputs = server.model(name), {"INPUT0": [1]}
    options = {"parameters": {"gate": gate.name}, "request_id": request_id}
    with pytest.raises(tritonbind.UnavailableError, match=r"timeout expired.*30000 microseconds"):
        next(model.infer(inputs=inputs, timeout=30_000, **options))
    if name != "ensemble":
        wait_until(
            lambda: (
                event_count("cancelled", name, request_id)
                == event_count("started", name, request_id)
            )
        )
    gate.open()
    assert next(model.infer(inputs=inputs, timeout=2**64 - 1)).outputs


def test_a_timeout_ends_with_the_first_response_of_a_stream(server, gate, inputs):
    gate.open(1)
    stream = server.model("stream").infer(
        inputs=inputs, timeout=500_000, parameters={"gate": gate.name}
    )
    next(stream)
    time.sleep(0.55)
    gate.open()
    assert sum(bool(each.outputs) for each in stream) == 2


def test_no_buffer_is_written_to_after_a_timeout(server, gate, inputs):
    target, model = np.full(4, -1, np.float32), server.model("identity")
    parameters = {"gate": gate.name, "ignore_cancel": True}
    with pytest.raises(tritonbind.UnavailableError):
        options = {"output_buffers": {"OUTPUT0": target}, "parameters": parameters}
        model.infer(inputs=inputs, timeout=20_000, **options).result(10)
    gate.open()
    model.infer(inputs=inputs).result(10)
    assert target.tolist() == [-1] * 4


def test_a_bare_final_flag_is_told_from_a_response(server, inputs):
    assert [each.flags_only for each in server.model("stream").infer(inputs=inputs)] == [
        False
    ] * 3 + [True]
