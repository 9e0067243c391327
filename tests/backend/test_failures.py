"""Whatever a model does, each request ends once, and only the guilty ones fail."""

import numpy as np
import pytest

import tritonbind
from _tritonbind_model.error_text import split_error
from tests.backend.writing import DECOUPLED, all_responses, ask, on_both_backends
from tests.support import wait_until
from tritonbind import capi

STRICT = {"parameters": {"strict_outputs": {"string_value": "true"}}}
MISBEHAVIOUR = {
    "1 / 0": 'ZeroDivisionError: division by zero\n\nAt:\n  Traceback[^$]*model.py", line',
    "sys.exit(3)": "SystemExit: 3",
    "(_ for _ in ()).throw(ValueError('\\0 \\udc80 end'))": r"ValueError: \\0 \\udc80 end",
    "[]": "0 responses for 1 requests",
    "[out(1), out(2)]": "2 responses for 1 requests",
    "out(1)": "must return a list of responses, not InferenceResponse",
    "['text']": "a str, not an InferenceResponse",
    "None": "dropped the request",
    "[None]": "dropped the request",
    "[response('OTHER', np.zeros(1, 'f'))]": "output 'OTHER', but its configuration has 'OUT'",
    "[response('OUT', np.zeros(1))]": "'OUT' as FP64, but its configuration says FP32",
    "[response('OUT', np.zeros((1, 2), 'f'))]": r"shape \[1, 2\], but .* says \[-1\]",
    "[response('OUT', np.zeros(1, complex))]": "no data type for complex128",
    "[response('OUT', [1.0])]": "needs a NumPy array, not list",
    "[pb_utils.InferenceResponse(out(1).output_tensors() * 2)]": "'OUT' twice",
    "[out(1, parameters={'a': [1]})]": "parameter 'a' must be",
    "[out(1, parameters={'a': 2**70})]": "'a'",
    "requests[0].set_release_flags(2) or [out(1)]": "rescheduled request's response must be None",
    "requests[0].set_release_flags(2)": "(?i)reschedul",
    "requests[0].set_release_flags(4)": "must be ALL or RESCHEDULE",
}


@pytest.mark.parametrize("prefix", ["", "async "])
@on_both_backends
def test_misbehaviour_fails_the_request_and_not_the_model(load, prefix):
    model = load(
        f"""
        {prefix}def execute(self, requests):
            return eval(json.loads(requests[0].parameters())["expression"])
        """,
        STRICT,
        top="import json\n"
        "response = lambda *tensor: pb_utils.InferenceResponse([pb_utils.Tensor(*tensor)])",
    )
    for expression, message in MISBEHAVIOUR.items():
        (error,) = all_responses(model, parameters={"expression": expression})
        with pytest.raises(tritonbind.TritonError, match=message):
            raise error
    assert ask(model, parameters={"expression": "[out(5)]"}) == [5]
    (statistics,) = model.statistics()["model_stats"]
    assert statistics["inference_stats"]["success"]["count"] >= 1
    assert statistics["inference_stats"]["fail"]["count"] >= len(MISBEHAVIOUR) - 1


@on_both_backends
def test_a_bad_response_spares_the_rest_of_its_batch(load):
    model = load(
        """
        def execute(self, requests):
            arrays = [given(request) for request in requests]
            arrays = [array.astype(int) if array.item() == 1 else array for array in arrays]
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", a)]) for a in arrays]
        """,
        {"max_batch_size": 3, "dynamic_batching": {"max_queue_delay_microseconds": 10**7}} | STRICT,
    )
    streams = [model.infer(inputs={"IN": [[n]]}, raise_on_error=False) for n in range(3)]
    assert [stream.result().error is None for stream in streams] == [True, False, True]
    (statistics,) = model.statistics()["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (2, 1)
    assert statistics["inference_stats"]["fail"]["count"] == 1
    assert statistics["batch_stats"][0]["batch_size"] == 3


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    "ending, message",
    [
        ("pass", "dropped the request"),
        ("threading.Timer(0.01, sender.send, [out(2)]).start()", "dropped the request"),
        ("raise ValueError('late')", "ValueError: late"),
        ("return [out(2)]", "must return None"),
        ("sender.send(pb_utils.InferenceResponse([pb_utils.Tensor('X', np.ones(1))]))", "'X'"),
    ],
)
@on_both_backends
def test_a_stream_that_is_not_finished_ends_with_an_error(load, prefix, ending, message):
    model = load(
        f"""
        {prefix}def execute(self, requests):
            sender = requests[0].get_response_sender()
            sender.send(out(1))
            {ending}
        """,
        DECOUPLED | STRICT,
    )
    first, *_, last = all_responses(model)
    assert first == [[1]]
    assert message in str(last)
    wait_until(lambda: model.statistics()["model_stats"][0]["inference_stats"]["fail"]["count"])


@on_both_backends
def test_racing_senders_give_one_final_and_one_release(server, load):
    model = load(
        """
        def execute(self, requests):
            def race(sender):
                try:
                    sender.send(out(1))
                    sender.send(out(2), FINAL)
                except pb_utils.TritonModelException:
                    pass

            for _ in range(3):
                threading.Thread(target=race, args=[requests[0].get_response_sender()]).start()
            if given(requests[0])[0] % 2:
                raise ValueError("as well")
        """,
        DECOUPLED,
    )
    for number in range(60):
        responses = list(model.infer(inputs={"IN": [number]}, raise_on_error=False))
        assert [response.final for response in responses].index(True) == len(responses) - 1

    def counted():
        counts = model.statistics()["model_stats"][0]["inference_stats"]
        return counts["success"]["count"] + counts["fail"]["count"]

    wait_until(lambda: counted() == 60)
    wait_until(lambda: tritonbind._native.flights_in_progress(server._running()) == 0)


@pytest.mark.parametrize(
    "body, top, message",
    [
        ("pass", "import no_such_module", "the import .*No module named 'no_such_module'"),
        ("def (", "", "SyntaxError"),
        ("def initialize(self, args): sys.exit(1)", "", "initialize .*SystemExit"),
        ("def initialize(self, args): call('identity').exec()", "", "during initialize"),
        ("def auto_complete_config(config): pass", "", "must return its ModelConfig"),
    ],
)
@on_both_backends
def test_a_failed_load_names_its_cause(load, body, top, message):
    with pytest.raises(tritonbind.TritonError, match=message):
        load(body, top=top)


@on_both_backends
def test_a_missing_class_or_file_is_named(load):
    with pytest.raises(tritonbind.TritonError, match="defines no TritonPythonModel"):
        load("pass", files={"1/model.py": ""})
    with pytest.raises(tritonbind.TritonError, match=r"has no file .*other\.py"):
        load("pass", {"default_model_filename": "other.py"})


def test_finalize_may_fail_and_may_not_call_models(server, load, shared):
    model = load("""
        def finalize(self):
            try:
                call("identity").exec()
            except pb_utils.TritonModelException as error:
                shared.kept.append(str(error))
                raise
    """)
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
    assert "finalize" in shared.kept[0]


def test_an_exception_of_tritonbind_keeps_its_code(load, shared):
    shared.error = capi.InvalidArgumentError("too long")
    model = load("def execute(self, requests): raise shared.error")
    with pytest.raises(capi.InvalidArgumentError, match="too long"):
        ask(model)


@pytest.mark.parametrize("declared", ["INT8", "UINT16", "INT64", "UINT64"])
def test_integers_of_another_width_are_converted_only_if_they_fit(load, shared, declared):
    model = load(
        """
        def execute(self, requests):
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", shared.array)])]
        """,
        {"output": [{"name": "OUT", "data_type": f"TYPE_{declared}", "dims": [-1]}]} | STRICT,
    )
    limits = np.iinfo(declared.lower())
    for kind in ("int8", "uint8", "int32", "int64", "uint64"):
        for value in (np.iinfo(kind).min, 100, np.iinfo(kind).max):
            shared.array = np.array([0, value], kind)
            (result,) = all_responses(model)
            if limits.min <= value <= limits.max:
                assert result == [[0, value]]
            else:
                assert f"its configuration says {declared}" in str(result)


@on_both_backends
def test_a_request_that_was_cancelled_in_the_queue_never_runs(load, tmp_path):
    seen = tmp_path / "seen"
    model = load(f"""
        def execute(self, requests):
            with open({str(seen)!r}, "a") as file:
                file.write(str(int(given(requests[0]).item())))
            while not given(requests[0]).item() and not requests[0].is_cancelled():
                time.sleep(0.002)
            return [out(1)]
    """)
    streams = [model.infer(inputs={"IN": [n]}, raise_on_error=False) for n in range(6)]
    wait_until(seen.exists)
    for number in 4, 2, 1, 0:
        streams[number].cancel()
    errors = [type(each.result(20).error) for each in streams]
    assert [n for n, each in enumerate(errors) if each is capi.CancelledError] == [1, 2, 4]
    assert seen.read_text() == "035"
    (statistics,) = model.statistics()["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (3, 3)


@on_both_backends
def test_a_final_response_with_no_outputs_is_passed_on(load):
    send = "requests[0].get_response_sender().send(pb_utils.InferenceResponse(parameters=P), FINAL)"
    model = load(f"def execute(self, requests): {send}", DECOUPLED, top="P = {'last': True}")
    (response,) = model.infer(inputs={"IN": [0]})
    assert (response.final, response.outputs, response.parameters) == (True, {}, {"last": True})


@pytest.mark.parametrize(
    "top, cause",
    [
        ("def (secret", "SyntaxError: invalid syntax"),
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("open(__file__ + 'x')", "No such file or directory: '.../model.pyx'"),
    ],
)
@on_both_backends
def test_a_message_names_its_cause_once_and_no_folder_or_source(load, top, cause):
    with pytest.raises(tritonbind.TritonError) as caught:
        load("pass", top=top)
    message, details = split_error(str(caught.value))
    assert message.endswith(cause) and "\n" not in message
    assert str(caught.value).count(cause.partition(": '.")[0]) == 1
    assert top in details and "/1/model.py" in details


@on_both_backends
def test_a_source_in_utf_16_is_named(load):
    with pytest.raises(tritonbind.TritonError, match=r"helper\.py is UTF-16: save it as UTF-8"):
        load("pass", top="import helper", files={"1/helper.py": "X = 1".encode("utf-16")})
