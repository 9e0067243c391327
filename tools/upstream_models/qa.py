"""What the models under qa/python_models must answer. Each check is named for its folder."""

import json
import os
import shutil
import time

import numpy as np

import tritonbind
from tools.upstream_models.bench import (
    adds_and_subtracts,
    ask,
    expect,
    expect_error,
    stream,
    values,
)

LEFT_OUT = {
    "needing a GPU": [
        *("add_sub_gpu", "bls", "bls_async", "cuda_memory_consumer", "dlpack_empty_output"),
        *("dlpack_io_identity", "dlpack_io_identity_decoupled", "dlpack_test", "ensemble_gpu"),
        *("ensemble_io", "variable_gpu_output"),
    ],
    "needing other backends, weights or the HTTP endpoint": [
        *("bls_model_loading", "bls_onnx_warmup", "custom_metrics"),
        *("fan_add_sub", "torchvision"),
    ],
    "about the worker process, its environment or its shared memory": [
        *("bls_memory", "bls_memory_async", "init_exit", "model_env", "model_init_del"),
        "python_version",
    ],
    "asserting the wording of NVIDIA's error messages": [
        *("bls_request_rescheduling", "identity_bf16", "response_sender_complete_final"),
    ],
    "holding no Python model": ["ensemble", "simple_identity_fp32"],
}

CHECKS = {}
DECOUPLED = "model_transaction_policy { decoupled: true }"
ADD_SUB = "add_sub/config.pbtxt"
ROW = [[1.0, 2.0]]


def check(function):
    CHECKS[function.__name__] = function
    return function


def with_torch(function):
    function.needs_torch = True
    return check(function)


def _adds(name, shape, swapped=False, **options):
    CHECKS[name] = lambda bench: adds_and_subtracts(bench.load(name, **options), shape, swapped)
    CHECKS[name].needs_torch = name.startswith("dlpack")


def _echoes(name, given, returned, value=ROW):
    CHECKS[name] = lambda bench: expect(ask(bench.load(name), **{given: value}), {returned: value})


def _fails(name, text, **inputs):
    CHECKS[name] = lambda bench: expect_error(text, ask, bench.load(name), **inputs)


def _fails_to_load(name, text):
    CHECKS[name] = lambda bench: expect_error(text, bench.load, name)


_adds("add_sub", [16])
_adds("sub_add", [16], swapped=True, config=ADD_SUB)
_adds("auto_complete", [4])
_adds("dlpack_add_sub", [16])
_adds("dlpack_sub_add", [16], swapped=True)
_adds("execute_delayed_model", [1, 16])
_adds("join_add_sub", [1, 1])
_adds("request_rescheduling_addsub", [16])
_echoes("busy_op", "INPUT0", "OUTPUT0")
_echoes("delayed_model", "IN", "OUT")
_echoes("dlpack_identity", "INPUT0", "OUTPUT0")
_echoes("ground_truth", "INPUT0", "OUTPUT0", [[0.25]])
_echoes("identity_fp32", "INPUT0", "OUTPUT0")
_echoes("identity_fp32_logging", "INPUT0", "OUTPUT0")
_echoes("identity_fp32_timeout", "INPUT0", "OUTPUT0")
_echoes("string", "INPUT0", "OUTPUT0", [b"text"])
_echoes("string_identity", "INPUT0", "OUTPUT0", [b"\0\xff"])
_fails("bls_undefined", "undefined_variable", INPUT0=[1])
_fails("execute_error", "during execution", IN=ROW)
_fails("execute_return_error", "", INPUT=ROW)
_fails("fini_error", "NameError", IN=ROW)
_fails("wrong_model", "lorem_ipsum", IN=ROW)
_fails("wrong_return_type", "None", INPUT0=[1, 2, 3, 4])
_fails_to_load("auto_complete_error", "undefined_variable")
_fails_to_load("bls_init_error", "TritonModelException")
_fails_to_load("init_error", "lorem_ipsum")


@check
def async_execute_decouple(bench):
    model = bench.load("async_execute_decouple")
    slow, quick = (model.infer(inputs={"WAIT_SECONDS": [[seconds]]}) for seconds in (2, 0))
    start = time.monotonic()
    expect(values(next(quick)), {"DUMMY_OUT": [0]})
    expect(time.monotonic() - start < 1.5, True)
    expect(values(next(slow)), {"DUMMY_OUT": [0]})


@check
def async_execute_decouple_bls(bench):
    bench.load("async_execute_decouple")
    model = bench.load("async_execute_decouple_bls")
    expect(stream(model, WAIT_SECONDS=[[0.1]]), [{"DUMMY_OUT": [0]}])


@check
def bls_finalize_error(bench):
    model = bench.load("bls_finalize_error")
    bench.server.unload(model, wait_until_unloaded=True, timeout=20)
    expect(model.ready(), False)


@check
def bls_parameters(bench):
    (text,) = ask(bench.load("bls_parameters"), NUMBER_PARAMETERS=[1])["PARAMETERS_AGGREGATED"]
    expect(json.loads(text), {"bool_1": True, "int_1": 1, "str_1": "1"})


@check
def bls_simple(bench):
    callee = bench.load("execute_delayed_model")
    model = bench.load("bls_simple", main="bls_simple.py", more='backend: "python"')
    adds_and_subtracts(model, [1, 16], MODEL_NAME=[callee.name])


@check
def decoupled_grpc_error(bench):
    inputs = {"IN": [1], "MODE": ["MODE_ERROR_FINAL"]}
    responses = bench.load("decoupled_grpc_error").infer(inputs=inputs, raise_on_error=False)
    endings = [(bool(response.error), response.final) for response in responses]
    expect(endings, [(False, False), (True, True)])


@with_torch
def dlpack_square(bench):
    expect(stream(bench.load("dlpack_square"), IN=[2]), [{"OUT": [2]}] * 2)


@check
def error_code(bench):
    error = expect_error("NOT_FOUND", ask, bench.load("error_code"), ERROR_CODE=[["NOT_FOUND"]])
    expect(type(error), tritonbind.NotFoundError)


@check
def execute_cancel(bench):
    for name, more in [("plain", ""), ("decoupled", DECOUPLED)]:
        model = bench.load("execute_cancel", name, more=more)
        responses = model.infer(inputs={"EXECUTE_DELAY": [[20]]})
        time.sleep(0.2)
        responses.cancel()
        expect(type(expect_error("", list, responses)), tritonbind.CancelledError)


@check
def execute_grpc_error(bench):
    model = bench.load("execute_grpc_error")
    expect(ask(model, IN=ROW), {"OUT": ROW})
    expect_error("during execution", ask, model, IN=ROW)


@check
def generate_models(bench):
    model = bench.load(
        "generate_models/mock_llm/1", "llm", config="generate_models/mock_llm/config.pbtxt"
    )
    expect(stream(model, PROMPT=[["a"]], STREAM=[[True]]), [{"TEXT": [[b"a"]]}])


@check
def init_args(bench):
    expect(ask(bench.load("init_args"), IN=ROW), {"OUT": [7]})


@check
def iterative_sequence(bench):
    expect(stream(bench.load("iterative_sequence"), IN=[3]), [{"OUT": [n]} for n in (2, 1, 0)])


@check
def multi_file(bench):
    expect(bench.load("multi_file", config="identity_fp32/config.pbtxt").ready(), True)


@check
def non_contiguous(bench):
    array = np.arange(6600, dtype=np.float32).reshape(2, 10, 11, 6, 5)
    expected = [array.reshape(10, 2, 6, 5, 11), array.T, array.transpose(1, 0, 4, 2, 3)]
    outputs = ask(bench.load("non_contiguous"), INPUT0=array)
    expect(outputs, {f"OUTPUT{index}": each.tolist() for index, each in enumerate(expected)})


@check
def optional(bench):
    expect(ask(bench.load("optional"), INPUT1=[2]), {"OUTPUT0": [7], "OUTPUT1": [3]})


def add_backend(source, backends):
    shutil.copytree(source / "python_based_backends" / "add_sub_backend", backends / "add_sub")


@check
def python_based_backends(bench):
    folder = bench.repository / "subtracts"
    os.makedirs(folder / "1")
    (folder / "config.pbtxt").write_text('backend: "add_sub"')
    (folder / "1" / "model.json").write_text('{"operation": "sub"}')
    expect(ask(bench.server.load("subtracts"), INPUT0=[5] * 4, INPUT1=[2] * 4), {"OUTPUT": [3] * 4})


@with_torch
def pytorch_fp32_fp32(bench):
    outputs = ask(bench.load("pytorch_fp32_fp32"), IN=np.zeros((1, 1, 28, 28), np.float32))
    expect(round(float(np.exp(outputs["OUT"]).sum()), 3), 1)


@check
def response_parameters(bench):
    parameters = {"text": "a", "number": 1, "truth": False}
    inputs = {"RESPONSE_PARAMETERS": [[json.dumps(parameters)]]}
    expect(bench.load("response_parameters").infer(inputs=inputs).result().parameters, parameters)


@check
def response_parameters_decoupled(bench):
    inputs = {"RESPONSE_PARAMETERS": [['[{"a": 1}, {"b": "c"}]']]}
    responses = bench.load("response_parameters_decoupled").infer(inputs=inputs)
    expect([response.parameters for response in responses], [{"a": 1}, {"b": "c"}, {}])


@check
def response_parameters_bls(bench):
    bench.load("response_parameters")
    bench.load("response_parameters_decoupled")
    inputs = {"RESPONSE_PARAMETERS": [['{"a": 1}']], "RESPONSE_PARAMETERS_DECOUPLED": [["[{}]"]]}
    expect(ask(bench.load("response_parameters_bls"), **inputs), {"OUTPUT": [[b"True"]]})


@check
def response_sender(bench):
    def indices(model, before=0, after=0, returns=False):
        responses = stream(
            model,
            NUMBER_OF_RESPONSE_BEFORE_RETURN=[[before]],
            SEND_COMPLETE_FINAL_FLAG_BEFORE_RETURN=[[before > 0 and not after]],
            RETURN_A_RESPONSE=[[returns]],
            NUMBER_OF_RESPONSE_AFTER_RETURN=[[after]],
            SEND_COMPLETE_FINAL_FLAG_AFTER_RETURN=[[after > 0]],
        )
        return [response["INDEX"][0][0] for response in responses]

    for main in ("model.py", "model_async.py"):
        plain = bench.load("response_sender", f"plain {main}", main=main)
        expect([indices(plain, 1), indices(plain, 0, 1)], [[1000], [2000]])
        expect(indices(plain, returns=True), [0])
        decoupled = bench.load("response_sender", f"decoupled {main}", main=main, more=DECOUPLED)
        expect(indices(decoupled, 2, 1), [1000, 1001, 2000])


@check
def response_sender_error(bench):
    inputs = {"INPUT0": [1] * 16, "INPUT1": [1] * 16}
    expect_error("close", stream, bench.load("response_sender_error", more=DECOUPLED), **inputs)


@check
def response_sender_until_cancelled(bench):
    inputs = {"MAX_RESPONSE_COUNT": [500], "DELAY": [20], "INPUT": [4], "IGNORE_CANCEL": [False]}
    responses = bench.load("response_sender_until_cancelled").infer(inputs=inputs)
    expect(values(next(responses)), {"OUTPUT": [4]})
    responses.cancel()
    expect_error("cancelled", list, responses)


def _sequence(model, **inputs):
    return [ask(model, {"correlation_id": 1, "flags": flags}, **inputs) for flags in (1, 0, 2)]


@check
def sequence_int32(bench):
    expect(_sequence(bench.load("sequence_int32"), INPUT=[2]), [{"OUTPUT": [n]} for n in (2, 4, 6)])


@check
def sequence_py(bench):
    outputs = _sequence(bench.load("sequence_py"), INPUT0=[[0]])
    expect(outputs, [{"OUTPUT0": [n]} for n in (1, 2, 3)])


@check
def string_fixed(bench):
    model = bench.load("string_fixed")
    expect([ask(model, INPUT0=["a"])["OUTPUT0"] for _ in range(2)], [[b"123456"], []])
