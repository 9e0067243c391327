"""Calls to other models, and what the oracle's release of NVIDIA's backend cannot be asked."""

import queue

import ml_dtypes
import numpy as np
import pytest

from tests.backend.writing import (
    DECOUPLED,
    all_responses,
    ask,
    on_both_backends,
    write_python_model,
)
from tests.support import run_script, wait_for_event
from tritonbind import _native, capi


@pytest.mark.parametrize(
    "body, config",
    [
        ("def execute(self, requests): return [self.work(requests[0])]", None),
        (
            """def execute(self, requests):
            send = requests[0].get_response_sender().send
            threading.Timer(0.02, lambda: send(self.work(requests[0]), FINAL)).start()""",
            DECOUPLED,
        ),
    ],
)
@on_both_backends
def test_a_call_carries_the_trace(load, body, config):
    model = load(
        f"""
        def work(self, request):
            assert not call("identity", trace=request.trace()).exec().has_error()
            return out(1)
        {body}
        """,
        config,
    )
    traces = queue.Queue()
    assert all_responses(model, trace=traces.put) == [[[1]]]
    trace = traces.get(timeout=10)
    assert [(child.model_name, child.parent_id) for child in trace.children] == [
        ("identity", trace.id)
    ]
    assert trace.compute_ns > 0
    assert all_responses(model) == [[[1]]]


def test_the_trace_context_reaches_the_model(server, load, shared):
    model = load("""
        def execute(self, requests):
            shared.kept.append(requests[0].trace().get_context())
            return [out(1)]
    """)
    trace = capi.InferenceTrace(capi.InferenceTraceLevel.TIMESTAMPS, 0, None, None, None)
    trace.context = "00-parent"
    inputs = {"IN": np.ones(1, np.float32)}
    arguments = server._running(), model.name, -1, inputs, print, _native.RequestSettings()
    stream = _native.submit(*arguments, trace=trace)
    assert stream.take(model._responses, 10)
    assert shared.kept == ["00-parent"]


@on_both_backends
def test_a_call_carries_its_settings_and_returns_parameters(server, load, shared):
    server.load("echo")
    model = load(
        """
        def execute(self, requests):
            request = call(
                "echo", request_id="id", correlation_id="c", timeout=10**7, parameters={"k": 0.5}
            )
            request.set_flags(pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
            return [out(1, parameters=json.loads(request.exec().parameters()) | {"b": True})]
    """,
        top="import json",
    )
    parameters = model.infer(inputs={"IN": [0]}).result().parameters
    expected = {"request_id": "id", "correlation_id": "c", "flags": 2, "timeout_us": 10**7}
    assert parameters.items() >= (expected | {"k": 0.5, "b": True}).items()


@on_both_backends
def test_an_error_keeps_its_code(load):
    model = load("""
        def execute(self, requests):
            error = call("identity", parameters={"error_code": 2}).exec().error()
            return [pb_utils.InferenceResponse(error=error)]
    """)
    with pytest.raises(capi.NotFoundError):
        ask(model)


@pytest.mark.parametrize("ending", ["responses.cancel(); list(responses)", "del responses"])
@on_both_backends
def test_an_iterator_cancels(load, ending, python_backend):
    request_id = f"{python_backend}: {ending}"
    model = load(f"""
        def execute(self, requests):
            parameters = {{"responses": 10**6, "delay_ms": 2}}
            request = call("stream", request_id={request_id!r}, parameters=parameters)
            responses = request.exec(decoupled=True)
            next(responses)
            {ending}
            return [out(1)]
    """)
    assert ask(model) == [1]
    wait_for_event("cancelled", "stream", request_id)


@on_both_backends
def test_async_calls_overlap_and_iterate_without_blocking(load):
    model = load("""
        async def execute(self, requests):
            parameters = {"responses": 10**6, "delay_ms": 5}
            endless = await call("stream", parameters=parameters).async_exec(decoupled=True)
            short = await call("stream").async_exec(decoupled=True)
            count = len([response async for response in short if response.output_tensors()])
            endless.cancel()
            return [out(count)]
    """)
    assert ask(model) == [3]


@on_both_backends
def test_a_blocking_call_between_async_models_does_not_deadlock(load):
    inner = load("async def execute(self, requests): return [out(2)]")
    outer = load(f"""
        async def execute(self, requests):
            inputs = requests[0].inputs()
            return [pb_utils.InferenceRequest("", 0, inputs, ["OUT"], {inner.name!r}).exec()]
    """)
    assert ask(outer) == [2]


@on_both_backends
def test_load_model_from_files(server, load):
    model = load("""
        def execute(self, requests):
            config = '{"backend": "python"}'
            pb_utils.load_model("made", config, {"file:1/model.py": b"class TritonPythonModel: 0"})
            return [out(pb_utils.is_model_ready("made", "1"))]
    """)
    assert ask(model) == [1]
    server.unload("made")


@on_both_backends
def test_bfloat16_and_numpy_dlpack(load):
    tensors = {
        kind: [{"name": name, "data_type": "TYPE_BF16", "dims": [-1]}]
        for kind, name in [("input", "IN"), ("output", "OUT")]
    }
    model = load(
        """
        def execute(self, requests):
            (tensor,) = requests[0].inputs()
            assert tensor.triton_dtype() == 14
            copy = pb_utils.Tensor.from_dlpack("OUT", np.arange(3.0)[::2])
            assert copy.as_numpy().tolist() == [0, 2]
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", tensor.as_numpy()[::-1])])]
        """,
        tensors,
    )
    response = model.infer(inputs={"IN": np.array([1, 2.5], ml_dtypes.bfloat16)}).result()
    assert response.outputs["OUT"].as_numpy().tolist() == [2.5, 1]


@on_both_backends
def test_a_sequence_with_control_inputs_and_a_reshaped_output(load):
    start = {"kind": "CONTROL_SEQUENCE_START", "fp32_false_true": [0, 1]}
    config = {
        "max_batch_size": 1,
        "sequence_batching": {"control_input": [{"name": "START", "control": [start]}]},
        "output": [{"name": "OUT", "data_type": "TYPE_FP32", "dims": [1], "reshape": {}}],
    }
    model = load(
        """
        def execute(self, requests):
            if pb_utils.get_input_tensor_by_name(requests[0], "START").as_numpy().item():
                self.total = 0
            self.total += given(requests[0]).item()
            return [out(self.total)]
        """,
        config,
    )
    steps = [
        ask(model, [n], correlation_id=5, flags=flags) for n, flags in [(1, 1), (2, 0), (3, 2)]
    ]
    assert steps == [[[1]], [[3]], [[6]]]


def test_a_call_carries_the_trace_of_another_frontend(tmp_path):
    outer = """
        def execute(self, requests):
            pb_utils.InferenceRequest("", 0, [], [], "inner", trace=requests[0].trace()).exec()
            return [pb_utils.InferenceResponse()]
    """
    inner = "def execute(self, requests): return [pb_utils.InferenceResponse()]"
    for name, body in [("outer", outer), ("inner", inner)]:
        write_python_model(tmp_path, name, body, {"input": []})
    finished = run_script(
        """
        import ctypes, queue, sys, tritonbind
        from ctypes import CFUNCTYPE, byref, c_int64, c_uint32, c_uint64, c_void_p

        library = ctypes.CDLL("", handle=tritonbind._runtime.open_library())
        released = queue.Queue()

        def c(name, *arguments):
            assert not getattr(library, f"TRITONSERVER_{name}")(*arguments)

        def deleter(name):
            delete = lambda handle, *_: c(name, c_void_p(handle))
            return CFUNCTYPE(None, c_void_p, c_uint32, c_void_p)(delete)

        @CFUNCTYPE(None, c_void_p, c_void_p)
        def release_trace(trace, _):
            own, parent = c_uint64(), c_uint64()
            c("InferenceTraceId", c_void_p(trace), byref(own))
            c("InferenceTraceParentId", c_void_p(trace), byref(parent))
            c("InferenceTraceDelete", c_void_p(trace))
            released.put((own.value, parent.value))

        ignore = CFUNCTYPE(None)(lambda: None)
        on_release = deleter("InferenceRequestDelete")
        on_response = deleter("InferenceResponseDelete")
        from tritonbind.compat import Server
        with Server(model_repository=sys.argv[1], python_backend="in_process") as server:
            address = c_void_p(server._ptr())
            trace, request, allocator = c_void_p(), c_void_p(), c_void_p()
            c("InferenceTraceNew", byref(trace), 4, c_uint64(0), ignore, release_trace, None)
            c("ResponseAllocatorNew", byref(allocator), ignore, ignore, None)
            c("InferenceRequestNew", byref(request), address, b"outer", c_int64(-1))
            c("InferenceRequestSetReleaseCallback", request, on_release, None)
            c("InferenceRequestSetResponseCallback", request, allocator, None, on_response, None)
            c("ServerInferAsync", address, request, trace)
            root, child = sorted(released.get(timeout=20) for _ in range(2))
            print(root[1] == 0, child[1] == root[0])
        """,
        tmp_path,
    )
    assert finished.stdout == "True True\n"


@on_both_backends
def test_a_call_has_the_values_that_it_was_given(load):
    model = load("""
        async def execute(self, requests):
            array, calls = np.zeros(5000, np.float32), []
            inputs, slowly = [pb_utils.Tensor("INPUT0", array)], {"delay_ms": 10}
            request = pb_utils.InferenceRequest("", 0, inputs, [], "identity", parameters=slowly)
            for number in range(4):
                array[:] = number
                calls.append(request.async_exec() if number % 2 else request.exec(decoupled=True))
            array[:] = -1
            responses = [await each if n % 2 else next(each) for n, each in enumerate(calls)]
            return [out(*(each.output_tensors()[0].as_numpy().mean() for each in responses))]
    """)
    assert ask(model) == [0, 1, 2, 3]


def test_a_call_that_is_waited_for_lends_its_inputs(server, load):
    model = load(
        """
        def execute(self, requests):
            array = np.zeros(5000, np.float32)
            inputs, echo = [pb_utils.Tensor("INPUT0", array)], {"echo": True}
            request = pb_utils.InferenceRequest("", 0, inputs, [], "identity", parameters=echo)
            address = json.loads(request.exec().parameters())["input_address"]
            return [out(address == array.ctypes.data)]
        """,
        top="import json",
    )
    assert ask(model) == [1]


@on_both_backends
def test_a_stream_that_the_model_keeps_outlives_an_exception(load):
    model = load("""
        def execute(self, requests):
            if not hasattr(self, "stream"):
                parameters = {"responses": 5, "delay_ms": 20}
                self.stream = stream = call("stream", parameters=parameters).exec(decoupled=True)
                next(stream)
                raise ValueError
            return [out(*(each.has_error() for each in self.stream))]
    """)
    (error,) = all_responses(model)
    assert isinstance(error, capi.InternalError) and ask(model) == [0] * 5
