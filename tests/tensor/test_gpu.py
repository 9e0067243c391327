"""The only tests that may skip."""

import pickle

import numpy as np
import pytest

import tritonbind
from tritonbind import MemoryType, Tensor
from tritonbind._tensor import cuda

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(cuda.device_count() == 0, reason="needs a GPU"),
]


@pytest.mark.parametrize("value", [np.arange(6.0).reshape(2, 3), np.array([b"a", b""], object)])
def test_tensors_go_to_the_device_and_back(value):
    on_gpu = Tensor.from_object(value).to_device("gpu:0")
    assert on_gpu.memory_type is MemoryType.GPU
    assert on_gpu.to_host().as_numpy().tolist() == value.tolist()
    assert pickle.loads(pickle.dumps(on_gpu)).as_numpy().tolist() == value.tolist()


def test_a_cuda_capsule_stays_on_the_device():
    on_gpu = Tensor.from_object([1.0]).to_device("gpu")
    shared = Tensor.from_dlpack(on_gpu.__dlpack__(max_version=(1, 0)))
    assert (shared.memory_type, shared.data_ptr) == (MemoryType.GPU, on_gpu.data_ptr)


def test_outputs_are_allocated_on_the_device():
    with tritonbind.Server() as server:
        vector = {"x": ("FP32", [-1])}
        model = server.add_model("same", lambda x: {"x": x}, inputs=vector, outputs=vector)
        output = model.infer(inputs={"x": [1, 2]}, output_memory_type="gpu").result().outputs["x"]
    assert output.memory_type is MemoryType.GPU
    assert output.to_host().as_numpy().tolist() == [1, 2]
