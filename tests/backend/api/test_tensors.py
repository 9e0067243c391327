"""A `pb_utils.Tensor` is the same thing wherever its model runs."""

import ml_dtypes
import numpy as np

from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, run
from tests.backend.writing import on_both_backends

HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
QUESTIONS = """
import copy, pickle, ml_dtypes
Tensor = pb_utils.Tensor
def outcome(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__
def shares(array, source):
    return bool(np.shares_memory(array, Tensor.from_dlpack("y", source).as_numpy()))
given, half, text = (pb_utils.get_input_tensor_by_name(request, n) for n in ("IN", "HALF", "TEXT"))
array, fixed = np.arange(4.0), np.frombuffer(bytes(16))
used = Tensor("x", array).to_dlpack()
reshaped = Tensor("x", grid := np.zeros(4))
grid.shape = given.as_numpy().shape = 2, -1
result = {
    "type": [f"{given.triton_dtype()!s}", repr(half), repr(text)],
    "input is writable": np.from_dlpack(given).flags.writeable,
    "old capsule": [shares(array, used), outcome(lambda: shares(array, used))],
    "old capsule is writable": Tensor.from_dlpack("y", given.to_dlpack()).as_numpy().flags["W"],
    "new capsule": shares(array, Tensor("x", array).__dlpack__(max_version=(1, 0))),
    "copy": shares(array, Tensor("x", array).__dlpack__(copy=True)),
    "read-only": shares(fixed, Tensor("x", fixed).to_dlpack()),
    "read-only, no copy": outcome(lambda: Tensor("x", fixed).__dlpack__(copy=False)),
    "bfloat16": Tensor.from_dlpack("y", half).as_numpy().astype(float).tolist(),
    "shapes": [reshaped.shape(), len(given.shape())],
    "pickles": [repr(pickle.loads(pickle.dumps(each))) for each in (half, text)],
    "text": repr(copy.deepcopy(text).as_numpy().tolist()),
    "masked": outcome(lambda: Tensor("x", np.ma.array([1], mask=[True]))),
    "no tensor": outcome(lambda: Tensor.from_dlpack("x", [1])),
    "cut short": [
        outcome(lambda: pb_utils.deserialize_bytes_tensor(each)) for each in (b"1", b"1234")
    ],
}
"""
REFUSED = "TritonModelException"


@on_both_backends
def test_dlpack_types_and_pickles(load):
    types = {"IN": "TYPE_FP32", "HALF": "TYPE_BF16", "TEXT": "TYPE_STRING"}
    inputs = [{"name": name, "data_type": kind, "dims": [-1]} for name, kind in types.items()]
    model = load(OBEYS, {"input": inputs}, top=IMPORTS)
    half, text = "Tensor('HALF', BF16, shape=[2])", "Tensor('TEXT', BYTES, shape=[2])"
    expected = {
        "type": ["DataType.FP32", half, text],
        "input is writable": HAS_VERSIONS,
        "old capsule": [True, REFUSED],
        "old capsule is writable": True,
        "new capsule": True,
        "copy": False,
        "read-only": False,
        "read-only, no copy": "BufferError",
        "bfloat16": [1, 2.5],
        "shapes": [[4], 1],
        "pickles": [half, text],
        "text": repr([b"a\0", b""]),
        "masked": REFUSED,
        "no tensor": REFUSED,
        "cut short": [REFUSED, REFUSED],
    }
    for length in 2, 5000:
        values = {"IN": np.ones(length, "f"), "HALF": np.array([1, 2.5], ml_dtypes.bfloat16)}
        assert run(model, QUESTIONS, inputs=values | {"TEXT": [b"a\0", b""]}) == expected
