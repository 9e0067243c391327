import array
import copy
import gc
import pickle
import struct
import weakref

import ml_dtypes
import numpy as np
import pytest

import tritonbind
from tritonbind import DataType, InvalidArgumentError, MemoryBuffer, MemoryType, Tensor

NUMERIC = [each for each in DataType if each not in (DataType.INVALID, DataType.BYTES)]


class OnlyDLPack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("data_type", [*NUMERIC, DataType.BYTES])
def test_type_names_convert_every_way(data_type):
    dtype = tritonbind.to_numpy_dtype(data_type)
    for spelling in (data_type.name, tritonbind.to_config_type(data_type), dtype, dtype.type):
        assert tritonbind.to_data_type(spelling) is data_type


def test_config_names():
    assert tritonbind.to_config_type(np.float32) == "TYPE_FP32"
    assert tritonbind.to_config_type("BYTES") == "TYPE_STRING"


@pytest.mark.parametrize("spelling", [None, "FP33", np.complex64, "M8[s]"])
def test_unknown_types_are_refused(spelling):
    with pytest.raises(InvalidArgumentError):
        tritonbind.to_data_type(spelling)


@pytest.mark.parametrize("wrap", [lambda x: x, memoryview, OnlyDLPack, OnlyOldDLPack])
def test_contiguous_data_is_shared_both_ways(wrap):
    source = np.arange(6, dtype=np.int64).reshape(2, 3)
    tensor = Tensor.from_object(wrap(source))
    assert (tensor.data_type, tensor.shape, tensor.size) == (DataType.INT64, (2, 3), 48)
    for view in (np.asarray(tensor), tensor.as_numpy(), np.from_dlpack(tensor)):
        assert view.ctypes.data == source.ctypes.data
        assert view.dtype == source.dtype
        assert view.tolist() == source.tolist()
    assert memoryview(tensor).tolist() == source.tolist()


def test_strides_of_unit_and_empty_dimensions_do_not_matter():
    base = np.arange(8, dtype=np.float32)
    odd = np.lib.stride_tricks.as_strided(base, (1, 2, 4), (4, 16, 4))
    assert Tensor.from_dlpack(OnlyDLPack(odd)).data_ptr == base.ctypes.data
    assert Tensor.from_dlpack(OnlyDLPack(np.zeros((1, 0, 2)))).shape == (1, 0, 2)


def test_capsules_of_both_kinds_are_consumed_once():
    tensor = Tensor.from_object([1.5, 2.5])
    for capsule in (tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))):
        assert Tensor.from_dlpack(capsule).data_ptr == tensor.data_ptr
        with pytest.raises(InvalidArgumentError, match="consumed"):
            Tensor.from_dlpack(capsule)


def test_read_only_data_stays_read_only():
    source = np.frombuffer(b"\1\2\3", np.uint8)
    tensor = Tensor.from_object(source)
    assert not np.asarray(tensor).flags.writeable
    shared = Tensor.from_dlpack(tensor.__dlpack__(max_version=(1, 0)))
    assert shared.read_only and shared.data_ptr == tensor.data_ptr
    assert Tensor("UINT8", (3,), tensor.memory_buffer).read_only
    # The old capsule has no read-only flag.
    assert Tensor.from_dlpack(tensor.__dlpack__()).data_ptr != tensor.data_ptr
    with pytest.raises(BufferError):
        tensor.__dlpack__(copy=False)


def test_a_view_keeps_the_source_alive_and_no_longer():
    source = np.arange(3.0)
    alive = weakref.ref(source)
    view = np.from_dlpack(Tensor.from_object(source))
    del source
    assert alive() is not None and view.tolist() == [0, 1, 2]
    del view
    assert alive() is None


def test_a_cycle_through_the_owner_is_collected():
    class Owner:
        data = np.zeros(4, np.uint8)

    owner = Owner()
    buffer = MemoryBuffer(owner.data.ctypes.data, MemoryType.CPU, 0, 4, owner)
    owner.tensor = Tensor("UINT8", (4,), buffer)
    alive = weakref.ref(owner)
    del owner, buffer
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("shape", [(5,), (3,), (-2, -2), (2**32, 2**32), (2**62 + 1, 4)])
def test_the_shape_is_checked_against_the_buffer(shape):
    with pytest.raises(InvalidArgumentError):
        Tensor(DataType.FP32, shape, np.zeros(4, np.float32))


def test_an_assigned_shape_is_checked_on_use(round_trip):
    tensor = Tensor.from_object(np.zeros(4, np.float32))
    earlier = np.asarray(tensor)
    tensor.shape = [2, 2]
    assert (earlier.shape, np.asarray(tensor).shape) == ((4,), (2, 2))
    tensor.shape = [8]
    for use in (np.asarray, np.from_dlpack, lambda t: round_trip("identity", t)):
        with pytest.raises(InvalidArgumentError, match="32 bytes"):
            use(tensor)


def test_memory_buffer_never_copies():
    source = np.arange(6.0)
    assert MemoryBuffer.from_dlpack(source).data_ptr == source.ctypes.data
    with pytest.raises(InvalidArgumentError, match="contiguous"):
        MemoryBuffer.from_dlpack(source[::2])


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype=np.int16).reshape(2, 3),
        np.array([1.5], ml_dtypes.bfloat16),
        np.array([b"a\0", b""], object),
        np.zeros((0, 3), np.float32),
        np.float64(2),
    ],
)
def test_tensors_pickle_and_copy(value):
    tensor = Tensor.from_object(value)
    for clone in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert (clone.data_type, clone.shape) == (tensor.data_type, np.shape(value))
        assert clone.as_numpy().tolist() == value.tolist()


def test_bytes_are_length_prefixed_in_host_memory():
    tensor = Tensor.from_string_array([["hé", ""]])
    raw = Tensor("UINT8", (tensor.size,), tensor.memory_buffer)
    assert bytes(raw) == b"\3\0\0\0h\xc3\xa9\0\0\0\0"
    assert tensor.to_string_array().tolist() == [["hé", ""]]
    assert tensor.to_string_array().dtype.kind == "U"
    assert np.asarray(tensor).tolist() == [["hé".encode(), b""]]


def test_text_keeps_trailing_nuls_and_is_not_padded_without_bound():
    assert Tensor.from_string_array(["a\0"]).to_string_array().tolist() == ["a\0"]
    uneven = Tensor.from_string_array(["x" * 100_000] + [""] * 1000).to_string_array()
    assert uneven.nbytes < 100_000 and len(uneven[0]) == 100_000


@pytest.mark.parametrize(
    ("data", "shape"),
    [(struct.pack("<I", 9) + b"abc", (1,)), (b"\0" * 8, (1,)), (b"\0" * 6, (1,))],
)
def test_malformed_bytes_are_refused(round_trip, data, shape):
    tensor = Tensor(DataType.BYTES, shape, data)
    with pytest.raises(InvalidArgumentError, match="BYTES"):
        tensor.to_bytes_array()
    with pytest.raises(InvalidArgumentError, match="INPUT0"):
        round_trip("identity_bytes", tensor)


def test_other_array_likes():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([1, 2], np.int8)

    assert Tensor.from_object(Column()).data_type is DataType.INT8
    assert np.asarray(Tensor.from_object(array.array("h", [1, -2]))).tolist() == [1, -2]
    assert Tensor.from_object(np.arange(2), "FP16").as_numpy().dtype == np.float16
    with pytest.raises(InvalidArgumentError, match="dict"):
        Tensor.from_object({})


def test_numpy_can_ask_for_a_type_or_a_copy():
    tensor = Tensor.from_object(np.array([1, 2], ml_dtypes.bfloat16))
    assert np.asarray(tensor).ctypes.data == tensor.data_ptr
    assert np.array(tensor).ctypes.data != tensor.data_ptr
    assert np.asarray(tensor, np.float32).tolist() == [1, 2]


def test_gpu_memory_points_to_to_host():
    tensor = Tensor("FP32", (1,), MemoryBuffer(4096, MemoryType.GPU, 1, 4, None))
    assert tensor.__dlpack_device__() == (tritonbind.DLDeviceType.kDLCUDA, 1)
    for read in (np.asarray, Tensor.as_numpy):
        with pytest.raises(tritonbind.UnsupportedError, match=r"to_host\(\)"):
            read(tensor)


@pytest.mark.parametrize("device", ["tpu", "gpu:x", "cpu:1", (tritonbind.DLDeviceType.kDLROCM, 0)])
def test_unknown_devices_are_refused(device):
    with pytest.raises(InvalidArgumentError):
        Tensor.from_object([1]).to_device(device)
