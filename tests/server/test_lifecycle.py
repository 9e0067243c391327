import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import tritonbind
from tests.models import ensemble_config, fixture_config
from tests.support import event_count, wait_for_event, wait_until, write_model, write_repository
from tritonbind import CancelledError, InternalError, InvalidArgumentError, UnavailableError

INPUTS = {"INPUT0": numpy.ones(2, numpy.float32)}


@pytest.fixture
def slow_repository(tmp_path):
    write_model(tmp_path, "slow_load", fixture_config(options={"load_delay_ms": 500}))
    return tmp_path


def test_a_server_starts_stops_and_starts_again(make_server):
    server = make_server()
    server.stop()
    for _ in range(2):
        for call in (server.ready, server.models, server.metrics, lambda: server.model("m")):
            with pytest.raises(InvalidArgumentError, match="not running"):
                call()
        with server.start(wait_until_ready=True) as entered:
            assert entered is server
            assert server.live() and server.ready()
            with pytest.raises(InvalidArgumentError, match="already started"):
                server.start()
        server.stop()


def test_stop_waits_for_nothing_that_python_holds(make_server):
    finalized = event_count("finalized", "identity")
    # With a pinned model, this stop would raise.
    with make_server("identity", "error", "stream", exit_timeout=2) as server:
        model = server.model("identity")
        iterator = model.infer(inputs=INPUTS)
        (response,) = iterator
        unread = server.model("stream").infer(inputs=INPUTS)
        with pytest.raises(InternalError) as caught:
            server.model("error").infer(inputs=INPUTS).result()
    assert event_count("finalized", "identity") == finalized + 1
    assert numpy.asarray(response.outputs["OUTPUT0"]).tolist() == [1, 1]
    assert sum(bool(each.outputs) for each in unread) == 3
    assert str(caught.value)
    with pytest.raises(UnavailableError):
        model.infer(inputs=INPUTS)


def test_stop_lets_work_finish_until_another_stop_cancels_it(make_server, gate):
    server = make_server("identity").start()
    model = server.model("identity")
    pending = model.infer(inputs=INPUTS, parameters={"gate": gate.name}, request_id="held")
    wait_for_event("started", "identity", "held")
    with ThreadPoolExecutor() as pool:
        gentle = pool.submit(server.stop)
        with pytest.raises(TimeoutError):
            pending.result(timeout=0.1)
        assert not gentle.done()
        server.stop(cancel=True)
        gentle.result()
    with pytest.raises(CancelledError):
        pending.result()


def test_an_exception_in_the_block_cancels_work(make_server, gate):
    with pytest.raises(KeyError), make_server("identity", exit_timeout=2) as server:
        pending = server.model("identity").infer(inputs=INPUTS, parameters={"gate": gate.name})
        raise KeyError
    with pytest.raises(CancelledError):
        pending.result()


def test_stop_is_safe_beside_every_other_call(run_program):
    run_program("""
        from concurrent.futures import ThreadPoolExecutor
        import time

        server = Server("identity", log_info=True, log_callback=lambda *_: None).start()
        model = server.model("identity")
        calls = [
            server.metrics, server.models, server.ready, model.statistics,
            lambda: model.infer(inputs={"INPUT0": [1.0]}).result(),
            lambda: (server.load("pair"), server.unload("pair", wait_until_unloaded=True)),
        ]

        def repeat(call):
            try:
                while True:
                    call()
                    time.sleep(0.001)
            except tritonbind.TritonError:
                pass

        with ThreadPoolExecutor(16) as pool:
            futures = [pool.submit(repeat, call) for call in calls]
            time.sleep(0.2)
            futures += [pool.submit(server.stop) for _ in range(4)]
        for future in futures:
            future.result()
    """)


@pytest.mark.parametrize(
    "call",
    [
        "server.models()",
        "server.load('identity')",
        "server.load('sent', config={'backend': 'fixture'}, files={'1/weights': b''})",
        "server.add_model('function', abs, **tensors)",
        "server.register_model_repository(os.environ['TMPDIR'])",
    ],
)
def test_stop_before_any_write_to_the_temporary_folder_is_clean(run_program, tmp_path, call):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import itertools, os, sys

        tensors = {"inputs": {"x": "FP32"}, "outputs": {"y": "FP32"}}
        writes_left = -1

        def stop_before_a_write(event, arguments):
            global writes_left
            is_write = event in ("os.mkdir", "os.symlink", "os.rename", "os.utime")
            if is_write and "tritonbind-models-" in str(arguments):
                writes_left -= 1
                if writes_left == 0:
                    server.stop()

        sys.addaudithook(stop_before_a_write)
        for number in itertools.count(1):
            with Server() as server, ThreadPoolExecutor(1) as pool:
                writes_left = number
                error = pool.submit(eval, sys.argv[1], globals()).exception()
                was_stopped, writes_left = writes_left <= 0, -1
            assert not os.listdir(os.environ["TMPDIR"]), number
            if not was_stopped:
                break
            assert error is None or isinstance(error, tritonbind.UnavailableError), (number, error)
        assert number > 2 and error is None, (number, error)
    """
    run_program(program, call, env={"TMPDIR": str(tmp_path)})


def test_stop_works_in_a_signal_handler_and_in_callbacks(run_program):
    run_program("""
        import signal

        def wait_for_stop():
            support.wait_until(lambda: "not running" in repr(server))

        server = Server().start()
        signal.signal(signal.SIGUSR1, lambda *_: server.stop())
        signal.raise_signal(signal.SIGUSR1)
        wait_for_stop()

        server = Server(log_error=True, log_callback=lambda *_: server.stop()).start()
        tritonbind.log("error", "stop now")
        wait_for_stop()

        server = Server("identity").start()
        server.model("identity").infer(inputs={"INPUT0": [1.0]}, trace=lambda _: server.stop())
        wait_for_stop()
    """)


def test_other_threads_run_during_start_and_can_stop_it(make_server, slow_repository):
    server = make_server("slow_load", model_repository=slow_repository, log_info=True)
    loading = threading.Event()
    server.options.log_callback = lambda *record: "loading: " in record[-1] and loading.set()
    finalized = event_count("finalized", "slow_load")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(server.start)
        assert loading.wait(10)
        server.stop()
        with pytest.raises(CancelledError):
            starting.result()
    assert event_count("finalized", "slow_load") == finalized + 1


def test_the_awaitable_forms_leave_the_loop_free(make_server, slow_repository):
    async def main():
        async with make_server(model_repository=slow_repository) as server:
            loading = asyncio.ensure_future(server.async_load("slow_load"))
            await asyncio.sleep(0.05)
            assert not loading.done()
            model = await loading
            assert (await model.async_infer(inputs=INPUTS)).outputs
            await server.async_unload(model, wait_until_unloaded=True, polling_interval=0.01)
            assert not model.ready()
        assert "not running" in repr(server)

    asyncio.run(main())


def test_a_cancelled_start_leaves_no_server(make_server, slow_repository):
    server = make_server("slow_load", model_repository=slow_repository)
    finalized = event_count("finalized", "slow_load")

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(server.async_start(), 0.05)

    asyncio.run(main())
    wait_until(lambda: event_count("finalized", "slow_load") == finalized + 1)
    assert "not running" in repr(server)


def write_broken_models(repository):
    write_model(repository, "unparsable", "max_batch_size: 1\nbakend: 'fixture'")
    write_model(repository, "no_backend", fixture_config(backend="absent"))
    write_model(repository, "no_version", fixture_config(), versions=())
    return repository


def test_a_failed_start_names_every_model_and_cause(make_server, tmp_path):
    write_broken_models(tmp_path)
    write_model(tmp_path, "no_step", ensemble_config(("gone", "INPUT0", "OUTPUT0")))
    with pytest.raises(InternalError) as caught:
        make_server(model_repository=tmp_path, model_control_mode="none").start()
    lines = str(caught.value).splitlines()
    for model, cause in [
        ("unparsable", "bakend"),
        ("no_backend", "absent"),
        ("no_step", "gone"),
        ("no_version", "at least one version"),
    ]:
        assert any(model in line and cause in line for line in lines), lines
    assert len(lines) == 5


@pytest.mark.parametrize("exit_on_error", [True, False])
def test_a_missing_repository_is_named(make_server, tmp_path, exit_on_error):
    with pytest.raises(InternalError, match="no such modèles"):
        missing = tmp_path / "no such modèles"
        make_server(model_repository=missing, exit_on_error=exit_on_error).start()


def test_a_missing_startup_model_is_named(make_server):
    with pytest.raises(tritonbind.TritonError, match="idenity"):
        make_server("idenity").start()


def test_without_exit_on_error_the_other_models_serve(make_server, tmp_path):
    write_repository(write_broken_models(tmp_path), "identity")
    server = make_server(model_repository=tmp_path, model_control_mode="none", exit_on_error=False)
    with pytest.raises(UnavailableError, match="not ready"):
        server.start(wait_until_ready=True, timeout=0.05)
    with server:
        assert server.model("identity").ready()
        assert "absent" in server.models()["no_backend", 1].reason


def test_a_failed_start_harms_no_other_server(run_program):
    run_program("""
        from concurrent.futures import ThreadPoolExecutor

        def starts(*models):
            try:
                with Server(*models):
                    return True
            except tritonbind.TritonError:
                return False

        with Server("ensemble") as server, ThreadPoolExecutor() as pool:
            futures = [pool.submit(starts, *models) for models in [["missing"], []] * 3]
            while not all(future.done() for future in futures):
                server.model("ensemble").infer(inputs={"INPUT0": [1.0]}).result()
            assert [future.result() for future in futures] == [False, True] * 3
    """)


@pytest.mark.forks
def test_a_forked_child_is_refused_and_the_parent_goes_on(run_program):
    finished = run_program("""
        import os, sys

        seen = []
        server = Server(log_error=True, log_callback=lambda *r: seen.append(r[-1])).start()
        if os.fork() == 0:
            for call in (lambda: server.load("identity"), Server().start):
                try:
                    call()
                except tritonbind.UnavailableError as error:
                    print("forked" in str(error))
            server.stop()
            sys.exit()
        assert os.wait()[1] == 0
        tritonbind.log("error", "still here")
        server.stop()
        print(seen)
    """)
    assert finished.stdout.splitlines() == ["True", "True", "['still here']"]
