"""Shared memory grows, is given back, and outlives the worker."""

import gc
import os
import sys

import numpy as np
import pytest

import tritonbind
from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, run, shared_bytes, submit
from tests.support import run_script, wait_until

ECHO = "response = pb_utils.InferenceResponse([pb_utils.Tensor('OUT', given(request))])"
MIB = 2**20


def echo(model, array):
    return submit(model, ECHO, inputs={"IN": array}).result(timeout=60).outputs["OUT"].as_numpy()


def test_memory_grows_and_is_given_back(load):
    model, before = load(OBEYS, top=IMPORTS), shared_bytes()
    for length in (0, 1024, 1025, 4096, 4097, MIB, 20 * MIB + 1):
        array = np.arange(length, dtype=np.float32)
        output = echo(model, array)
        assert np.array_equal(output, array)
    # The client's array is the shared memory itself.
    assert shared_bytes() - before >= output.nbytes
    del output
    wait_until(lambda: shared_bytes() <= before, timeout=30)


def test_kept_arrays_stay_as_they_were(load, server):
    model, before = load(OBEYS, top=f"{IMPORTS}\nkept = []"), shared_bytes()
    arrays = [np.full(50_000, number, np.float32) for number in range(300)]
    outputs = []
    for array in arrays:
        run(model, "kept.append(given(request)[1:])", inputs={"IN": array})
        outputs.append(echo(model, array)[1:])
        echo(model, -array)
    assert run(model, "result = [float(each.mean()) for each in kept]") == list(range(300))
    del outputs[::2]
    with pytest.raises(tritonbind.InternalError):
        run(model, "os._exit(1)")
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002, timeout=20)
    assert [np.unique(each).tolist() for each in outputs] == [[n] for n in range(1, 300, 2)]
    del outputs[1:]
    wait_until(lambda: shared_bytes() - before < MIB)
    outputs[0] += 1
    assert np.unique(outputs[0]).tolist() == [2]


def test_an_output_may_be_changed_once_it_is_sent(load):
    model = load(OBEYS, top=f"{IMPORTS}\nreused = np.zeros(10_000, np.float32)")
    code = "reused[:] += 1; response = pb_utils.InferenceResponse([pb_utils.Tensor('OUT', reused)])"
    outputs = [submit(model, code).result(timeout=60).outputs["OUT"] for _ in range(3)]
    assert [np.unique(each).tolist() for each in outputs] == [[1], [2], [3]]


def test_requests_and_crashes_leave_nothing_behind(load):
    model = load(OBEYS, top=IMPORTS)
    large = np.ones(5000, np.float32)

    def resources_after(crashes):
        for _ in range(crashes):
            echo(model, large)
            with pytest.raises(tritonbind.InternalError):
                run(model, "call('identity').exec(); os._exit(1)")
        run(model, "")
        return resources()

    def resources():
        gc.collect()
        return np.array([len(os.listdir(f"/proc/self/{each}")) for each in ("fd", "task")])

    before = resources_after(1)
    resources_after(4)
    wait_until(lambda: all(resources() <= before))

    def blocks_after(count):
        for _ in range(count):
            echo(model, large)
        in_worker = run(model, "import gc; gc.collect(); result = sys.getallocatedblocks()")
        gc.collect()
        return np.array([in_worker, sys.getallocatedblocks()])

    before = blocks_after(200)
    assert all(blocks_after(1000) - before < 400)


@pytest.mark.forks
def test_a_forked_child_keeps_its_own_values():
    run_script("""
        import os, warnings, numpy as np, tritonbind

        warnings.simplefilter("ignore", DeprecationWarning)
        with tritonbind.Server(python_backend="worker") as server:
            tensors = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}
            model = server.add_model("echo", lambda x: x, python_backend="worker", **tensors)

            def echo(value):
                return model.infer(inputs={"x": np.full(5000, value, "f")}).result().outputs["y"]

            dropped, kept = echo(1).as_numpy(), echo(2).as_numpy()
            reader, writer = os.pipe()
            if not (child := os.fork()):
                os.read(reader, 1)
                kept += 1
                os._exit(0 if set(dropped) == {1} and set(kept) == {3} else 1)
            del dropped
            for value in range(10, 20):
                echo(value)
            os.write(writer, b"!")
            assert os.waitpid(child, 0)[1] == 0 and set(kept) == {2}
    """)
