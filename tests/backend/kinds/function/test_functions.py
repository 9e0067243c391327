"""Server.add_model."""

import asyncio
import functools
import shutil
import tempfile
import weakref

import numpy as np
import pytest

import tritonbind
from tests import support
from tests.backend.writing import all_responses, ask, on_both_backends, vector, write_python_model
from tritonbind.backend import pb_utils

ONE_TO_ONE = {"inputs": {"IN": "FP32"}, "outputs": {"OUT": "FP32"}}
BATCHES_OF_4 = {"max_batch_size": 4, "max_queue_delay_microseconds": 10**7}


class Doubler:
    def __call__(self, *arguments, **keywords):
        (values,) = arguments
        return values * 2


async def double_later(IN):
    await asyncio.sleep(0)
    return {"OUT": IN * 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda IN: {"OUT": IN * 2},
        lambda other_name: [2 * value for value in other_name.tolist()],
        lambda **inputs: inputs["IN"] * 2,
        functools.partial(np.multiply, np.float32(2)),
        Doubler(),
        double_later,
    ],
)
def test_any_callable(add, function):
    assert ask(add(function), 1, 2) == [2, 4]


def test_names_types_and_shapes(server):
    name = 'é "quoted\\\n'
    model = server.add_model(
        "modèle 1",
        lambda **inputs: {name: inputs[name].item().decode() * 2, "sum": int(inputs["n"].sum())},
        inputs={name: (str, [1]), "n": (np.int16, (2, -1))},
        outputs={name: ("BYTES", [1]), "sum": tritonbind.DataType.INT64},
    )
    outputs = model.infer(inputs={name: ["é"], "n": [[1], [2]]}).result().outputs
    assert outputs[name].to_string_array().tolist() == ["éé"]
    assert outputs["sum"].as_numpy().tolist() == [3]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_batch_is_stacked_and_split(add, is_async):
    shapes = []

    def total(IN):
        shapes.append(IN.shape)
        return {"OUT": IN.sum(axis=1), "TEXT": [[str(row[0])] for row in IN.astype(int)]}

    async def total_later(IN):
        return total(IN)

    outputs = {"OUT": ("FP32", []), "TEXT": "BYTES"}
    model = add(total_later if is_async else total, outputs=outputs, **BATCHES_OF_4)
    streams = [model.infer(inputs={"IN": rows}) for rows in ([[1, 2]], [[3, 4], [5, 6], [7, 8]])]
    first, second = (stream.result().outputs for stream in streams)
    assert shapes == [(4, 2)]
    assert first["OUT"].as_numpy().tolist() == [[3]]
    assert second["OUT"].as_numpy().tolist() == [[7], [11], [15]]
    assert second["TEXT"].as_numpy().tolist() == [[b"3"], [b"5"], [b"7"]]


def count(IN):
    for step in range(3):
        if step == IN.flat[0]:
            raise ValueError("unlucky")
        yield IN + step


async def count_later(IN):
    for value in count(IN):
        await asyncio.sleep(0)
        yield value


@pytest.mark.parametrize("function", [count, count_later])
@on_both_backends
def test_a_generator_streams(add, function):
    model = add(function)
    assert all_responses(model, 10) == [[[10]], [[11]], [[12]], []]
    first, error = all_responses(model, 1)
    assert (first, "ValueError: unlucky" in str(error)) == ([[1]], True)

    model = add(function, **BATCHES_OF_4)
    streams = [model.infer(inputs={"IN": [[n], [n]]}) for n in (10, 20)]
    values = [[r.outputs["OUT"].as_numpy()[0, 0] for r in s if r.outputs] for s in streams]
    assert values == [[10, 11, 12], [20, 21, 22]]


@on_both_backends
def test_async_requests_overlap_and_are_counted(add):
    events = {}

    async def meet(IN):
        event = events.setdefault("both", asyncio.Event())
        event.set() if IN[0] else await event.wait()
        return IN

    model = add(meet)
    streams = [model.infer(inputs={"IN": [n]}) for n in (0, 1)]
    assert all(stream.result(timeout=10).outputs for stream in streams)
    support.wait_until(lambda: model.statistics()["model_stats"][0]["inference_count"] == 2)


@pytest.mark.parametrize(
    "function, options, message",
    [
        (lambda IN: None, {}, r"must give a dict of \['OUT'\], not NoneType"),
        (lambda IN: {"TYPO": IN}, {}, r"gave the outputs \['TYPO'\], but declares \['OUT'\]"),
        (lambda IN: IN.astype(float), {}, "as FP64, but its configuration says FP32"),
        (lambda IN: "text", {}, "output 'OUT'"),
        (lambda IN: np.tile(IN, (2, 1)), {"max_batch_size": 2}, "2 rows for a batch of 1"),
    ],
)
def test_a_wrong_result_is_named(add, function, options, message):
    with pytest.raises(tritonbind.InternalError, match=message):
        ask(add(function, **options), [1] if options else 1)


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"name": "../up"}, tritonbind.InvalidArgumentError, "name"),
        ({"name": "identity"}, tritonbind.AlreadyExistsError, "already has a model"),
        ({"function": 3}, TypeError, "callable"),
        ({"function": lambda a, b: 0}, TypeError, "cannot take the inputs"),
        ({"inputs": ["IN"]}, TypeError, "must map each name"),
        ({"inputs": {"IN": ("FP32", 3)}}, TypeError, "needs a pair"),
        ({"inputs": {"IN": "FP33"}}, tritonbind.InvalidArgumentError, "not a data type"),
        ({"inputs": {"IN": ("FP32", [])}}, tritonbind.InvalidArgumentError, "needs dimensions"),
        ({"inputs": {"IN": ("FP32", [0])}}, tritonbind.InvalidArgumentError, "positive or -1"),
        ({"max_batch_size": -1}, tritonbind.InvalidArgumentError, "max_batch_size"),
        ({"max_queue_delay_microseconds": 1}, tritonbind.InvalidArgumentError, "needs a max_batch"),
        ({"inputs": None}, TypeError, "needs inputs"),
        ({"config": {"backend": "python"}}, tritonbind.InvalidArgumentError, "'backend'"),
        ({"config": {"input": [{"name": "X"}]}}, tritonbind.InvalidArgumentError, "'data_type'"),
        ({"config": {"max_batchsize": 1}}, tritonbind.TritonError, "max_batchsize"),
        (
            {"max_batch_size": 2, "config": {"max_batch_size": 4}},
            tritonbind.InvalidArgumentError,
            r"config\['max_batch_size'\] is 4, but .* 2",
        ),
    ],
)
def test_bad_arguments(server, changes, error, message):
    with pytest.raises(error, match=message):
        server.add_model(**{"name": "bad", "function": lambda IN: IN} | ONE_TO_ONE | changes)
    assert "bad" not in [model.name for model in server.models().values()]


def test_replacing_unloading_and_loading_again(server, add):
    for factor in range(5):
        function = functools.partial(np.multiply, np.float32(factor))
        model = add(function)
        assert ask(model, 1) == [factor]
    with pytest.raises(tritonbind.TritonError):
        add(lambda IN: IN, inputs={"IN": ("FP32", [0])})
    assert ask(model, 1) == [4]
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002)
    assert ask(server.load(model.name), 1) == [4]


def test_an_unload_frees_the_function_though_its_error_is_held(server, add):
    class Weights:
        def __call__(self, IN):
            raise ValueError("no")

    function = Weights()
    model, reference = add(function), weakref.ref(function)
    del function
    (error,) = all_responses(model)
    assert isinstance(error.__cause__, ValueError)
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002)
    assert reference() is None
    with pytest.raises(tritonbind.TritonError, match="freed by its unload"):
        server.load(model.name)
    assert ask(add(np.negative), 1) == [-1]


def test_the_server_outlives_a_cleaner_of_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with tritonbind.Server(model_control_mode="explicit") as server:
        first = server.add_model("first", np.negative, **ONE_TO_ONE)
        for round in range(2):
            (found,) = tmp_path.glob("*/*.staged/first" if round else "tritonbind-*")
            shutil.rmtree(found.parent if round else found)
            assert "first" in [model.name for model in server.models().values()]
            assert ask(server.add_model(f"new{round}", np.abs, **ONE_TO_ONE), -1) == [1]
            assert ask(server.load("first"), 1) == ask(first, 1) == [-1]
    assert not list(tmp_path.iterdir())


def test_a_config_adds_to_the_arguments(add):
    config = {
        "input": [{"name": "IN", "optional": True}],
        "model_warmup": [{"name": "nothing", "batch_size": 1}],
        "instance_group": [{"kind": "KIND_CPU", "count": 2}],
    }
    calls = []
    model = add(lambda IN=None: calls.append(IN) or [7], config=config)
    assert calls == [None, None]
    assert model.infer(inputs={}).result().outputs["OUT"].as_numpy().tolist() == [7]
    again = add(lambda IN=None: [8], inputs=None, outputs=None, config=model.config())
    assert ask(again) == [8]


def test_a_config_makes_a_sequence_with_state(add):
    start = {"kind": "CONTROL_SEQUENCE_START", "bool_false_true": [False, True]}
    state = {"input_name": "total", "output_name": "next", "data_type": "TYPE_FP32", "dims": [1]}
    batcher = {"control_input": [{"name": "start", "control": [start]}], "state": [state]}

    async def accumulate(IN, start, total):
        total = IN if start else total + IN
        return {"OUT": total, "next": total}

    sequence = add(accumulate, config={"sequence_batching": batcher}).sequence()
    assert [ask(sequence, value, end=value == 3) for value in (1, 2, 3)] == [[1], [3], [6]]


def test_a_config_makes_ragged_batches(add):
    counts = {"kind": "BATCH_ELEMENT_COUNT", "data_type": "TYPE_INT32"}
    config = {
        "input": [{"name": "IN", "allow_ragged_batch": True}],
        "batch_input": [counts | {"source_input": ["IN"], "target_name": ["counts"]}],
        "max_batch_size": 2,
        "dynamic_batching": {"max_queue_delay_microseconds": 10**7},
    }
    model = add(lambda IN, counts: [[len(IN), count] for count in counts.tolist()], config=config)
    streams = [model.infer(inputs={"IN": [[0] * length]}) for length in (1, 3)]
    outputs = [stream.result().outputs["OUT"].as_numpy().tolist() for stream in streams]
    assert outputs == [[[4, 1]], [[4, 3]]]


def test_a_function_in_an_ensemble_calls_another_model(server, repository, add):
    def through_identity(IN):
        inputs = [pb_utils.Tensor("INPUT0", IN + 1)]
        response = pb_utils.InferenceRequest("", 0, inputs, ["OUTPUT0"], "identity").exec()
        return response.output_tensors()[0]

    step = {"model_name": add(through_identity).name, "model_version": -1}
    step |= {"input_map": {"IN": "IN"}, "output_map": {"OUT": "OUT"}}
    config = {"platform": "ensemble", "input": [vector("IN")], "output": [vector("OUT")]}
    support.write_model(repository, "of_function", config | {"ensemble_scheduling": {"step": step}})
    assert ask(server.load("of_function"), 1) == [2]
    server.unload("of_function")


def test_a_plain_server_and_one_that_polls(tmp_path):
    finished = support.run_script(
        """
        import os, tritonbind
        from tests.backend.kinds.function.test_functions import ONE_TO_ONE, ask

        with tritonbind.Server() as server:
            print(ask(server.add_model("double", lambda IN: 2 * IN, **ONE_TO_ONE), 2))
        with tritonbind.Server(model_repository=".", model_control_mode="poll") as server:
            model = server.add_model("abs", lambda IN: abs(IN), **ONE_TO_ONE)
            server.poll_model_repository(raise_on_error=True)
            print(ask(model, -1))
        print(os.listdir())
        """,
        cwd=tmp_path,
        env={"TMPDIR": tmp_path},
    )
    assert (finished.stdout, finished.stderr) == ("[4.0]\n[1.0]\n[]\n", "")


@pytest.mark.nvidia_python_backend
def test_beside_nvidias_backend(tmp_path):
    body = "def execute(self, requests): return [out(os.getpid())]"
    write_python_model(tmp_path, "worker", body, top="import os")
    support.run_script(
        """
        import os, sys, tritonbind
        from tests.backend.kinds.function.test_functions import ONE_TO_ONE, ask

        options = {"model_repository": sys.argv[1], "model_control_mode": "explicit"}
        with tritonbind.Server(**options) as server:
            own = server.add_model("own", lambda IN: os.getpid(), **ONE_TO_ONE)
            assert ask(own) == [os.getpid()]
            assert ask(server.load("worker")) != [os.getpid()]
        """,
        tmp_path,
        env=support.nvidia_backend_env(),
    )


@pytest.mark.parametrize("max_batch_size", [0, 4])
def test_the_copy_that_infer_made_is_not_copied_again(add, max_batch_size):
    made = []

    class Source:
        def __array__(self, dtype=None, copy=None):
            array = np.ones((1, 1 << 16) if max_batch_size else 1 << 16, np.float32)
            made.append(array.ctypes.data)
            return array

    outputs = {"OUT": ("UINT64", [1])}
    shape = [1] * (1 + bool(max_batch_size))
    function = lambda IN: np.full(shape, IN.ctypes.data, np.uint64)  # noqa: E731
    model = add(function, outputs=outputs, max_batch_size=max_batch_size)
    response = model.infer(inputs={"IN": Source()}).result(20)
    assert response.outputs["OUT"].as_numpy().ravel().tolist() == made
