"""A model's exception, as the client and the debugger meet it."""

import gc
import os
import pickle
import time
import traceback
import weakref

import pytest

import tritonbind
from tests import support
from tests.backend.writing import all_responses, ask, model_source, write_python_model
from tests.support.environments import IS_FREE_THREADED

RAISES = """
    def execute(self, requests):
        secret = given(requests[0]).item() * 21
        raise KeyError("unlucky")
"""


def innermost_variables(error):
    *_, (frame, _) = traceback.walk_tb(error.__cause__.__traceback__)
    return frame.f_locals


@pytest.mark.parametrize("prefix", ["", "async "])
def test_each_error_has_the_exception_of_its_own_request(load, prefix):
    model = load(RAISES.replace("def", f"{prefix}def"))
    streams = [model.infer(inputs={"IN": [n]}) for n in range(4)]
    for number, stream in reversed(list(enumerate(streams))):
        with pytest.raises(tritonbind.InternalError) as caught:
            stream.result()
        assert innermost_variables(caught.value)["secret"] == number * 21
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_error_that_is_dropped_frees_the_frames_at_once(load, shared):
    model = load("""
        def execute(self, requests):
            activations = np.ones(1)
            shared.kept.append(shared.watch(activations))
            raise MemoryError
    """)
    shared.watch = weakref.ref
    gc.disable()
    try:
        (error,) = all_responses(model)
        assert shared.kept[0]() is not None
        del error
        if IS_FREE_THREADED:
            all_responses(model)  # The thread that made the frames frees them.
        support.wait_until(lambda: shared.kept[0]() is None)
    finally:
        gc.enable()


def test_holding_it_pins_neither_the_model_nor_one_that_it_called(server, load, shared):
    def endless(INPUT0):
        while True:
            yield INPUT0
            time.sleep(0.002)

    server.add_model("callee", endless, inputs={"INPUT0": "FP32"}, outputs={"OUTPUT0": "FP32"})
    shared.watch = weakref.ref
    model = load("""
        def execute(self, requests):
            shared.kept.append(shared.watch(self))
            responses = call("callee").exec(decoupled=True)
            next(responses)
            self.missing
    """)
    (error,) = all_responses(model)
    for name in "callee", model.name:
        server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=20)
    assert isinstance(error.__cause__, AttributeError)
    assert shared.kept[0]() is None


def test_a_failed_load_or_start_has_its_cause(load, tmp_path):
    body = "def initialize(self, args): secret = 42; raise KeyError('unlucky')"
    with pytest.raises(tritonbind.TritonError) as caught:
        load(body)
    assert innermost_variables(caught.value)["secret"] == 42
    write_python_model(tmp_path, "broken", body)
    with pytest.raises(tritonbind.TritonError) as caught:
        tritonbind.Server(model_repository=tmp_path, python_backend="in_process").start()
    assert innermost_variables(caught.value)["secret"] == 42


def test_pytest_pdb_begins_in_the_models_frame(tmp_path):
    write_python_model(tmp_path / "models", "fails", RAISES)
    (tmp_path / ".pdbrc").write_text("p 'secret is', secret\ncontinue\n")
    (tmp_path / "test_fails.py").write_text("""
import tritonbind

def test_it():
    with tritonbind.Server(model_repository="models", python_backend="in_process") as server:
        server.model("fails").infer(inputs={"IN": [2]}).result()
""")
    plugin = "tritonbind.backend.pytest_plugin"
    finished = support.run_python("-m", "pytest", "-p", plugin, "--pdb", cwd=tmp_path, returncode=1)
    assert "('secret is', 42.0)" in finished.stdout


def test_a_poll_that_meets_a_broken_edit_says_so(tmp_path):
    returns = "def execute(self, requests): return [out({})]".format
    folder = write_python_model(tmp_path, "edited", returns(1))
    options = {"model_control_mode": "poll", "python_backend": "in_process"}

    def edit(name, text):
        (folder / name).write_text(text)
        os.utime(folder / name, ns=(time.time_ns(),) * 2)

    with tritonbind.Server(model_repository=tmp_path, **options) as server:
        edit("1/model.py", "def (")
        write_python_model(tmp_path, "new", returns(5))
        with pytest.warns(RuntimeWarning, match=r"(?s)'edited'.*SyntaxError.*model\.py"):
            server.poll_model_repository()
        assert [ask(server.model(name)) for name in ("edited", "new")] == [[1], [5]]

        edit("1/model.py", "1 / 0")
        with pytest.raises(tritonbind.TritonError, match="ZeroDivisionError") as caught:
            server.poll_model_repository(raise_on_error=True)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)

        edit("1/model.py", model_source(returns(2)))
        server.poll_model_repository(raise_on_error=True)
        assert ask(server.model("edited")) == [2]

        edit("config.pbtxt", "max_batch_size 4")
        with pytest.raises(tritonbind.TritonError, match=r"'edited'.*line 1, column"):
            server.poll_model_repository(raise_on_error=True)
