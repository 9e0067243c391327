"""An output's memory goes to the client uncopied, but only if the model has let go of it."""

import weakref

import numpy
import pytest

import tritonbind
from tests.support import run_script, wait_until

LARGE = 100_000
SPECS = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}


def ask(model, length=LARGE, **options):
    response = model.infer(inputs={"x": numpy.ones(length, "f")}, **options).result(20)
    return response.outputs["y"].as_numpy()


@pytest.fixture
def serve(server, request):
    name = request.node.originalname
    yield lambda function, **specs: server.add_model(name, function, **SPECS | specs)
    server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=20)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x * 2,
        lambda x: (x.reshape(100, -1) * 2).ravel(),
        lambda x: numpy.multiply(x, 2, out=x),
        lambda x: numpy.multiply(x, 2, out=x).reshape(100, -1).ravel(),
    ],
    ids=["new", "view of new", "input", "view of input"],
)
def test_an_array_that_the_model_drops_is_not_copied(serve, compute):
    def function(x):
        result = compute(x)
        addresses.append(result.ctypes.data)
        return result

    addresses = []
    model = serve(function)
    first, second = ask(model), ask(model)
    assert [first.ctypes.data, second.ctypes.data] == addresses
    first += 1
    assert (set(first), set(second)) == ({3}, {2})


@pytest.mark.parametrize("length", [4, LARGE])
@pytest.mark.parametrize("source", [lambda x: x, lambda x: x.copy()], ids=["input", "new"])
@pytest.mark.parametrize(
    "keep",
    [lambda a: a, lambda a: a[1:], memoryview, numpy.from_dlpack, tritonbind.Tensor.from_object],
    ids=["itself", "slice", "memoryview", "dlpack", "tensor"],
)
def test_an_array_that_the_model_keeps_is_copied(serve, keep, source, length):
    def function(x):
        result = source(x)
        kept.append(keep(result))
        return result[:]

    kept = []
    answer = ask(serve(function), length)
    assert not numpy.shares_memory(answer, numpy.asarray(kept[0]))
    assert set(answer) == {1}


def test_an_array_with_a_weak_reference_is_copied_and_then_freed(serve):
    def function(x):
        result = x * 2
        references.append(weakref.ref(result))
        return result

    references = []
    answer = ask(serve(function))
    wait_until(lambda: references[0]() is None)
    assert set(answer) == {2}


@pytest.mark.parametrize("source", [lambda x: x, lambda x: x.copy()], ids=["input", "new"])
def test_two_outputs_of_one_array_share_no_memory(serve, source):
    model = serve(lambda x: dict.fromkeys("yz", source(x)), outputs={"y": "FP32", "z": "FP32"})
    outputs = model.infer(inputs={"x": numpy.ones(LARGE, "f")}).result(20).outputs
    y, z = outputs["y"].as_numpy(), outputs["z"].as_numpy()
    assert not numpy.shares_memory(y, z)
    assert set(y) == set(z) == {1}


def test_a_part_does_not_keep_the_whole(serve):
    def function(x):
        whole = x * 2
        addresses.append(whole.ctypes.data)
        return whole[: LARGE // 2]

    addresses = []
    answer = ask(serve(function))
    assert answer.ctypes.data != addresses[0]
    assert (answer.size, set(answer)) == (LARGE // 2, {2})


def test_the_callers_buffer_is_still_filled(serve):
    buffer = numpy.zeros(LARGE, "f")
    answer = ask(serve(lambda x: x * 2), output_buffers={"y": buffer})
    assert numpy.shares_memory(answer, buffer) and set(buffer) == {2}


def test_the_memory_outlives_the_server_and_goes_with_its_last_view():
    run_script("""
        import tracemalloc, numpy, tritonbind
        from tests.backend.test_handover import LARGE, SPECS, ask, wait_until

        def numpy_bytes():
            domain = tracemalloc.DomainFilter(True, numpy.lib.tracemalloc_domain)
            traces = tracemalloc.take_snapshot().filter_traces([domain]).traces
            return sum(trace.size for trace in traces)

        tracemalloc.start()
        with tritonbind.Server() as server:
            answer = ask(server.add_model("double", lambda x: x * 2, **SPECS))
        assert answer.sum() == 2 * LARGE and numpy_bytes() >= answer.nbytes
        del answer
        wait_until(lambda: numpy_bytes() < LARGE)
    """)


def test_a_model_py_hands_over_its_array_too(load, shared):
    model = load("""
        def execute(self, requests):
            array = given(requests[0])
            shared.kept.append(array.ctypes.data)
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", array)])]
    """)
    response = model.infer(inputs={"IN": numpy.ones(LARGE, "f")}).result(20)
    assert [response.outputs["OUT"].data_ptr] == shared.kept
