"""The response cache gives a request no answer but its own. A process can have only one cache."""

import contextlib

import numpy as np
import pytest

import tritonbind
from tests.models import INTERNAL, ensemble_config, fixture_config, tensor
from tests.safety.common import start
from tests.support import Gate, backend_directory, write_model, write_repository
from tests.support.isolation import isolated

pytestmark = pytest.mark.local_cache

CACHED = {"response_cache": {"enable": True}}
ADDS = """
import json, pathlib, numpy, triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        if (flag := pathlib.Path(__file__).with_name("fail")).exists():
            flag.unlink()
            raise ValueError("once")
        extra = json.loads(requests[0].parameters()).get("extra", 0)
        values = requests[0].inputs()[0].as_numpy() + numpy.float32({} + extra)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", values)])]
"""


def write_adder(folder, amount):
    config = fixture_config(backend="python", **CACHED)
    return write_model(folder, "adds", config, {"1/model.py": ADDS.format(amount)})


@contextlib.contextmanager
def caching(folder):
    write_repository(folder, "identity", "identity_2d")
    write_adder(folder, 1)
    write_model(folder, "grid", fixture_config(dims=(-1, -1), **CACHED))
    write_model(folder, "pair", fixture_config("FP32", "FP32", **CACHED))
    write_model(folder, "first", ensemble_config(("adds", "INPUT0", "OUTPUT0")))
    steps = ensemble_config(("identity", "INPUT0", "half"), ("adds", "half", "OUTPUT0"))
    write_model(folder, "later", steps)
    write_model(folder, "whole", steps | CACHED)
    write_model(folder, "nested", ensemble_config(("later", "INPUT0", "OUTPUT0")))
    grids = ensemble_config(("identity_2d", "INPUT0", "half"), ("grid", "half", "OUTPUT0"))
    ends = {
        "input": [tensor("INPUT0", dims=(-1, -1))],
        "output": [tensor("OUTPUT0", dims=(-1, -1))],
    }
    write_model(folder, "later_grid", grids | ends)
    with tritonbind.Server(
        model_repository=folder,
        backend_directory=backend_directory(),
        cache_config={"local": {"size": 1 << 20}},
        model_control_mode="explicit",
        startup_models="*",
    ) as server:
        yield server


def ask(model, value, **options):
    response = model.infer(inputs={"INPUT0": value}, **options).result(10)
    return response.outputs["OUTPUT0"].as_numpy().tolist()


def hits(model):
    return model.statistics()["model_stats"][0]["inference_stats"]["cache_hit"]["count"]


@isolated
def test_requests_that_differ_never_share_an_answer(tmp_path):
    with caching(tmp_path) as server:
        pair, grid, adds = map(server.model, ["pair", "grid", "adds"])
        for _ in range(2):
            for names in (["OUTPUT0"], ["OUTPUT1"], ["OUTPUT0", "OUTPUT1"]):
                response = pair.infer(
                    inputs={"INPUT0": [1], "INPUT1": [2]}, requested_outputs=names
                )
                assert sorted(response.result(10).outputs) == names
            for rows in ([[1, 2]], [[1], [2]]):
                assert ask(grid, rows) == rows
            for extra in (1, 2, 2.5):
                assert ask(adds, [0], parameters={"extra": extra}) == [1 + extra]
        assert (hits(pair), hits(grid), hits(adds)) == (3, 2, 3)

        assert ask(adds, [0], parameters={"a": 1, "extra": 5}) == [6]
        assert ask(adds, [0], parameters={"extra": 5, "a": 1}) == [6] and hits(adds) == 4

        with Gate() as gate:
            shapes, options = [(1, 4), (2, 2), (4, 1)], {"parameters": {"gate": gate.name}}
            inputs = [{"INPUT0": np.ones(shape, np.float32)} for shape in shapes]
            together = [grid.infer(inputs=each, **options) for each in inputs]
            gate.open()
            assert [each.result(10).outputs["OUTPUT0"].shape for each in together] == shapes
            for _ in range(2):
                again = grid.map(inputs, 1, **options)
                assert [each.outputs["OUTPUT0"].shape for each in again] == shapes
        assert hits(grid) == 2 + 3


@isolated
def test_the_steps_of_an_ensemble_are_cached_only_where_that_is_right(tmp_path):
    with caching(tmp_path) as server:
        adds = server.model("adds")
        for number, name in enumerate(["first", "later", "whole", "nested"]):
            model = server.model(name)
            counter = model if name == "whole" else adds
            before = hits(counter)
            assert [ask(model, [number]) for _ in range(2)] == [[number + 1]] * 2
            assert hits(counter) == before + 1, name
            for extra in (10, 20, 0):
                assert ask(model, [number], parameters={"extra": extra}) == [number + 1 + extra]
            assert ask(model, [number]) == [number + 1]
        for rows in ([[1, 2]], [[1], [2]]):
            assert ask(server.model("later_grid"), rows) == rows


@isolated
def test_a_reloaded_model_answers_afresh(tmp_path):
    with caching(tmp_path) as server:
        models = [server.model(name) for name in ("adds", "first", "later", "whole")]
        for amount in (1, 2):
            write_adder(tmp_path, amount)
            server.load("adds")
            assert [ask(model, [0]) for model in models * 2] == [[amount]] * 8


@isolated
def test_a_failure_is_not_an_answer(tmp_path):
    with caching(tmp_path) as server:
        for number, name in enumerate(["adds", "later", "whole"]):
            model = server.model(name)
            (tmp_path / "adds/1/fail").touch()
            with pytest.raises(tritonbind.InternalError, match="once"):
                ask(model, [number])
            assert [ask(model, [number]) for _ in range(2)] == [[number + 1]] * 2

        with_outputs = {"error_code": INTERNAL, "error_after": 1}
        for _ in range(2):
            with pytest.raises(tritonbind.InternalError, match="fixture"):
                ask(server.model("grid"), [[1]], parameters=with_outputs)


@isolated
def test_a_cache_that_cannot_start_says_why():
    for config, reason in [
        ({"absent": {}}, "libtritoncache_absent.so"),
        ({"local": {}}, "size"),
        ({"local": {}, "redis": {}}, "only one"),
    ]:
        with pytest.raises(tritonbind.TritonError, match=reason):
            tritonbind.Server(cache_config=config).start()


@isolated
def test_a_poll_that_finds_no_change_leaves_the_cache(tmp_path):
    write_model(tmp_path, "m", fixture_config(**CACHED))
    cache = {"local": {"size": 1 << 20}}
    with start(repository=tmp_path, model_control_mode="poll", cache_config=cache) as server:
        for _ in range(3):
            server.model("m").infer(inputs={"INPUT0": [1]}).result()
            server.poll_model_repository()
        (statistics,) = server.model("m").statistics()["model_stats"]
        assert statistics["inference_stats"]["cache_hit"]["count"] == 2
