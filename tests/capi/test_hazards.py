"""Arguments that would crash the C API, or that it would silently misread."""

import numpy
import pytest

from tests.capi.client import (
    allocate,
    floats,
    infer,
    make_options,
    make_request,
    make_trace,
    start,
    submit,
    values,
)
from tests.models import fixture_config
from tests.support import write_model, write_repository
from tests.support.isolation import isolated
from tritonbind import capi

FP32, GAUGE = capi.DataType.FP32, capi.MetricKind.GAUGE
NUL = "identity\0x"


@pytest.mark.parametrize(
    "call",
    [
        lambda server: server.unload_model(NUL),
        lambda server: server.load_model(NUL),
        lambda server: server.model_is_ready(NUL),
        lambda server: server.register_model_repository(NUL),
        lambda server: capi.InferenceRequest(server, NUL),
        lambda server: setattr(make_request(server), "id", NUL),
        lambda server: make_request(server).add_input(NUL, FP32, [1]),
        lambda server: make_request(server).set_string_parameter("key", NUL),
        lambda _: capi.ServerOptions().set_server_id(NUL),
        lambda _: capi.Parameter("name", NUL),
        lambda _: capi.Parameter(NUL, 1),
        lambda _: capi.MetricFamily(GAUGE, NUL, ""),
        lambda _: capi.string_to_data_type(NUL),
        lambda _: setattr(make_trace(), "context", NUL),
    ],
)
def test_an_embedded_nul_is_refused(server, call):
    with pytest.raises(capi.InvalidArgumentError, match="NUL"):
        call(server)
    assert server.model_is_ready("identity")


@pytest.mark.parametrize("shape", [[-1], [-2, -2], [2**32, 2**32], [2**62 + 1, 4], [2**32 + 1, 0]])
def test_a_bad_shape_is_refused(server, shape):
    with pytest.raises(capi.InvalidArgumentError, match=r"negative|too large"):
        capi.InferenceRequest(server, "identity_2d").add_input("INPUT0", FP32, shape)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((floats(), 13), "do not fit"),
        ((floats(), 12, capi.MemoryType.GPU, 0), "not that of the buffer"),
        ((4096,), "needs a byte size"),
        ((0, 12), "null"),
        ((-1, 12), "out of range"),
        ((numpy.array([None]),), "object array"),
    ],
)
def test_data_that_is_not_as_described_is_refused(server, arguments, message):
    with pytest.raises(capi.InvalidArgumentError, match=message):
        make_request(server).append_input_data("INPUT0", *arguments)


def test_buffer_attributes_must_fit_the_buffer(server):
    attributes = capi.BufferAttributes()
    assert (attributes.byte_size, attributes.cuda_ipc_handle) == (0, 0)
    attributes.byte_size = 13
    with pytest.raises(capi.InvalidArgumentError, match="do not fit"):
        make_request(server).append_input_data_with_buffer_attributes(
            "INPUT0", floats(), attributes
        )


def submit_bytes(server, *chunks):
    request = capi.InferenceRequest(server, "identity_bytes")
    request.add_input("INPUT0", capi.DataType.BYTES, [2])
    for chunk in chunks:
        request.append_input_data("INPUT0", chunk)
    return submit(server, request).one()


def test_a_bytes_element_may_span_chunks_but_not_run_past_the_end(server):
    chunks = [b"\3\0\0\0a", b"b", b"c\2\0\0\0d", b"e"]
    assert bytes(submit_bytes(server, *chunks).output(0)) == b"".join(chunks)
    for broken in [chunks[:-1], [b"\0\0\0\0\xff\xff\xff\xffab"]]:
        with pytest.raises(capi.InvalidArgumentError, match="runs past the end"):
            submit_bytes(server, *broken)


@pytest.mark.parametrize(
    "call",
    [
        lambda server: server.infer_async(None),
        lambda server: server.load_model(None),
        lambda server: server.load_model_with_parameters("identity", [None]),
        lambda server: make_request(server).append_input_data("INPUT0", None),
        lambda server: make_request(server).add_input("INPUT1", 99, [1]),
        lambda server: make_request(server).set_release_callback(1),
        lambda server: make_request(server).set_response_callback(allocate, None, None),
        lambda server: setattr(make_request(server), "priority", 2**32),
        lambda server: setattr(make_request(server), "correlation_id", -1),
        lambda _: capi.Server(None),
        lambda _: capi.InferenceRequest(None, "identity"),
        lambda _: capi.InferenceResponse(),
        lambda _: capi.ResponseAllocator(None),
        lambda _: capi.Metric(None),
        lambda _: capi.ServerOptions().set_log_format(99),
        lambda _: setattr(capi.BufferAttributes(), "memory_type", 99),
    ],
)
def test_none_and_values_out_of_range_are_type_errors(server, call):
    with pytest.raises(TypeError):
        call(server)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda server: infer(server).output(1), "out of bounds"),
        (lambda server: infer(server).parameter(0), "out of bounds"),
        (lambda server: infer(server).output_classification_label(1, 0), "out of bounds"),
        (lambda server: infer(server, "labels").output_classification_label(0, 2**32), "32 bits"),
        (lambda server: setattr(make_request(server), "flags", 4), "unknown bits"),
        (lambda _: make_trace().model_version, "until it is submitted"),
        (lambda _: capi.InferenceTrace(8, 0, None, None, None), "needs a tensor_activity_fn"),
        (lambda _: capi.MetricArgs().set_histogram([2, 1]), "ascending"),
        (lambda _: capi.MetricArgs().set_histogram([float("nan")]), "ascending"),
        (lambda _: capi.MetricFamily(GAUGE, "a name", ""), "name"),
        (lambda _: capi.Parameter("name", 2**63), "64-bit"),
        (lambda _: setattr(capi.BufferAttributes(), "cuda_ipc_handle", 0), "null"),
    ],
)
def test_other_bad_arguments_are_named(server, call, message):
    with pytest.raises(capi.InvalidArgumentError, match=message):
        call(server)


def test_unset_callbacks_are_not_called(server):
    request = make_request(server)
    server.infer_async(request, make_trace())
    assert values(infer(server)) == [1, 2, 3]


def test_a_metric_holds_its_family_and_families_of_one_name_are_one():
    families = [capi.MetricFamily(GAUGE, "capi_shared", "A gauge") for _ in range(2)]
    first, second = (capi.Metric(family, [capi.Parameter("a", "b")]) for family in families)
    for handle in [*families, first]:
        handle.close()
    second.increment(2)
    assert second.value == 2


def test_a_request_belongs_to_its_server(server):
    with start() as other, pytest.raises(capi.InvalidArgumentError, match="another server"):
        other.infer_async(make_request(server))


FAILS_TO_LOAD = """
class TritonPythonModel:
    def initialize(self, args):
        with open(__file__ + ".attempts", "a") as attempts:
            attempts.write("x")
        raise ValueError("not today")

    def execute(self, requests):
        pass
"""


@isolated
def test_default_options_do_not_retry_a_failing_load(tmp_path):
    folder = write_model(
        tmp_path, "m", fixture_config(backend="python"), {"1/model.py": FAILS_TO_LOAD}
    )
    with (
        start(repository=tmp_path, python_backend="in_process") as server,
        pytest.raises(capi.TritonError, match="not today"),
    ):
        server.load_model("m")
    assert (folder / "1/model.py.attempts").read_text() == "x"


@isolated
def test_a_server_that_failed_to_initialise_refuses_repository_changes(tmp_path):
    options = make_options(repository=tmp_path / "missing")
    options.set_exit_on_error(False)
    with capi.Server(options) as server:
        assert not server.is_live()
        for change in [server.register_model_repository, server.unregister_model_repository]:
            with pytest.raises(capi.UnavailableError, match="failed to initialise"):
                change(tmp_path)


@isolated
def test_a_cpp_exception_from_triton_is_an_error_and_hangs_nothing(tmp_path):
    write_repository(tmp_path, "identity", "ensemble")
    write_model(tmp_path, "huge", fixture_config(), versions=["9" * 30])
    server = start("ensemble", repository=tmp_path)
    for load in [server.load_model, lambda name: start(name, repository=tmp_path)]:
        with pytest.raises(capi.InternalError, match="version directory"):
            load("huge")
    with pytest.raises(capi.UnavailableError, match="restart the server"):
        server.load_model("huge")
    assert values(infer(server, "ensemble")) == [1, 2, 3]
    # Triton takes the model to be loading still.
    server.set_exit_timeout(0)
    with pytest.raises(capi.InternalError, match="timeout"):
        server.stop()
