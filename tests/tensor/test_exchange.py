"""What we ask of GPU libraries and of the CUDA driver. Host memory stands in for a GPU's."""

import ctypes

import numpy as np
import pytest

from tritonbind import (
    DLDeviceType,
    InvalidArgumentError,
    MemoryBuffer,
    MemoryType,
    Tensor,
    UnsupportedError,
)
from tritonbind._tensor import cuda

CPU, GPU_0, GPU_1 = (1, 0), (2, 0), (2, 1)


class Driver:
    """Two devices. It records which streams were waited for."""

    def __init__(self):
        self.contexts, self.waits, self.memory = [], [], {}

    def __call__(self, function, *arguments):
        values = [getattr(each, "_obj", getattr(each, "value", each)) for each in arguments]
        getattr(self, function)(*values)

    def cuCtxPushCurrent_v2(self, device):
        self.contexts.append(device)

    def cuCtxPopCurrent_v2(self, _):
        self.contexts.pop()

    def cuStreamSynchronize(self, stream):
        self.waits.append((self.contexts[-1], stream))

    def cuMemAlloc_v2(self, address, size):
        block = np.empty(size, np.uint8)
        address.value = block.ctypes.data
        self.memory[address.value] = self.contexts[-1], block

    def cuMemFree_v2(self, address):
        self.memory.pop(address, None)

    def cuMemcpy(self, to, source, size):
        ctypes.memmove(to, source, size)

    def cuPointerGetAttribute(self, result, attribute, address):
        assert attribute == 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        result.value = self.memory[address][0]


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(cuda, "_call", driver)
    monkeypatch.setattr(cuda, "device_count", lambda: 2)
    monkeypatch.setattr(cuda, "primary_context", lambda device: device)
    yield driver
    assert not driver.contexts


def on_gpu(driver, device="gpu:1"):
    tensor = Tensor.from_object([1, 2], "FP32").to_device(device)
    driver.waits.clear()
    return tensor


class Producer:
    def __init__(self, tensor, driver, knows_versions=True):
        self.tensor, self.driver, self.knows_versions = tensor, driver, knows_versions
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, **keywords):
        if "max_version" in keywords and not self.knows_versions:
            raise TypeError("unexpected keyword")
        self.keywords, self.contexts = keywords, list(self.driver.contexts)
        return self.tensor.__dlpack__(**keywords)


class CudaArray:
    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = tensor.__cuda_array_interface__ | changes


@pytest.mark.parametrize("knows_versions", [True, False])
def test_a_gpu_producer_is_asked_on_its_device_for_the_stream_that_we_wait_for(
    driver, knows_versions
):
    producer = Producer(on_gpu(driver), driver, knows_versions)
    tensor = Tensor.from_dlpack(producer)
    assert (producer.keywords["stream"], producer.contexts) == (1, [1])
    assert driver.waits == [(1, 1)]
    assert (tensor.data_ptr, tensor.__dlpack_device__()) == (producer.tensor.data_ptr, GPU_1)


@pytest.mark.parametrize("method", ["infer", "map"])
def test_a_tensor_that_was_wrapped_earlier_is_waited_for_at_each_submit(server, driver, method):
    array, model = np.ones(2, np.float32), server.model("identity")
    memory = MemoryBuffer(array.ctypes.data, MemoryType.GPU, 1, array.nbytes, array)
    inputs = {"INPUT0": Tensor("FP32", array.shape, memory)}
    for count in (1, 2):
        # So it reached the model as GPU memory.
        with pytest.raises(UnsupportedError, match="needs host memory"):
            list(model.infer(inputs=inputs) if method == "infer" else model.map([inputs]))
        assert driver.waits == [(1, 1)] * count


def test_a_host_producer_gets_no_stream(driver):
    producer = Producer(Tensor.from_object([1]), driver)
    Tensor.from_dlpack(producer)
    assert (producer.keywords, driver.waits) == ({"max_version": (1, 0)}, [])


@pytest.mark.parametrize(
    ("source", "keywords", "target"),
    [
        ("gpu:1", {"copy": True}, GPU_1),
        ("gpu:1", {"dl_device": CPU}, CPU),
        ("gpu:1", {"dl_device": GPU_0, "copy": True}, GPU_0),
        ("cpu", {"dl_device": GPU_1}, GPU_1),
    ],
)
def test_dlpack_exports_a_copy_to_any_device(driver, source, keywords, target):
    tensor = on_gpu(driver, source)
    copy = Tensor.from_dlpack(tensor.__dlpack__(max_version=(1, 0), **keywords))
    assert copy.__dlpack_device__() == target and copy.data_ptr != tensor.data_ptr
    del tensor
    assert copy.to_host().as_numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    "keywords", [{"dl_device": CPU, "copy": False}, {"dl_device": (DLDeviceType.kDLROCM, 0)}]
)
def test_dlpack_refuses_a_move_that_it_cannot_make(driver, keywords):
    with pytest.raises(BufferError, match="device"):
        on_gpu(driver).__dlpack__(**keywords)


def test_the_cuda_array_interface_goes_out_and_in(driver):
    source = CudaArray(on_gpu(driver), stream=77, strides=(4,))
    address = source.tensor.data_ptr
    assert source.tensor.__cuda_array_interface__ == {
        "shape": (2,),
        "typestr": "<f4",
        "data": (address, False),
        "strides": None,
        "stream": 1,
        "version": 3,
    }
    tensor = Tensor.from_object(source)
    del source
    assert (tensor.memory_type, tensor.memory_type_id) == (MemoryType.GPU, 1)
    assert (1, 77) in driver.waits and tensor.data_ptr == address and address in driver.memory
    assert not hasattr(tensor.to_host(), "__cuda_array_interface__")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"strides": (8,)}, "contiguous"),
        ({"mask": object()}, "masked"),
        ({"typestr": ">f4"}, ">f4"),
        ({"typestr": "<c8"}, "<c8"),
    ],
)
def test_a_cuda_array_that_triton_would_misread_is_refused(driver, changes, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        Tensor.from_object(CudaArray(on_gpu(driver), **changes))
