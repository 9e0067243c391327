"""What a model keeps stays valid, and holds up neither an unload nor a stop."""

import gc
import sys

import pytest

import tritonbind
from tests.backend.writing import DECOUPLED, all_responses, ask, write_python_model
from tests.support import run_script, wait_until
from tests.support.environments import IS_FREE_THREADED

KEEPS_SENDER = """
    def execute(self, requests):
        shared.kept.append(requests[0].get_response_sender())
        shared.kept[-1].send(out(1))
"""


def unload(server, model):
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002, timeout=10)


@pytest.mark.parametrize("config", [None, DECOUPLED])
def test_kept_objects_outlive_the_model(server, load, shared, config):
    model = load(
        """
        def execute(self, requests):
            (request,) = requests
            try:
                raise ValueError
            except ValueError as error:
                shared.kept += [request, request.get_response_sender(), given(request), error]
            request.get_response_sender().send(out(1), FINAL)
        """,
        config,
    )
    assert all_responses(model, 4, 5, request_id="kept") == [[[1]]]
    unload(server, model)
    request, sender, array, _ = shared.kept
    assert (request.request_id(), array.tolist()) == ("kept", [4, 5])
    assert sender.closed and not request.is_cancelled()
    with pytest.raises(tritonbind.backend.pb_utils.TritonModelException, match="closed"):
        sender.send(flags=1)


def test_an_unload_frees_the_model_and_its_globals(server, load, shared):
    model = load(
        """
        def initialize(self, args):
            self.cycle = self
            shared.kept += [weakref.ref(self), weakref.ref(weights)]

        async def execute(self, requests):
            self.task = asyncio.create_task(asyncio.sleep(1000))
            return [out(1)]
        """,
        top="import weakref; weights = np.ones(10)",
    )
    assert ask(model) == [1]
    gc.disable()
    try:
        unload(server, model)
        assert [reference() for reference in shared.kept] == [None, None]
    finally:
        gc.enable()


def test_an_input_is_freed_while_its_stream_goes_on(load, shared):
    model = load(
        """
        def execute(self, requests):
            shared.kept += [weakref.ref(given(requests[0])), requests[0].get_response_sender()]
        """,
        DECOUPLED,
        top="import weakref",
    )
    responses = model.infer(inputs={"IN": [1]})
    wait_until(lambda: shared.kept and shared.kept[0]() is None)
    shared.kept[1].send(flags=1)
    assert [response.final for response in responses] == [True]


def test_an_unload_waits_for_an_open_stream(server, load, shared):
    model = load(KEEPS_SENDER, DECOUPLED)
    responses = model.infer(inputs={"IN": [1]})
    next(responses)
    server.unload(model)
    shared.kept[0].send(flags=1)
    assert next(responses).final


def test_an_open_stream_outlives_the_removal_of_its_instance(load, shared):
    def group(name, kind):
        return DECOUPLED | {"instance_group": [{"name": name, "kind": kind}]}

    model = load(KEEPS_SENDER, group("old", "KIND_CPU"))
    responses = model.infer(inputs={"IN": [1]}, raise_on_error=False)
    next(responses)
    load("", group("new", "KIND_MODEL"), name=model.name, versions=())
    shared.kept[0].send(flags=1)
    assert [(each.final, each.error) for each in responses] == [(True, None)]


def test_stop_and_exit(tmp_path):
    write_python_model(tmp_path, "keeps", KEEPS_SENDER, DECOUPLED)
    endless = """
        def execute(self, requests):
            shared.array = given(requests[0])
            while True:
                requests[0].get_response_sender().send(out(1))
                time.sleep(0.01)

        def finalize(self):
            print("finalized", flush=True)
    """
    write_python_model(tmp_path, "endless", endless, DECOUPLED)
    finished = run_script(
        """
        import sys, types, tritonbind

        shared = sys.modules["shared"] = types.SimpleNamespace(kept=[])

        def start():
            server = tritonbind.Server(model_repository=sys.argv[1], python_backend="in_process")
            models = [server.start().model("keeps"), server.model("endless")]
            streams = [model.infer(inputs={"IN": [7]}, raise_on_error=False) for model in models]
            assert all(next(stream).outputs for stream in streams)
            return server, streams

        server, streams = start()
        server.stop(cancel=True)
        print([type(list(stream)[-1].error).__name__ for stream in streams], shared.array)
        assert shared.kept[0].is_cancelled()
        left_running = start()
        """,
        tmp_path,
        timeout=25,
    )
    lines = ["finalized", "['CancelledError', 'CancelledError'] [7.]", "finalized"]
    assert (finished.stdout.splitlines(), finished.stderr) == (lines, "")


@pytest.mark.parametrize("config", [None, DECOUPLED])
def test_requests_leave_no_objects_behind(load, config):
    model = load(
        """
        async def execute(self, requests):
            (request,) = requests
            await call("identity", trace=request.trace()).async_exec()
            if given(request)[0]:
                raise ValueError(request.parameters())
            request.get_response_sender().send(out(1, parameters={"a": "b"}), FINAL)
        """,
        config,
    )

    def blocks_after(count):
        for number in range(count):
            all_responses(model, number % 2)
        # Without a GIL, each collection frees what one more thread made.
        for _ in range(4 if IS_FREE_THREADED else 1):
            gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(200)
    assert blocks_after(1000) - before < 400
