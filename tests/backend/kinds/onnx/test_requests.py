"""What an ONNX model answers."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import tritonbind
from tests import support
from tests.backend.kinds.asking import ONE_INSTANCE, ask, batches_of, statistics, together, values
from tests.backend.kinds.onnx.graphs import ADD_ONE

IDENTITY = "({0} x) => ({0} y) {{ y = Identity(x) }}".format
NUMBERS = {"float16": "f2", "float": "f4", "double": "f8", "bfloat16": ml_dtypes.bfloat16}
NUMBERS |= {f"{sign}int{n}": f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)}


@pytest.mark.parametrize(("onnx_type", "dtype"), [*NUMBERS.items(), ("bool", bool)])
def test_every_type_of_number(serve, onnx_type, dtype):
    model = serve(IDENTITY(f"{onnx_type}[n, m]"))
    limits = np.iinfo(dtype) if "int" in onnx_type else ml_dtypes.finfo("f2")
    for x in np.array([[limits.min, 0], [1, limits.max]], dtype), np.empty((1, 0), dtype):
        y = model.infer(inputs={"x": x}).result().outputs["y"].as_numpy()
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_bfloat16_beside_other_types_in_a_batch(serve):
    model = serve(
        "(bfloat16[n, 1] a, float[n, 1] b) => (float[n, 1] c, bfloat16[n, 1] d) "
        "{ c = Cast<to = 1>(a) d = Cast<to = 16>(b) }",
        batches_of(2),
    )
    answers = together(model, {"a": [[1.5]], "b": [[2]]}, {"a": [[3]], "b": [[4]]})
    assert answers == [{"c": [[1.5]], "d": [[2]]}, {"c": [[3]], "d": [[4]]}]


def test_strings(serve):
    model = serve(IDENTITY("string[n, m]"))
    texts = [[b"", "Zürich 東京".encode()], [b"a\0b", b"b'c'"]]
    assert ask(model, x=texts) == {"y": texts}
    assert ask(model, x=np.empty((1, 0), object)) == {"y": [[]]}


def test_the_graph_sees_text_and_bad_text_fails_alone(serve):
    model = serve("(string[n, 1] x) => (float[n, 1] y) { y = Cast<to = 1>(x) }", batches_of(3))
    first, bad, last = together(model, *({"x": [[text]]} for text in (b"1.5", b"\xff", b"-2")))
    assert (first, last) == ({"y": [[1.5]]}, {"y": [[-2]]})
    assert isinstance(bad, tritonbind.InvalidArgumentError) and "'x' is not UTF-8" in str(bad)


@pytest.mark.parametrize(("onnx_type", "value"), [("int64", 7), ("string", b"a"), ("bfloat16", 2)])
def test_a_scalar_has_shape_one(serve, onnx_type, value):
    assert ask(serve(IDENTITY(onnx_type)), x=[value]) == {"y": [value]}


def test_one_value_a_row(serve):
    model = serve(IDENTITY("int64[n]"), batches_of(3))
    assert together(model, {"x": [[1], [2]]}, {"x": [[3]]}) == [{"y": [[1], [2]]}, {"y": [[3]]}]


def test_reshape(serve):
    model = serve(
        "(float[n, 2, 2] x) => (float[n, 2, 2] y) { y = Transpose<perm = [0, 2, 1]>(x) }",
        """
        max_batch_size: 2
        input { name: "x" data_type: TYPE_FP32 dims: 4 reshape { shape: [2, 2] } }
        output { name: "y" data_type: TYPE_FP32 dims: 4 reshape { shape: [2, 2] } }
        """,
    )
    assert ask(model, x=[[1, 2, 3, 4]]) == {"y": [[1, 3, 2, 4]]}


def test_an_output_whose_extent_depends_on_the_values(serve):
    model = serve("(float[3] x) => (int64[1, k] y) { y = NonZero(x) }")
    assert [ask(model, x=x)["y"] for x in ([0, 5, 6], [0, 0, 0])] == [[[1, 2]], [[]]]


def test_an_optional_input_replaces_a_weight(serve):
    text = "(float[1] x, float[1] w) => (float[1] y) <float[1] w = {10}> { y = Add(x, w) }"
    assert [each["name"] for each in serve(text).config()["input"]] == ["x"]
    model = serve(
        text,
        """
        input { name: "x" data_type: TYPE_FP32 dims: 1 }
        input { name: "w" data_type: TYPE_FP32 dims: 1 optional: true }
        """,
    )
    assert [ask(model, x=[1]), ask(model, x=[1], w=[2])] == [{"y": [11]}, {"y": [3]}]


def test_an_input_of_onnxs_optional_type(serve):
    model = serve("(float[1] x, optional(float[1]) w) => (bool y) { y = OptionalHasElement(w) }")
    assert [ask(model, x=[1]), ask(model, x=[1], w=[2])] == [{"y": [False]}, {"y": [True]}]


def test_each_request_of_a_batch_gets_the_outputs_that_it_asked_for(serve):
    model = serve(
        "(float[n, 1] x) => (float[n, 1] a, float[n, 1] b, float[n, 1] c) "
        "{ a = Neg(x) b = Abs(x) c = Sign(x) }",
        batches_of(2),
    )
    pending = [model.infer(inputs={"x": [[-2]]}, requested_outputs=[name]) for name in "ac"]
    assert [values(each.result()) for each in pending] == [{"a": [[2]]}, {"c": [[-1]]}]


def test_a_dynamic_batch_is_one_run(serve):
    model = serve(
        "(float[n, 1] x) => (float[n, 1] y) { total = ReduceSum(x) y = Add(x, total) }",
        batches_of(4),
    )
    answers = together(model, {"x": [[1]]}, {"x": [[2], [3]]}, {"x": [[4]]})
    assert [answer["y"] for answer in answers] == [[[11]], [[12], [13]], [[14]]]
    counts = statistics(model)
    assert (counts["inference_count"], counts["inference_stats"]["success"]["count"]) == (4, 3)


def test_a_graph_that_loses_rows_answers_each_request_alone(serve):
    model = serve("(float[n] x) => (float[k] y) { y = Unique(x) }", batches_of(2))
    assert together(model, {"x": [[1]]}, {"x": [[1]]}) == [{"y": [[1]]}] * 2


def test_with_no_configuration_requests_are_never_merged(serve):
    model = serve("(float[n] x) => (float[n] y) { y = Softmax(x) }")
    for response in model.map({"x": [1, 1]} for _ in range(500)):
        assert values(response) == {"y": [[0.5], [0.5]]}
    assert statistics(model)["execution_count"] == 500


def test_an_index_out_of_range_fails_alone(serve):
    text = "(int64[n] x) => (float[n] y) <float[2] w = {5, 6}> { y = Gather(w, x) }"
    first, bad, last = together(serve(text, batches_of(3)), *({"x": [x]} for x in (0, 77, 1)))
    assert (first, last) == ({"y": [[5]]}, {"y": [[6]]})
    assert isinstance(bad, tritonbind.InvalidArgumentError) and "idx=77" in str(bad)


def test_a_scalar_input_of_a_batching_model(serve):
    model = serve("(float[n, 1] x, float k) => (float[n, 1] y) { y = Mul(x, k) }", batches_of(5))
    rows = ([1], [2]), ([3], [10]), ([4], [2]), ([5, 6], [1, 2])
    *good, bad = together(model, *({"x": x, "k": k} for x, k in rows))
    assert good == [{"y": [[2]]}, {"y": [[30]]}, {"y": [[8]]}]
    assert "'k' is a scalar in the graph" in str(bad)


def test_a_fixed_extent_of_zero(serve):
    model = serve(
        "(float[2, 0] past, float[2, 1] x) => (float[2, 1] y) {y = Concat<axis=1>(past, x)}"
    )
    assert ask(model, past=np.empty((2, 0), "f4"), x=[[1], [2]]) == {"y": [[1], [2]]}


@pytest.mark.parametrize(
    ("config", "x"), [(None, [1, 2, 3]), ("dims: [-1, 2]", [[1, 2]]), ("dims: 1", [5])]
)
def test_a_tensor_of_unknown_rank(serve, config, x):
    tensor = "{0} {{ name: '{1}' data_type: TYPE_INT64 {2} }}".format
    config = config and tensor("input", "x", config) + tensor("output", "rank", "dims: 1")
    model = serve("(int64[] x) => (int64[] rank) { s = Shape(x) rank = Shape(s) }", config)
    assert ask(model, x=x) == {"rank": [np.ndim(x)]}


def test_a_failed_run_leaves_the_model_serving(serve):
    model = serve("(int64[1] x) => (float[1] y) <float[2] w = {5, 6}> { y = Gather(w, x) }")
    with pytest.raises(tritonbind.InvalidArgumentError, match="out of data bounds"):
        ask(model, x=[2])
    assert ask(model, x=[1]) == {"y": [6]}
    assert statistics(model)["inference_stats"]["fail"]["count"] == 1


def test_instances_run_side_by_side_without_the_gil(serve, monkeypatch):
    options = onnxruntime.RunOptions()
    monkeypatch.setattr(onnxruntime, "RunOptions", lambda: options)
    model = serve(
        """(int64 rounds) => (float y) <bool always = {1}, float zero = {0}> {
            y = Loop(rounds, always, zero) <body = step (int64 i, bool go, float a)
                => (bool on, float b) { on = Identity(go) b = Neg(a) }>
        }""",
        "instance_group { count: 2 kind: KIND_CPU }",
    )
    endless = model.infer(inputs={"rounds": [2**62]}, raise_on_error=False)
    try:
        assert ask(model, rounds=[1]) == {"y": [0]}
    finally:
        options.terminate = True
    assert isinstance(endless.result(timeout=30).error, tritonbind.CancelledError)


def test_warm_up_and_an_ensemble(server, serve, repository):
    sample = 'key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true }'
    step = serve(ADD_ONE, f'model_warmup {{ name: "w" batch_size: 2 inputs {{ {sample} }} }}')
    steps = [
        {
            "model_name": step.name,
            "model_version": -1,
            "input_map": {"x": a},
            "output_map": {"y": b},
        }
        for a, b in (("in", "between"), ("between", "out"))
    ]
    tensors = {
        kind: [{"name": name, "data_type": "TYPE_FP32", "dims": [2]}]
        for kind, name in (("input", "in"), ("output", "out"))
    }
    config = {"platform": "ensemble", "max_batch_size": 4, "ensemble_scheduling": {"step": steps}}
    support.write_model(repository, "onnx_twice", config | tensors)
    assert ask(server.load("onnx_twice"), **{"in": [[1, 2]]}) == {"out": [[3, 4]]}
    server.unload("onnx_twice", wait_until_unloaded=True, polling_interval=0.002)


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 4 }"])
def test_a_sequence_gets_its_control_inputs(serve, strategy):
    model = serve(
        "(int32[n, 1] x, int32[n, 1] START, bool[n, 1] END, uint64[n, 1] ID) "
        "=> (int32[n, 1] y, bool[n, 1] end, uint64[n, 1] id) "
        "{ y = Add(x, START) end = Identity(END) id = Identity(ID) }",
        f"""
        {ONE_INSTANCE}
        sequence_batching {{
          {strategy}
          control_input [
            {{ name: "START" control {{ kind: CONTROL_SEQUENCE_START int32_false_true: [0, 9] }} }},
            {{ name: "END" control {{ kind: CONTROL_SEQUENCE_END bool_false_true: [0, 1] }} }},
            {{ name: "ID" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 }} }}
          ]
        }}
        """,
    )
    assert [each["name"] for each in model.config()["input"]] == ["x"]
    for flags, y in (1, 10), (0, 1), (2, 1):
        for number in 5, 6:
            answer = ask(model, {"correlation_id": number, "flags": flags}, x=[[1]])
            assert answer == {"y": [[y]], "end": [[flags == 2]], "id": [[number]]}


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 4 }"])
def test_implicit_state(serve, strategy):
    model = serve(
        "(int32[n, 1] x, int32[n, 1] past) => (int32[n, 1] y, int32[n, 1] total) "
        "{ total = Add(x, past) y = Neg(total) }",
        f"""
        {ONE_INSTANCE}
        output {{ name: "y" data_type: TYPE_INT32 dims: 1 }}
        sequence_batching {{
          {strategy}
          state {{
            input_name: "past" output_name: "total" data_type: TYPE_INT32 dims: 1
            initial_state {{ name: "zeros" data_type: TYPE_INT32 dims: 1 zero_data: true }}
          }}
        }}
        """,
    )
    for steps, flags in enumerate([1, 0, 2], 1):
        for number in 5, 6:
            answer = ask(model, {"correlation_id": number, "flags": flags}, x=[[number]])
            assert answer == {"y": [[-steps * number]]}


def test_ragged_batches(serve):
    kinds = {
        "count": "BATCH_ELEMENT_COUNT",
        "ends": "BATCH_ACCUMULATED_ELEMENT_COUNT",
        "offsets": "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO",
        "longest": "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE",
        "shapes": "BATCH_ITEM_SHAPE",
        "flat": "BATCH_ITEM_SHAPE_FLATTEN",
    }
    model = serve(
        """(float[k] x, float[n] count, float[n] ends, float[o] offsets, float[l] longest,
            float[n, 1] shapes, float[f] flat) => (float[k] y, float[n, w] facts)
            <int64[1] last = {1}, int64[1] first = {0}> {
            y = Neg(x)
            size = Shape(longest)
            width = Cast<to = 1>(size)
            all = Concat<axis = 0>(count, ends, offsets, width, flat)
            zeros = Sub(shapes, shapes)
            facts = Add(zeros, all)
        }""",
        batches_of(2)
        + """
        input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }
        output { name: "y" data_type: TYPE_FP32 dims: -1 }
        output { name: "facts" data_type: TYPE_FP32 dims: -1 }
        batch_output { target_name: "y" kind: BATCH_SCATTER_WITH_INPUT_SHAPE source_input: "x" }
        """
        + "".join(
            f'batch_input {{ kind: {kind} target_name: "{name}" data_type: TYPE_FP32 '
            'source_input: "x" }'
            for name, kind in kinds.items()
        ),
    )
    facts = [[3, 1, 3, 4, 0, 3, 4, 3, 3, 1]]
    assert together(model, {"x": [[1, 2, 3]]}, {"x": [[4]]}) == [
        {"y": [[-1, -2, -3]], "facts": facts},
        {"y": [[-4]], "facts": facts},
    ]
