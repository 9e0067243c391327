"""The ownership rules again, with NVIDIA's Python backend and its worker processes."""

import os
import queue

import numpy
import pytest

from tests.capi.client import (
    TIMEOUT,
    Inbox,
    allocate,
    floats,
    infer,
    make_request,
    make_trace,
    start,
    submit,
    values,
)
from tests.models import ensemble_config, fixture_config
from tests.support import nvidia_backend_env, wait_until, write_model, write_repository
from tests.support.isolation import isolated
from tritonbind import capi

pytestmark = pytest.mark.nvidia_python_backend

# Streams its input until it is cancelled.
ENDLESS = """
import pathlib, time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            data = pb_utils.get_input_tensor_by_name(request, "INPUT0").as_numpy()
            while not sender.is_cancelled():
                sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", data)]))
                time.sleep(0.01)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def finalize(self):
        pathlib.Path(__file__).parents[2].joinpath("finalized").touch()
"""


@isolated(env=nvidia_backend_env)
def test_requests_allocators_and_traces(tmp_path):
    steps = [("add_one", "INPUT0", "half"), ("add_one", "half", "OUTPUT0")]
    write_model(write_repository(tmp_path, "add_one"), "add_two", ensemble_config(*steps))
    with start("add_two", repository=tmp_path) as server:
        request = make_request(server, "add_two")
        inbox = Inbox(request)
        for n in range(3):
            request.remove_all_input_data("INPUT0")
            request.append_input_data("INPUT0", floats() * n)
            server.infer_async(request)
            assert values(inbox.one()) == [n + 2, 2 * n + 2, 3 * n + 2]

        buffers = []
        allocator = capi.ResponseAllocator(
            allocate, lambda _, buffer, *rest: buffers.append(buffer)
        )
        for size in [0, 3]:
            with infer(server, "add_one", floats()[:size], allocator=allocator) as response:
                assert values(response) == [2, 3, 4][:size]
        wait_until(lambda: sorted(map(len, buffers)) == [0, 12])
        with pytest.raises(capi.TritonError):
            infer(
                server, "add_one", allocator=capi.ResponseAllocator(int)
            ).throw_if_response_error()

        released = queue.SimpleQueue()
        kept = infer(server, "add_two", trace=make_trace(None, lambda t, _: released.put(t)))
        names = sorted(released.get(timeout=TIMEOUT).model_name for _ in range(3))
        assert names == ["add_one", "add_one", "add_two"]

        view = numpy.asarray(infer(server, "add_one").output(0))
    assert (values(kept), view.tolist()) == ([3, 4, 5], [2, 3, 4])


@pytest.mark.forks
@isolated(env=nvidia_backend_env)
def test_the_exit_of_a_forked_child_leaves_the_workers_running(tmp_path):
    with start("add_one", repository=write_repository(tmp_path, "add_one")) as server:
        assert values(infer(server, "add_one")) == [2, 3, 4]
        if (child := os.fork()) == 0:
            raise SystemExit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert values(infer(server, "add_one")) == [2, 3, 4]


@isolated(env=nvidia_backend_env)
def test_a_stream_is_cancelled_and_its_model_finalised_while_responses_are_held(tmp_path):
    config = fixture_config(backend="python", model_transaction_policy={"decoupled": True})
    write_model(tmp_path, "endless", config, {"1/model.py": ENDLESS})
    with start("endless", repository=tmp_path) as server:
        request = make_request(server, "endless")
        inbox = submit(server, request)
        responses = [inbox.next()[0] for _ in range(3)]
        request.cancel()
        responses += inbox.all()
        server.unload_model("endless")
        wait_until((tmp_path / "finalized").exists)
    assert all(values(response) == [1, 2, 3] for response in responses)
