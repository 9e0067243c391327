"""Whatever is passed arrives with exactly its values, or is refused with the reason."""

import sys
from collections import deque

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tritonbind
from tests.tensor.test_tensor import NUMERIC, OnlyDLPack
from tritonbind import DataType, InvalidArgumentError, Tensor
from tritonbind.backend import pb_utils

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
MASKED = np.ma.array([1, 2], np.float32, mask=[0, 1])


class GivesArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [lambda x: x, memoryview])
@pytest.mark.parametrize(
    "value",
    [
        GRID.T,
        GRID[::2],
        GRID[::-1, ::-1],
        np.broadcast_to(GRID[0], (2, 4)),
        np.asfortranarray(GRID),
        GRID.astype(">f4").T,
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(3, 4),
        GRID[:0],
    ],
)
def test_any_layout_arrives(round_trip, value, wrap):
    assert np.array_equal(round_trip("identity_2d", wrap(value)), value)


@st.composite
def laid_out(draw, ranks):
    dtype = tritonbind.to_numpy_dtype(draw(st.sampled_from(NUMERIC)))
    shape = draw(arrays.array_shapes(min_dims=ranks[0], max_dims=ranks[1], min_side=0, max_side=4))
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8).copy()
    value = (raw % 2 if dtype.kind == "b" else raw).view(dtype).reshape(shape)
    if dtype.name != "bfloat16" and draw(st.booleans()):
        value = value.byteswap().view(dtype.newbyteorder())
    steps = [slice(None, None, draw(st.sampled_from([1, -1, 2, -3]))) for _ in shape]
    return value[(*steps, ...)].transpose(draw(st.permutations(range(len(shape)))))


def native_bytes(value):
    if value.dtype.name != "bfloat16" and not value.dtype.isnative:
        value = value.byteswap()
    return value.tobytes()


@seeded
@given(laid_out((0, 4)), st.booleans())
def test_any_type_shape_strides_and_byte_order_become_a_tensor(value, through_dlpack):
    exportable = value.dtype.name != "bfloat16" and value.dtype.isnative
    tensor = Tensor.from_object(OnlyDLPack(value) if through_dlpack and exportable else value)
    assert tensor.shape == value.shape
    assert tensor.as_numpy().dtype.name == value.dtype.name
    assert tensor.as_numpy().tobytes() == native_bytes(value)


@seeded
@given(laid_out((1, 1)))
def test_any_type_comes_back_from_the_model_bit_for_bit(server, value):
    model = server.model(f"identity_{tritonbind.to_data_type(value.dtype).name.lower()}")
    output = np.asarray(model.infer(inputs={"INPUT0": value}).result().outputs["OUTPUT0"])
    assert (output.dtype.name, output.tobytes()) == (value.dtype.name, native_bytes(value))


@seeded
@given(st.lists(st.binary() | st.text()))
def test_any_strings_come_back(server, elements):
    response = server.model("identity_bytes").infer(inputs={"INPUT0": elements}).result()
    expected = [each.encode() if isinstance(each, str) else each for each in elements]
    assert response.outputs["OUTPUT0"].to_bytes_array().tolist() == expected


@seeded
@given(
    st.lists(st.sampled_from([b"\0", b"\0\0\0", b"\1", b"\xff"]) | st.binary()), st.integers(0, 4)
)
def test_the_decoder_takes_any_bytes(pieces, count):
    data = b"".join(pieces)
    try:
        elements = Tensor(DataType.BYTES, (count,), data).to_bytes_array().tolist()
    except InvalidArgumentError as error:
        assert "BYTES" in str(error)
    else:
        assert b"".join(len(each).to_bytes(4, "little") + each for each in elements) == data


@seeded
@given(
    st.lists(st.integers(-(2**65), 2**65) | st.integers(-300, 300), min_size=1, max_size=3),
    st.sampled_from(NUMERIC),
)
def test_integers_are_cast_exactly_or_refused(values, data_type):
    dtype = tritonbind.to_numpy_dtype(data_type)

    def fits(value):
        if dtype.kind in "iu":
            return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        with np.errstate(over="ignore"):
            return float(dtype.type(float(value))) == value

    if all(map(fits, values)):
        assert [int(each) for each in Tensor.from_object(values, data_type).as_numpy()] == values
    else:
        with pytest.raises(InvalidArgumentError, match="cannot hold"):
            Tensor.from_object(values, data_type)


@pytest.mark.parametrize(
    ("model", "value", "expected"),
    [
        ("identity", [1.0, 2.5], [1.0, 2.5]),
        ("identity", (1, 2), [1.0, 2.0]),
        ("identity", 0.1, [np.float32(0.1)]),
        ("identity", np.float64(3), [3.0]),
        ("identity", np.array(3.0), [3.0]),
        ("identity", [], []),
        ("identity", [np.inf, 1e30], [np.inf, np.float32(1e30)]),
        ("identity", np.array([1, 2.5], object), [1.0, 2.5]),
        ("identity", np.ma.array([1, 2], np.float32), [1.0, 2.0]),
        ("identity_2d", [np.ones(2), [2, 3]], [[1, 1], [2, 3]]),
        ("identity_2d", [Tensor.from_object([1.0]), GivesArray(np.ones(1, "i1"))], [[1], [1]]),
        ("identity_2d", [memoryview(GRID[0, :2]), deque([2, 0.5])], [[0, 1], [2, 0.5]]),
        ("identity_2d", [[], []], [[], []]),
        ("identity", [np.array(1), ml_dtypes.bfloat16(2), 2**100], [1, 2, 2**100]),
        ("identity_int64", np.array([1, 2], np.longlong), [1, 2]),
        ("identity_int32", np.array([1, 2, 3], ">i4"), [1, 2, 3]),
        ("identity_int32", [1, 2.0, True], [1, 2, 1]),
        ("identity_int32", range(3), [0, 1, 2]),
        ("identity_int64", [2**62 + 1, 1.0], [2**62 + 1, 1]),
        ("identity_uint64", [2**64 - 1, 0], [2**64 - 1, 0]),
        ("identity_uint8", b"\1\2", [1, 2]),
        ("identity_bool", [True, 0], [True, False]),
        ("identity_bf16", [1.5, -2], [1.5, -2]),
        ("identity_bf16", np.array([1.5, 3, 7], ml_dtypes.bfloat16)[::2], [1.5, 7]),
        ("identity_bytes", [b"a\0\0", b"\0"], [b"a\0\0", b"\0"]),
        ("identity_bytes", "héllo", ["héllo".encode()]),
        ("identity_bytes", b"raw", [b"raw"]),
        ("identity_bytes", (bytearray(b"a"), np.str_("b")), [b"a", b"b"]),
        ("identity_bytes", np.array(["é", "bc"])[::-1], [b"bc", "é".encode()]),
        ("identity_bytes", np.array([b"a", b"bc"]), [b"a", b"bc"]),
        ("identity_bytes", np.array([], object), []),
        ("identity_bytes", [], []),
    ],
)
def test_plain_values_take_the_models_type(round_trip, model, value, expected):
    assert round_trip(model, value).as_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("model", "value", "reason"),
    [
        ("identity_bytes", ["a", None], "element 1 must be str or bytes, not NoneType"),
        ("identity_bytes", np.array(["a", 1], object), "element 1"),
        ("identity_bytes", [1], "element 0"),
        ("identity_bytes", ["\ud800"], "surrogate"),
        ("identity_bytes", [["a"], ["b", "c"]], "length"),
        ("identity_int32", [1, 2.5], "element 1 is 2.5"),
        ("identity_int32", [2**31], "INT32 cannot hold"),
        ("identity_int64", [float("nan")], "cannot hold"),
        ("identity_int64", [2.0**63], "cannot hold"),
        ("identity_uint8", [-1], "cannot hold"),
        ("identity_bool", [2], "cannot hold"),
        ("identity_fp16", [70000.0], "cannot hold"),
        ("identity", [1e300], "cannot hold"),
        ("identity", [1e-60], "cannot hold"),
        ("identity", [2**24 + 1], "cannot hold"),
        ("identity", [10**400], "cannot hold"),
        ("identity", ["1.5"], "not str"),
        ("identity", [1j], "not complex"),
        ("identity", [None], "NoneType"),
        ("identity", None, "NoneType"),
        ("identity", np.zeros(2, np.complex64), "complex64"),
        ("identity", np.zeros(2), "FP64"),
        ("identity", np.ma.array([1, 2], np.float32, mask=[0, 1]), "masked"),
        ("identity_2d", [[1], [2, 3]], "length"),
        ("identity_2d", [np.ones(1), np.ones(2)], "length"),
        ("identity_2d", [[1], 2], "length"),
        ("identity_2d", [MASKED, MASKED], "masked"),
        ("identity_2d", ([1, 2], MASKED), "masked"),
        ("identity_2d", [GivesArray(MASKED)], "masked"),
        ("identity", GivesArray(MASKED), "masked"),
        ("identity", list(MASKED), "masked"),
        ("identity", np.array([1, np.ma.masked], object), "masked"),
        ("identity_bytes", [np.ma.array(["a", "b"], mask=[0, 1])], "masked"),
        ("identity", [2**24 + 1, 0.5], "element 0 is 16777217"),
        ("identity_2d", [np.ones(1), np.array([2**24 + 1])], "element 1 is 16777217"),
        pytest.param("identity", [10**5000], "cannot hold", id="5000 digits"),
        ("identity_int64", [np.timedelta64(1, "s")], "not timedelta"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(round_trip, model, value, reason):
    with pytest.raises(InvalidArgumentError, match=f"INPUT0.*{reason}"):
        round_trip(model, value)


NUMBERS = st.one_of(
    st.booleans(),
    st.floats(),
    st.sampled_from([257, 2049, 2**24 + 1, 2**53 + 1, 2**63, 2**64, -(2**63) - 1, 2**100]),
    st.integers(-3, 3),
    st.integers(0, 2**64 - 1).map(np.uint64),
    st.floats(width=32).map(np.float32),
)


@settings(seeded, max_examples=400)
@given(st.lists(NUMBERS, min_size=2, max_size=3), st.sampled_from(NUMERIC))
def test_a_values_fate_does_not_depend_on_its_neighbours(values, data_type):
    def fate(values):
        try:
            return Tensor.from_object(values, data_type).as_numpy().tobytes()
        except InvalidArgumentError:
            return None

    alone = [fate([value]) for value in values]
    assert fate(values) == (None if None in alone else b"".join(alone))


@pytest.mark.parametrize("odd_one", [-np.inf, 1e30, 2**70, np.float32(1)])
def test_one_unusual_value_does_not_send_a_list_through_python(odd_one):
    values, calls = [0.5] * 10_000 + [odd_one], []
    sys.setprofile(lambda *event: calls.append(event[1]))
    try:
        tensor = Tensor.from_object(values, "FP32")
    finally:
        sys.setprofile(None)
    assert tensor.as_numpy()[-1] == np.float32(odd_one)
    assert len(calls) < 1000


@pytest.mark.parametrize(
    ("values", "data_type"),
    [
        ([], "FP64"),
        ([True], "BOOL"),
        ([True, 2], "INT64"),
        ([1, 0.5], "FP64"),
        ([2**63], "UINT64"),
        ([np.uint64(1), -1], "INT64"),
        ([np.ones(1, np.float32)] * 2, "FP32"),
    ],
)
def test_a_list_with_no_type_gets_one_that_holds_it(values, data_type):
    assert Tensor.from_object(values).data_type.name == data_type


@pytest.mark.parametrize(
    "name", [name for name in dir(ml_dtypes) if name.startswith(("float", "int", "uint"))]
)
def test_a_foreign_type_is_not_taken_for_one_with_its_letter(server, name):
    value = np.ones(4, getattr(ml_dtypes, name))
    with pytest.raises(InvalidArgumentError, match=f"no data type for {name}"):
        server.model("identity_uint64").infer(inputs={"INPUT0": value})
    with pytest.raises((pb_utils.TritonModelException, InvalidArgumentError), match=name):
        pb_utils.Tensor("x", value)


def test_the_addresses_in_an_array_are_not_its_values():
    with pytest.raises(InvalidArgumentError, match="object array"):
        Tensor("UINT64", (1,), np.zeros(1, [("name", object)]))


def read_only(array):
    array.flags.writeable = False
    return array


LENDERS = [read_only, lambda x: memoryview(x).toreadonly(), Tensor.from_object]


@pytest.mark.parametrize("lend", [*LENDERS, lambda x: read_only(x[1:])])
def test_a_lent_array_cannot_be_resized(server, gate, lend):
    array = np.ones(1000, np.float32)
    lent = {"INPUT0": lend(array)}
    responses = server.model("identity").infer(inputs=lent, parameters={"gate": gate.name})
    del lent
    # This is all that stands in the way where NumPy miscounts references.
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(1, refcheck=False)
    gate.open()
    assert responses.result(10).outputs["OUTPUT0"].as_numpy().min() == 1


def test_a_list_that_contains_itself_is_refused(round_trip):
    value = []
    value.append(value)
    with pytest.raises(InvalidArgumentError, match="nested"):
        round_trip("identity", value)


def test_an_unknown_input_is_named(server):
    with pytest.raises(InvalidArgumentError, match=r"'IN'.*'INPUT0'"):
        server.model("identity").infer(inputs={"IN": [1]})


@pytest.mark.parametrize("size", [1, 1 << 18])
@pytest.mark.parametrize("wrap", [np.asarray, memoryview, lambda x: x.__dlpack__()])
def test_an_array_may_be_refilled_at_once(server, gate, size, wrap):
    array, pending = np.empty(size, np.float32), []
    for number in range(8):
        array[:] = number
        options = {"inputs": {"INPUT0": wrap(array)}, "parameters": {"gate": gate.name}}
        pending.append(server.model("identity").infer(**options))
    gate.open()
    outputs = [each.result(10).outputs["OUTPUT0"].as_numpy() for each in pending]
    assert [np.unique(each).tolist() for each in outputs] == [[number] for number in range(8)]


@pytest.mark.parametrize(
    ("model", "value", "shape"),
    [("sequence", [1, 2], (1, 2)), ("batching", [1, 2, 3], (1, 3)), ("identity_2d", 7, (1, 1))],
)
def test_a_list_may_leave_out_dimensions_of_one(round_trip, model, value, shape):
    assert round_trip(model, value, correlation_id=1, flags=3).shape == shape


def test_a_list_is_never_regrouped(round_trip):
    with pytest.raises(InvalidArgumentError, match=r"input 'INPUT0'.*\[2, 2, 1\], does not fit"):
        round_trip("identity_2d", [[[1], [2]], [[3], [4]]])


@pytest.mark.parametrize("lend", LENDERS)
def test_the_model_reads_a_lent_array_itself(server, inputs, lend):
    response = server.model("echo").infer(inputs={"INPUT0": lend(inputs["INPUT0"])}).result()
    assert response.parameters["input_address"] == inputs["INPUT0"].ctypes.data
    output = response.outputs["OUTPUT0"]
    assert np.asarray(output).ctypes.data == output.data_ptr
