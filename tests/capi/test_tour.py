"""Calls every function of the C API and every member of `capi`, and proves that none is missed."""

import concurrent.futures
import contextlib
import ctypes
import inspect
import json
import queue

import numpy
import pytest

from tests.capi.client import (
    FINAL,
    TIMEOUT,
    floats,
    infer,
    make_options,
    make_request,
    make_trace,
    parameters,
    parsed,
    submit,
    values,
)
from tests.models import LABELS, fixture_config
from tests.support import wait_until, write_model, write_repository
from tests.support.isolation import isolated
from tritonbind import _native, _runtime, capi

CPU, FP32 = capi.MemoryType.CPU, capi.DataType.FP32
Activity, Level, Kind = capi.InferenceTraceActivity, capi.InferenceTraceLevel, capi.MetricKind
MODELS = ["identity", "echo", "labels", "priority", "pair", "stream", "ensemble", "cached"]


@pytest.mark.local_cache
@isolated
def test_nothing_is_missed(tmp_path):
    unused = watch_members()
    visit_names()
    options = visit_options(tmp_path)
    server = capi.Server(options)
    visit_log(tmp_path / "triton.log")
    visit_server(server)
    visit_repositories(server, tmp_path)
    visit_request_properties(server)
    visit_request_inputs(server)
    visit_allocator(server)
    visit_traces(server)
    visit_metrics(server)
    visit_closing(server, options)
    assert not unused, sorted(unused)
    # A stop returns once the models are gone, and Triton's verdict and the deletion follow.
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not _native.uncalled_functions())
    assert _native.uncalled_functions() == []


def watch_members():
    """Return the names of all functions, methods and properties. Using one removes it."""
    unused = set()

    def watched(name, function):
        def call(*arguments, **keywords):
            result = function(*arguments, **keywords)
            unused.discard(name)
            return result

        unused.add(name)
        return call

    for name in capi.__all__:
        value = getattr(capi, name)
        if inspect.isroutine(value):
            setattr(capi, name, watched(name, value))
        elif inspect.isclass(value) and type(value) is type(capi.Server):
            for key, member in list(vars(value).items()):
                path = f"{name}.{key}"
                if key.startswith("_"):
                    continue
                if isinstance(member, property):
                    setter = member.fset and watched(f"{path} =", member.fset)
                    setattr(value, key, property(watched(path, member.fget), setter))
                elif callable(member):
                    setattr(value, key, watched(path, member))
    assert len(unused) > 160
    return unused


def visit_names():
    assert capi.api_version() >= (1, 34)
    assert capi.data_type_string(capi.DataType.BF16) == "BF16"
    assert capi.string_to_data_type("UINT8") is capi.DataType.UINT8
    assert capi.data_type_byte_size(capi.DataType.FP64) == 8
    assert capi.memory_type_string(capi.MemoryType.CPU_PINNED) == "CPU_PINNED"
    assert capi.parameter_type_string(capi.ParameterType.BYTES) == "BYTES"
    assert capi.instance_group_kind_string(capi.InstanceGroupKind.MODEL) == "MODEL"
    assert capi.inference_trace_level_string(Level.TENSORS) == "TENSORS"
    assert capi.inference_trace_activity_string(Activity.COMPUTE_END) == "COMPUTE_END"
    assert capi.Message('{"é": 1}').serialize_to_json() == '{"é": 1}'


def visit_options(folder):
    repository = write_repository(folder / "models", *MODELS)
    custom = write_model(folder / "scratch", "custom", fixture_config("INT8")) / "config.pbtxt"
    write_model(repository, "custom", fixture_config(), {"configs/tour.pbtxt": custom.read_text()})
    options = make_options(*MODELS, "custom", repository=repository)
    options.set_server_id("tour")
    options.set_strict_model_config(True)
    options.set_model_config_name("tour")
    options.set_rate_limiter_mode(capi.RateLimitMode.EXEC_COUNT)
    options.add_rate_limiter_resource("tokens", 4, -1)
    options.set_cuda_memory_pool_byte_size(0, 0)
    options.set_cuda_virtual_address_size(0, 0)
    options.set_response_cache_byte_size(0)
    options.set_cache_config("local", '{"size": 1048576}')
    options.set_cache_directory(_runtime.current().cache_directory)
    options.set_min_supported_compute_capability(6.0)
    options.set_exit_on_error(True)
    options.set_strict_readiness(False)
    options.set_buffer_manager_thread_count(0)
    options.set_model_load_thread_count(2)
    options.set_model_load_retry_count(1)
    options.set_model_namespacing(False)
    options.set_enable_peer_access(False)
    options.set_log_file(folder / "triton.log")
    options.set_log_error(True)
    options.set_log_format(capi.LogFormat.ISO8601)
    options.set_log_verbose(0)
    options.set_metrics(True)
    options.set_repo_agent_directory(folder)
    options.set_model_load_device_limit(capi.InstanceGroupKind.GPU, 0, 0.5)
    options.set_backend_config("fixture", "setting", "value")
    options.set_host_policy("cpu", "cpu-cores", "0-0")
    options.set_metrics_config("", "summary_latencies", "true")
    return options


def visit_log(path):
    assert capi.log_is_enabled(capi.LogLevel.ERROR)
    assert not capi.log_is_enabled(capi.LogLevel.VERBOSE)
    capi.log_message(capi.LogLevel.ERROR, "tour.py", 12, "a message")
    assert "Z E " in (line := path.read_text().splitlines()[-1])
    assert "tour.py:12]" in line and "a message" in line


def visit_server(server):
    assert server.is_live() and server.is_ready()
    assert server.model_is_ready("identity", 1) and not server.model_is_ready("identity", 2)
    assert server.model_batch_properties("priority") == (capi.ModelBatchFlag.FIRST_DIM, 0)
    assert server.model_transaction_properties("stream") == (capi.ModelTxnPropertyFlag.DECOUPLED, 0)
    assert parsed(server.metadata())["name"] == "tour"
    assert parsed(server.model_metadata("custom"))["inputs"][0]["datatype"] == "INT8"
    assert parsed(server.model_config("priority"))["max_batch_size"] == 1
    assert [values(infer(server, "cached")) for _ in range(2)] == [[1, 2, 3]] * 2
    (statistics,) = parsed(server.model_statistics("cached"))["model_stats"]
    assert statistics["inference_stats"]["cache_hit"]["count"] == 1
    ready = parsed(server.model_index(capi.ModelIndexFlag.READY))
    assert {model["name"] for model in ready} == {*MODELS, "custom"}
    server.set_exit_timeout(5)


def visit_repositories(server, folder):
    second = write_repository(folder / "second", "slow")
    server.register_model_repository(second, [capi.Parameter("slow", "renamed")])
    server.load_model("renamed")
    assert values(infer(server, "renamed", delay_ms=0)) == [1, 2, 3]
    server.unload_model_and_dependents("renamed")
    assert not server.model_is_ready("renamed")
    server.unregister_model_repository(second)
    with pytest.raises(capi.TritonError, match="renamed"):
        server.load_model("renamed")

    config = parsed(server.model_config("labels")) | {"name": "sent"}
    given = {"config": json.dumps(config), "file:labels.txt": b"one\n", "file:1/empty": b""}
    server.load_model_with_parameters("sent", [capi.Parameter(*item) for item in given.items()])
    assert infer(server, "sent").output_classification_label(0, 0) == "one"
    server.unload_model("sent")

    options = make_options(repository=second)
    options.set_model_control_mode(capi.ModelControlMode.POLL)
    with capi.Server(options) as polling:
        write_repository(second, "identity")
        assert not polling.model_is_ready("identity")
        polling.poll_model_repository()
        assert polling.model_is_ready("identity")
        polling.stop()
        with pytest.raises(capi.UnavailableError):
            polling.model_index()


def visit_request_properties(server):
    request = make_request(server, "priority", floats().reshape(1, 3))
    settings = {
        "id": "née",
        "flags": capi.RequestFlag.SEQUENCE_END,
        "correlation_id_string": "text",
        "correlation_id": 2**40,
        "priority": 1,
        "priority_uint64": 3,
        "timeout_microseconds": 2**33,
    }
    for name, value in settings.items():
        setattr(request, name, value)
        assert getattr(request, name) == value
    request.set_int_parameter("int", 1_700_000_000_000)
    request.set_bool_parameter("bool", True)
    request.set_double_parameter("double", 0.1)
    request.set_string_parameter("string", "é")
    response = submit(server, request).one()
    assert (response.model, response.id) == (("priority", 1), "née")
    seen = parameters(response)
    assert [seen[key] for key in ("flags", "correlation_id", "timeout_us")] == [2, 2**40, 2**33]
    assert [response.parameter(index) for index in range(4)] == [
        ("int", capi.ParameterType.INT, 1_700_000_000_000),
        ("bool", capi.ParameterType.BOOL, True),
        ("double", capi.ParameterType.DOUBLE, 0.1),
        ("string", capi.ParameterType.STRING, "é"),
    ]
    assert infer(server, "labels").output_classification_label(0, 2) == LABELS[2]

    # The second request is cancelled in the queue, where Triton's error has no message.
    row = floats().reshape(1, 3)
    requests = [make_request(server, "priority", row, gate="shut") for _ in range(4)]
    inboxes = [submit(server, request) for request in requests]
    for request in reversed(requests):
        assert not request.is_cancelled()
        request.cancel()
    for inbox in inboxes:
        with pytest.raises(capi.CancelledError, match="was cancelled"):
            inbox.one().throw_if_response_error()


def visit_request_inputs(server):
    request = make_request(server, "pair")
    request.remove_input("INPUT0")
    request.add_input("INPUT0", FP32, [2])
    request.append_input_data("INPUT0", floats(9, 9))
    request.remove_all_input_data("INPUT0")
    request.append_input_data("INPUT0", floats(4, 5))
    request.append_input_data_with_host_policy("INPUT0", floats(4, 5), None, None, None, "cpu")
    attributes = capi.BufferAttributes()
    attributes.byte_size, attributes.memory_type, attributes.memory_type_id = 4, CPU, 0
    assert (attributes.byte_size, attributes.memory_type, attributes.memory_type_id) == (4, CPU, 0)
    request.add_input("INPUT1", capi.DataType.INT32, [1])
    request.append_input_data_with_buffer_attributes("INPUT1", numpy.int32([6, 7]), attributes)
    for name in ["OUTPUT0", "OUTPUT1"]:
        request.add_requested_output(name)
    request.remove_requested_output("OUTPUT0")
    response = submit(server, request).one()
    assert (response.output_count, values(response, "OUTPUT1")) == (1, [6])
    request.remove_all_requested_outputs()
    assert values(submit(server, request).one()) == [4, 5]

    request = make_request(server)
    request.remove_all_inputs()
    request.add_raw_input("raw")
    request.append_input_data("raw", floats(7, 8).tobytes())
    server.infer_async(request)
    request.get_next_response(future := concurrent.futures.Future())
    response, flags = future.result(TIMEOUT)
    output = response.output(0)
    assert (values(response), flags) == ([7, 8], FINAL)
    assert tuple(output) == ("OUTPUT0", FP32, (2,), output.data_ptr, 8, CPU, 0)


def visit_allocator(server):
    calls, buffer = [], bytearray(12)
    handle = ctypes.create_string_buffer(bytes(range(64)), 64)

    def recorded(name, result=None):
        def callback(given, *arguments):
            calls.append((name, given is allocator, *arguments))
            return result

        return callback

    def attributes_fn(_, name, attributes, *userps):
        attributes.cuda_ipc_handle = ctypes.addressof(handle)
        copy = ctypes.string_at(attributes.cuda_ipc_handle, 64)
        calls.append(("attributes", copy == handle.raw, name, attributes.byte_size, *userps))

    allocator = capi.ResponseAllocator(
        recorded("alloc", (buffer, "buffer", CPU, 0)), recorded("release"), recorded("start")
    )
    allocator.set_query_function(recorded("query", (capi.MemoryType.CPU_PINNED, 3)))
    allocator.set_buffer_attributes_function(attributes_fn)
    request, seen = make_request(server, query=1), queue.SimpleQueue()
    request.set_response_callback(allocator, "allocator", lambda *given: seen.put(given), "r")
    request.set_release_callback(lambda *given: seen.put(given), "release")
    server.infer_async(request)
    response, *rest = seen.get(timeout=TIMEOUT)
    assert rest == [FINAL, "r"]
    assert seen.get(timeout=TIMEOUT) == (request, capi.RequestReleaseFlag.ALL, "release")
    assert (response.output(0).userp, buffer) == ("buffer", floats().tobytes())
    assert parameters(response)["query_memory_type_id"] == 3
    response.close()
    wait_until(lambda: len(calls) == 5)
    assert calls == [
        ("query", True, "allocator", "OUTPUT0", 12, CPU, 0),
        ("start", True, "allocator"),
        ("alloc", True, "OUTPUT0", 12, CPU, 0, "allocator"),
        ("attributes", True, "OUTPUT0", 12, "allocator", "buffer"),
        ("release", True, buffer, "buffer", 12, CPU, 0),
    ]

    def refuse(*_):
        raise capi.NotFoundError

    with pytest.raises(capi.NotFoundError, match="Not found"):
        infer(server, allocator=capi.ResponseAllocator(refuse)).throw_if_response_error()


def visit_traces(server):
    times, tensors, released = {}, {}, queue.SimpleQueue()

    def on_activity(trace, activity, timestamp, userp):
        times[activity] = timestamp

    def on_tensor(trace, activity, name, data_type, address, size, *rest):
        tensors[activity] = (name, data_type, ctypes.string_at(address, size), *rest)

    def on_release(*given):
        released.put(given)

    level = Level.TIMESTAMPS | Level.TENSORS
    trace = capi.InferenceTrace(level, 9, on_activity, on_tensor, on_release, "userp")
    trace.context = '{"a":"b"}'
    trace.report_activity(5, "custom")
    assert (times.pop(Activity.CUSTOM_ACTIVITY), trace.context) == (5, '{"a":"b","5":"custom"}')
    request = make_request(server)
    request.id = "traced"
    submit(server, request, trace=trace).one()
    assert released.get(timeout=TIMEOUT) == (trace, "userp")
    assert sorted(times, key=lambda activity: (times[activity], activity)) == list(Activity)[:7]
    sent = (FP32, floats().tobytes(), (3,), CPU, 0, "userp")
    assert tensors[Activity.TENSOR_QUEUE_INPUT] == ("INPUT0", *sent)
    assert tensors[Activity.TENSOR_BACKEND_OUTPUT] == ("OUTPUT0", *sent)
    assert (trace.model_name, trace.model_version) == ("identity", 1)
    assert (trace.request_id, trace.parent_id) == ("traced", 9)
    assert trace.spawn_child_trace().parent_id == trace.id


def visit_metrics(server):
    kinds = {kind: capi.MetricFamily(kind, f"tour_{kind.name.lower()}", "Help") for kind in Kind}
    counter = capi.Metric(kinds[Kind.COUNTER], [capi.Parameter("label", "é")])
    counter.increment(2.5)
    gauge = capi.Metric(kinds[Kind.GAUGE])
    gauge.set_value(-4)
    arguments = capi.MetricArgs()
    arguments.set_histogram([1, 10])
    histogram = capi.Metric(kinds[Kind.HISTOGRAM], [], arguments)
    histogram.observe(3)
    assert (counter.value, gauge.value) == (2.5, -4)
    assert histogram.kind is kinds[Kind.HISTOGRAM].kind is Kind.HISTOGRAM
    text = server.metrics().formatted(capi.MetricFormat.PROMETHEUS)
    assert 'tour_counter{label="é"} 2.5' in text
    assert 'tour_histogram_bucket{le="1"} 0\ntour_histogram_bucket{le="10"} 1' in text
    assert "nv_inference_request_summary_us" in text


def visit_closing(server, options):
    family = capi.MetricFamily(Kind.GAUGE, "tour_closing", "Help")
    uses = [
        (capi.BufferAttributes(), lambda handle: handle.byte_size),
        (make_request(server), lambda handle: handle.id),
        (infer(server), lambda handle: handle.output(0)),
        (make_trace(), lambda handle: handle.id),
        (server.metadata(), lambda handle: handle.serialize_to_json()),
        (server.metrics(), lambda handle: handle.formatted(capi.MetricFormat.PROMETHEUS)),
        (capi.Parameter("a", "b"), lambda handle: capi.Metric(family, [handle])),
        (capi.ResponseAllocator(print), lambda handle: handle.set_query_function(print)),
        (capi.MetricArgs(), lambda handle: handle.set_histogram([1])),
        (capi.Metric(family), lambda handle: handle.value),
        (family, capi.Metric),
        (options, capi.Server),
        (server, lambda handle: handle.is_live()),
    ]
    for handle, use in uses:
        with handle as entered:
            assert entered is handle and not handle.closed
        handle.close()
        assert handle.closed
        with pytest.raises(capi.InvalidArgumentError, match=f"{type(handle).__name__} is closed"):
            use(handle)
