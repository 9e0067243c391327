import gc
import weakref

import numpy as np
import pytest

import tritonbind
from tests.model.test_streams import START
from tests.support import run_script, wait_until
from tests.support.environments import IS_FREE_THREADED
from tritonbind import InvalidArgumentError, MemoryBuffer, MemoryType, capi
from tritonbind._tensor import cuda


class Recording:
    def __init__(self, provide):
        self.provide = provide
        self.calls = []

    def allocate(self, size, memory_type, memory_type_id, tensor_name):
        self.calls.append((size, memory_type, tensor_name))
        return self.provide(size)


def test_outputs_go_into_the_callers_array(server):
    target = np.full(4, -1, np.float32)
    response = (
        server.model("pair")
        .infer(inputs={"INPUT0": [1, 2], "INPUT1": [3]}, output_buffers={"OUTPUT0": target})
        .result()
    )
    assert target.tolist() == [1, 2, -1, -1]
    assert response.outputs["OUTPUT0"].data_ptr == target.ctypes.data
    assert response.outputs["OUTPUT0"].shape == (2,)
    assert response.outputs["OUTPUT1"].as_numpy().tolist() == [3]


@pytest.mark.parametrize(
    ("model", "name", "target", "reason"),
    [
        ("identity", "OUTPUT0", np.zeros(2, np.float32), "needs 16 bytes"),
        ("identity", "OUTPUT0", np.zeros(4), "FP64"),
        ("identity", "OUTPUT0", np.zeros(8, np.float32)[::2], "contiguous"),
        ("identity", "OUTPUT0", bytes(16), "read-only"),
        ("identity", "nope", bytearray(16), "nope"),
        ("stream", "OUTPUT0", bytearray(16), "decoupled"),
    ],
)
def test_unusable_buffers_are_refused(round_trip, inputs, model, name, target, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        round_trip(model, inputs["INPUT0"], output_buffers={name: target})


@pytest.mark.parametrize(
    "provide", [bytearray, lambda size: MemoryBuffer.from_dlpack(np.empty(size + 3, np.uint8))]
)
def test_the_callers_allocator_provides_the_memory(round_trip, provide):
    allocator = Recording(provide)
    output = round_trip("identity", [1, 2], output_memory_allocator=allocator)
    assert output.as_numpy().tolist() == [1, 2]
    assert allocator.calls == [(8, MemoryType.CPU, "OUTPUT0")]


def test_allocated_memory_lives_as_long_as_its_views(round_trip):
    blocks = weakref.WeakValueDictionary()

    def provide(size):
        return blocks.setdefault(0, np.empty(size, np.uint8))

    view = np.asarray(round_trip("identity", [1], output_memory_allocator=Recording(provide)))
    assert len(blocks) == 1 and view.tolist() == [1]
    del view

    def is_freed():
        if IS_FREE_THREADED:
            gc.collect()  # Triton's thread made it, and is idle.
        return not blocks

    wait_until(is_freed)


def test_an_allocators_exception_fails_only_its_request(round_trip):
    with pytest.raises(tritonbind.InternalError, match="ZeroDivisionError"):
        round_trip("identity", [1], output_memory_allocator=Recording(lambda size: 1 / 0))
    assert round_trip("identity", [1]).as_numpy().tolist() == [1]


def test_a_global_view_of_allocated_memory_is_freed_at_exit():
    run_script(
        START
        + """
class Allocator:
    def allocate(self, size, *_):
        return bytearray(size)

pending = server.model("identity").infer(inputs=inputs, output_memory_allocator=Allocator())
view = numpy.asarray(pending.result().outputs["OUTPUT0"])
assert view.tolist() == [1]
"""
    )


def test_a_capi_allocator_is_accepted(round_trip):
    block = bytearray(4)
    allocator = capi.ResponseAllocator(lambda *_: (block, None, MemoryType.CPU, 0))
    round_trip("identity", [1], output_memory_allocator=allocator)
    assert block == np.float32(1).tobytes()


def test_a_gpu_that_is_not_there_is_refused_at_once(server, inputs):
    with pytest.raises(tritonbind.TritonError, match="GPU"):
        server.model("identity").infer(
            inputs=inputs, output_memory_type=f"gpu:{cuda.device_count()}"
        )
