"""Building, submitting and reusing requests, and reading their responses."""

import array
import concurrent.futures
import ctypes
import gc
import mmap
import pickle
import weakref

import ml_dtypes
import numpy
import pytest

from tests.capi.client import (
    FINAL,
    TIMEOUT,
    Inbox,
    floats,
    infer,
    make_options,
    make_request,
    parameters,
    parsed,
    submit,
    values,
)
from tests.support import wait_for_event, wait_until
from tests.support.isolation import isolated
from tritonbind import capi

FP32, CPU = capi.DataType.FP32, capi.MemoryType.CPU


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


def mapped(data):
    memory = mmap.mmap(-1, data.nbytes)
    memory.write(data.tobytes())
    return memory


def empty_request(server, model="identity", shape=(3,), data_type=FP32):
    request = capi.InferenceRequest(server, model)
    request.add_input("INPUT0", data_type, shape)
    return request


@pytest.mark.parametrize(
    "convert",
    [
        numpy.ndarray.tobytes,
        bytearray,
        memoryview,
        mapped,
        OnlyDLPack,
        lambda data: data.__dlpack__(),
        lambda data: array.array("f", data),
        lambda data: (ctypes.c_float * 3)(*data),
        lambda data: data.astype(">f4"),
        lambda data: data.repeat(2)[::2],
        lambda data: OnlyDLPack(data[::-1].copy()[::-1]),
        lambda data: numpy.frombuffer(b"\0" + data.tobytes(), numpy.float32, offset=1),
    ],
)
def test_any_buffer_or_dlpack_object_is_an_input(server, convert):
    request = empty_request(server)
    request.append_input_data("INPUT0", convert(floats(1.5, -2, 3)))
    gc.collect(0)
    assert values(submit(server, request).one()) == [1.5, -2, 3]


def test_arrays_and_raw_addresses_are_not_copied(server):
    data = floats()
    assert parameters(infer(server, "echo", data))["input_address"] == data.ctypes.data
    request = empty_request(server, "echo")
    request.append_input_data("INPUT0", data.ctypes.data, data.nbytes, CPU, 0)
    response = submit(server, request).one()
    assert parameters(response)["input_address"] == data.ctypes.data
    assert values(response) == [1, 2, 3]


def test_chunks_are_joined(server):
    request = empty_request(server)
    request.append_input_data("INPUT0", floats(1, 9), 4)
    request.append_input_data("INPUT0", b"")
    request.append_input_data("INPUT0", floats(2, 3))
    assert values(submit(server, request).one()) == [1, 2, 3]


def test_an_input_is_held_until_release_and_no_longer(server, gate):
    data = numpy.arange(100_000, dtype=numpy.float32)
    expected, watch = data.tolist(), weakref.ref(data)
    request = make_request(server, data=data, gate=gate.name)
    inbox = submit(server, request)
    request.close()
    del data, request
    gc.collect()
    assert watch() is not None
    gate.open()
    assert values(inbox.one()) == expected
    wait_until(lambda: watch() is None)


def test_a_held_input_cannot_be_resized(server):
    data, request = bytearray(12), empty_request(server)
    request.append_input_data("INPUT0", data)
    with pytest.raises(BufferError):
        data.clear()
    request.remove_all_input_data("INPUT0")
    data.clear()


def test_a_request_in_flight_is_frozen(server, gate):
    request = make_request(server, gate=gate.name)
    request.id = "frozen"
    inbox = submit(server, request)
    for change in [
        lambda: server.infer_async(request),
        lambda: setattr(request, "id", "other"),
        lambda: request.add_input("INPUT1", FP32, [1]),
        lambda: request.append_input_data("INPUT0", floats()),
        lambda: request.remove_all_input_data("INPUT0"),
        lambda: request.set_int_parameter("n", 1),
        lambda: request.set_release_callback(None),
        lambda: request.set_response_callback(None, None, None),
        request.remove_all_inputs,
    ]:
        with pytest.raises(capi.InvalidArgumentError, match="in flight"):
            change()
    assert request.id == "frozen"
    gate.open()
    response = inbox.one()
    assert (response.id, values(response)) == ("frozen", [1, 2, 3])


def refill_and_submit(server, request, inbox, data):
    request.remove_all_input_data("INPUT0")
    request.append_input_data("INPUT0", data)
    server.infer_async(request)
    return inbox.one()


@pytest.mark.parametrize("model", ["identity", "ensemble"])
def test_a_released_request_is_reusable_with_its_callbacks(server, model):
    request = empty_request(server, model, [1])
    inbox = Inbox(request)
    responses = [refill_and_submit(server, request, inbox, floats(n)) for n in range(1, 6)]
    assert [values(response) for response in responses] == [[1], [2], [3], [4], [5]]
    # Triton validates a reused C request only if more than its data has changed.
    with pytest.raises(capi.InvalidArgumentError, match="byte size"):
        refill_and_submit(server, request, inbox, floats(1, 2))


@pytest.mark.local_cache
@isolated
def test_reuse_gets_no_stale_cache_entry_and_does_not_hold_up_a_stop():
    options = make_options("cached", "ensemble")
    options.set_cache_config("local", '{"size": 1048576}')
    with capi.Server(options) as server:
        for model in ["cached", "ensemble"]:
            request = empty_request(server, model, [1])
            inbox = Inbox(request)
            for n in [1, 2, 1, 3, 2]:
                assert values(refill_and_submit(server, request, inbox, floats(n))) == [n]
        (statistics,) = parsed(server.model_statistics("cached"))["model_stats"]
        assert statistics["inference_stats"]["cache_hit"]["count"] == 2


def test_a_request_can_be_submitted_again_from_its_release_callback(server):
    request = make_request(server)
    inbox, remaining = Inbox(request), iter(range(20))
    request.set_release_callback(
        lambda request, *_: next(remaining, None) is None or server.infer_async(request)
    )
    server.infer_async(request)
    assert [values(inbox.next()[0]) for _ in range(21)] == [[1, 2, 3]] * 21


def test_a_parameter_replaces_its_earlier_value(server):
    request = make_request(server, "echo", kept="yes")
    for n in range(3000):
        request.set_int_parameter("n", n)
    request.set_string_parameter("n", "last")
    response = submit(server, request).one()
    triples = [response.parameter(index) for index in range(response.parameter_count)]
    assert [value for name, _, value in triples if name in ("kept", "n")] == ["yes", "last"]


def test_only_the_latest_form_of_the_correlation_id_can_be_read(server):
    request = make_request(server, "echo")
    request.correlation_id = 7
    request.correlation_id_string = "seven"
    with pytest.raises(capi.InvalidArgumentError):
        request.correlation_id  # noqa: B018
    assert parameters(submit(server, request).one())["correlation_id"] == "seven"
    request.correlation_id = 8
    with pytest.raises(capi.InvalidArgumentError):
        request.correlation_id_string  # noqa: B018
    assert parameters(submit(server, request).one())["correlation_id"] == 8


def test_a_refused_request_runs_no_callback_and_can_be_mended(server):
    request, data = empty_request(server), floats(1, 2)
    request.append_input_data("INPUT0", data)
    inbox, watch = Inbox(request), weakref.ref(data)
    with pytest.raises(capi.InvalidArgumentError, match="byte size"):
        server.infer_async(request)
    assert inbox.responses.empty() and not inbox.releases.acquire(blocking=False)
    del data
    assert values(refill_and_submit(server, request, inbox, floats())) == [1, 2, 3]
    assert watch() is None


@pytest.mark.parametrize("code", list(capi.ErrorCode))
def test_each_error_code_has_a_class(server, code):
    name = "InvalidArgument" if code.name == "INVALID_ARG" else code.name.title().replace("_", "")
    response = infer(server, error_code=int(code))
    with pytest.raises(capi.TritonError, match=r"^the fixture model failed$") as caught:
        response.throw_if_response_error()
    assert caught.type is getattr(capi, f"{name}Error")
    assert repr(pickle.loads(pickle.dumps(caught.value))) == repr(caught.value)
    assert response.output_count == 0


@pytest.mark.parametrize("model", ["identity", "stream"])
def test_cancel_reaches_the_model_and_not_the_next_submission(server, gate, model):
    request = make_request(server, model, gate=gate.name)
    request.id = gate.name
    request.cancel()
    assert not request.is_cancelled()
    inbox = submit(server, request)
    wait_for_event("started", model, gate.name)
    request.cancel()
    with pytest.raises(capi.CancelledError):
        inbox.one().throw_if_response_error()
    assert request.is_cancelled()
    gate.open()
    server.infer_async(request)
    assert values(inbox.all()[0]) == [1, 2, 3]
    assert not request.is_cancelled()


@pytest.mark.parametrize("option", ["none", "final_with_last", "release_last"])
def test_a_stream_arrives_in_order(server, option):
    inbox = submit(server, make_request(server, "stream", responses=50, **{option: 1}))
    assert [values(response, "INDEX") for response in inbox.all()] == [[n] for n in range(50)]


def test_without_a_callback_responses_go_to_futures(server, gate):
    request = make_request(server, "stream", gate=gate.name)
    server.infer_async(request)
    futures = [concurrent.futures.Future() for _ in range(5)]
    for future in futures[:3]:
        request.get_next_response(future)
    futures[1].cancel()
    gate.open()
    futures[2].result(TIMEOUT)
    for future in futures[3:]:
        request.get_next_response(future)
    *results, last = (future.result(TIMEOUT) for future in futures if not future.cancelled())
    assert [values(response, "INDEX") for response, _ in results] == [[0], [1], [2]]
    assert last == (None, FINAL)


@pytest.mark.parametrize("view", [numpy.asarray, numpy.from_dlpack, memoryview])
def test_a_view_shares_an_outputs_memory_and_keeps_it_alive(server, view):
    data = numpy.arange(200_000, dtype=numpy.float32).reshape(2, -1)
    with infer(server, "identity_2d", data) as response:
        result = numpy.asarray(view(response.output(0)))
        assert result.ctypes.data == response.output(0).data_ptr
    del response
    infer(server, "identity_2d", -data)
    assert numpy.array_equal(result, data)


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("size", [0, 3])
def test_every_numpy_type_comes_back(server, dtype, size):
    data = numpy.arange(size).astype(dtype)
    name = data.dtype.name.replace("float", "fp")
    request = empty_request(server, f"identity_{name}", [size], capi.DataType[name.upper()])
    request.append_input_data("INPUT0", data)
    output = submit(server, request).one().output(0)
    for result in [numpy.asarray(output), numpy.from_dlpack(output)]:
        assert (result.dtype, result.tolist()) == (data.dtype, data.tolist())


@pytest.mark.parametrize(
    ("name", "data"),
    [("BF16", numpy.array([1, 2.5], ml_dtypes.bfloat16)), ("BYTES", b"\2\0\0\0a\0\0\0\0\0")],
)
def test_types_without_a_buffer_format_come_back_as_bytes(server, name, data):
    request = empty_request(server, f"identity_{name.lower()}", [2], capi.DataType[name])
    request.append_input_data("INPUT0", data)
    output = submit(server, request).one().output(0)
    assert (output.data_type.name, output.shape) == (name, (2,))
    assert bytes(output) == (data if name == "BYTES" else data.tobytes())
