"""What an ONNX model takes of the machine, and what it gives back."""

import os
import shutil
import time

import numpy as np
import onnx
import pytest

import tritonbind
from tests.backend.kinds.asking import ask, megabytes, parameters
from tests.backend.kinds.onnx.graphs import ADD_ONE, graph, write_onnx
from tests.backend.kinds.onnx.test_settings import opened  # noqa: F401
from tests.support import wait_until
from tests.support.isolation import isolated
from tritonbind.backend._kinds.arrays.resources import quotas

ENDLESS = """(int64[1] x) => (float[1] y) {
    turns = Squeeze(x)
    go = Constant<value = bool {1}>()
    zero = Constant<value = float[1] {0}>()
    y = Loop(turns, go, zero) <body = g (int64 i, bool on, float[1] a) => (bool more, float[1] b) {
        more = Identity(on)
        b = Cos(a)
    }>
}"""


def table(value, rows=100_000):
    model = graph("(int64[1] x) => (float[1] y) { y = Gather(weights, x) }")
    weights = np.full(rows, value, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    return model


@isolated
def test_a_loaded_model_outlives_a_copy_over_its_weights(tmp_path):
    for name, value in [("m", 1), ("next", 2)]:
        (tmp_path / name / "1/data").mkdir(parents=True)
        write_onnx(tmp_path, name, table(value), save_as_external_data=True, location="data/w")
    with tritonbind.Server(model_repository=tmp_path, model_control_mode="explicit") as server:
        model = server.load("m")
        (tmp_path / "m/1/data/w").write_bytes(b"")
        assert ask(model, x=[99_999]) == {"y": [1]}
        shutil.copyfile(tmp_path / "next/1/data/w", tmp_path / "m/1/data/w")
        assert ask(model, x=[99_999]) == {"y": [1]}
        assert ask(server.load("m"), x=[99_999]) == {"y": [2]}


def test_threads_rest_between_requests_and_any_session_option_can_be_set(serve, opened):  # noqa: F811
    serve(ADD_ONE, parameters(**{"session.disable_prepacking": "1"}))
    options = opened[0].get_session_options()
    for key in ("session.force_spinning_stop", "session.disable_prepacking"):
        assert options.get_session_config_entry(key) == "1"


@isolated
def test_threads_stay_in_the_cpu_set(tmp_path):
    def threads():
        return set(map(int, os.listdir("/proc/self/task")))

    write_onnx(tmp_path, "m", ADD_ONE)
    allowed, before = {min(os.sched_getaffinity(0))}, threads()
    os.sched_setaffinity(0, allowed)
    with tritonbind.Server(model_repository=tmp_path) as server:
        ask(server.model("m"), x=[[1, 2]])
        assert all(os.sched_getaffinity(each) == allowed for each in threads() - before)


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [2.5]),
        (
            "3:memory:/x\n2:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [0.5],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_the_quota_of_both_kinds_of_control_group(tmp_path, memberships, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(quotas(tmp_path, memberships)) == expected


@isolated
def test_a_cancelling_stop_ends_a_run(tmp_path):
    write_onnx(tmp_path, "m", ENDLESS)
    server = tritonbind.Server(model_repository=tmp_path).start()
    spent, responses = time.process_time(), server.model("m").infer(inputs={"x": [2**62]})
    wait_until(lambda: time.process_time() > spent + 0.1)
    server.stop(cancel=True)
    with pytest.raises(tritonbind.CancelledError):
        responses.result()


@isolated
@pytest.mark.unsanitized
def test_an_unload_gives_the_memory_back(tmp_path):
    layers = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(40))
    model = graph(f"(float[1, 500] t0) => (float[1, 500] t40) {{ {layers} }}")
    for i in range(40):
        weights = np.full((500, 500), i, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    write_onnx(tmp_path, "large", model)
    with tritonbind.Server(model_repository=tmp_path, model_control_mode="explicit") as server:
        # Not against the start: glibc keeps some for each thread that has loaded a model.
        for _ in range(3):
            model, loaded = server.load("large"), megabytes()
            server.unload(model, wait_until_unloaded=True)
            assert megabytes() < loaded - 35
