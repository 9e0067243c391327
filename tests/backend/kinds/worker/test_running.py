"""What a model finds in a worker, beyond the scenarios that run on every backend."""

import os
import re
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tritonbind
from _tritonbind_model import enums
from tests import support
from tests.backend.kinds.worker.watching import IMPORTS, OBEYS, pid_of, run, submit
from tests.backend.writing import DECOUPLED, all_responses, ask, settings, write_python_model


@pytest.mark.parametrize("name", ["DataType", "ErrorCode", "LogLevel", "MemoryType", "MetricKind"])
def test_a_models_enums_read_as_the_extensions_do(name):
    ours, theirs = (
        [f"{each:d} {each} {each!s} {each!r}" for each in getattr(module, name)]
        for module in (enums, tritonbind.capi)
    )
    assert ours == theirs


def test_a_worker_imports_tritonbind_only_if_its_model_does(load):
    model = load(OBEYS, top=IMPORTS)
    assert not run(model, "result = 'tritonbind' in sys.modules")
    code = """if True:
        import tritonbind.backend.pb_utils
        pb_utils.Logger.log_verbose("the host still gets it")
        data_type = tritonbind.to_data_type(request.inputs()[0].triton_dtype())
        result = tritonbind.backend.pb_utils is pb_utils, data_type.name
    """
    assert run(model, code) == [True, "FP32"]


@pytest.mark.parametrize("prefix", ["", "async "])
def test_the_methods_run_on_the_main_thread(load, server, tmp_path, prefix):
    model = load(f"""
        def initialize(self, args):
            import signal
            signal.signal(signal.SIGUSR1, lambda *_: None)
            self.local = threading.local()
            self.local.value = 7

        {prefix}def execute(self, requests):
            return [out(self.local.value, threading.current_thread() is threading.main_thread())]

        def finalize(self):
            open({str(tmp_path / "seen")!r}, "w").write(str(self.local.value))
    """)
    assert ask(model) == [7, 1]
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002, timeout=20)
    assert (tmp_path / "seen").read_text() == "7"


def test_each_instance_has_a_process_without_the_extension(load):
    model = load(OBEYS, {"instance_group": [{"count": 2, "kind": "KIND_CPU"}]}, top=IMPORTS)
    pids = set()
    support.wait_until(lambda: pids.add(pid_of(model)) or len(pids) == 2)
    assert os.getpid() not in pids
    assert not run(model, "result = 'tritonbind._native' in sys.modules")
    assert run(model, "import tritonbind.capi; result = tritonbind.DataType.BF16") == 14


def test_imports_work_as_in_a_script(load, repository):
    files = {
        "1/helper.py": "import triton_python_backend_utils\ndef double(x): return 2 * x",
        "1/deeper/inner.py": "VALUE = 5",
        "common.py": "VALUE = 3",
    }
    top = f"{IMPORTS}, common, helper, multiprocessing\nfrom . import helper as relative"
    model = load(OBEYS, top=top, files=files)
    code = """if True:
        sys.path.append(pb_utils.get_model_dir() + "/deeper")
        import inner
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            result = [common.VALUE, inner.VALUE, helper.__name__, pool.apply(helper.double, [4])]
    """
    assert run(model, code) == [3, 5, "helper", 8]
    assert not list((repository / model.name).rglob("__pycache__"))


def test_a_forked_child_cannot_use_the_channel(load):
    model = load(OBEYS, top=IMPORTS)
    code = """if True:
        if not (pid := os.fork()):
            os._exit(3 if call("identity").exec().has_error() else 0)
        result = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), call("identity").exec().error()]
    """
    assert run(model, code) == [3, None]


def test_a_program_that_the_model_starts_inherits_nothing(load):
    model = load(OBEYS, top=IMPORTS)
    code = (
        "result = subprocess.check_output(['ls', '-l', '/proc/self/fd'], close_fds=False).decode()"
    )
    assert not any(
        re.search("memfd|socket|pipe", line) for line in run(model, code).split("\n")[4:]
    )


def test_any_thread_and_any_library_can_call_models(load):
    model = load(OBEYS, top=f"{IMPORTS}, concurrent.futures")
    code = """if True:
        with concurrent.futures.ThreadPoolExecutor(20) as pool:
            slowly = {"delay_ms": 10}
            calls = pool.map(lambda _: call("identity", parameters=slowly).exec(), range(40))
            result = sum(not each.has_error() for each in calls)
    """
    assert run(model, code) == 40


def test_calls_nest_through_both_kinds(load, server, repository):
    def forwarding(name):
        return f"""
            async def execute(self, requests):
                request = pb_utils.InferenceRequest("", 0, requests[0].inputs(), ["OUT"], {name!r})
                responses = await asyncio.gather(*(request.async_exec() for _ in range(5)))
                return [responses[-1]]
        """

    echo = "def execute(self, requests): return [out(*given(requests[0]) + 1)]"
    write_python_model(repository, "middle", forwarding(load(echo).name))
    server.load("middle")
    values = list(range(3000))
    assert ask(load(forwarding("middle")), *values) == [value + 1 for value in values]
    server.unload("middle")


def test_async_streams_overlap(load):
    model = load(
        """
        async def execute(self, requests):
            self.arrived = getattr(self, "arrived", 0) + 1
            while self.arrived < 3:
                await asyncio.sleep(0.001)
            requests[0].get_response_sender().send(out(self.arrived), FINAL)
        """,
        DECOUPLED,
    )
    streams = [model.infer(inputs={"IN": [0]}) for _ in range(3)]
    assert [next(each).outputs["OUT"].as_numpy().tolist() for each in streams] == [[3]] * 3


@pytest.mark.parametrize("prefix", ["", "async "])
def test_is_ready_is_asked_while_execute_runs(load, tmp_path, prefix):
    answer = tmp_path / "answer"
    model = load(f"""
        {prefix}def is_ready(self):
            return eval(open({str(answer)!r}).read())

        def execute(self, requests):
            open({str(answer)!r}, "w").write("True")
            while not requests[0].is_cancelled():
                time.sleep(0.002)
            return [out(1)]
    """)
    responses = model.infer(inputs={"IN": [0]}, raise_on_error=False)
    support.wait_until(model.ready)
    answers = [answer.write_text(text) and model.ready() for text in ("False", "1 / 0", "True")]
    assert answers == [False, False, True]
    responses.cancel()


def test_tensors_of_any_layout_and_type(load):
    types = {"IN": "TYPE_BF16", "OUT": "TYPE_BF16"}
    tensors = [{"name": name, "data_type": kind, "dims": [-1]} for name, kind in types.items()]
    model = load(OBEYS, {"input": tensors[:1], "output": tensors[1:]}, top=IMPORTS)
    values = np.arange(5000).astype(ml_dtypes.bfloat16)
    code = """if True:
        for array in [
            np.arange(6.0).reshape(2, 3).T,
            np.arange(3, dtype=">i4"),
            np.broadcast_to(np.float16(1), (2, 2)),
            np.frombuffer(b"\\1\\0", bool),
            np.array(5, np.longlong),
            np.zeros((0, 3)),
        ]:
            for tensor in pb_utils.Tensor("x", array), pb_utils.Tensor.from_dlpack("x", array):
                assert tensor.shape() == list(array.shape)
                again = pb_utils.Tensor.from_dlpack("y", tensor.to_dlpack())
                assert again.as_numpy().tolist() == np.from_dlpack(again).tolist() == array.tolist()
        tensor = pb_utils.Tensor.from_dlpack(np.str_("OUT"), request.inputs()[0].to_dlpack())
        response = pb_utils.InferenceResponse([tensor], parameters={"x": np.float64(0.5)})
    """
    response = submit(model, code, inputs={"IN": values}).result(timeout=60)
    assert np.array_equal(response.outputs["OUT"].as_numpy(), values)
    assert response.parameters == {"x": 0.5}


def test_a_slow_reader_holds_up_only_its_own_sender(load):
    model = load(
        """
        def execute(self, requests):
            def send(sender):
                for number in range(20):
                    sender.send(out(number))
                sender.send(flags=FINAL)

            threading.Thread(target=send, args=[requests[0].get_response_sender()]).start()
        """,
        DECOUPLED,
    )
    stalled = model.infer(inputs={"IN": [0]}, max_buffered=1)
    assert len(all_responses(model)) == len(list(stalled)) == 21


@pytest.mark.parametrize(
    "parameters, message",
    [
        (settings(execute_timeout_seconds="soon"), "must be a positive number, not 'soon'"),
        (settings(execute_timeout_seconds=0), "must be a positive number"),
        (settings(max_parallel_starts=0), "must be a positive integer, not '0'"),
    ],
)
def test_bad_parameters_are_named(load, parameters, message):
    with pytest.raises(tritonbind.TritonError, match=message):
        load("pass", {"parameters": parameters})


@pytest.mark.parametrize("python_backend", ["in_process"])
def test_an_unknown_backend_is_named(load):
    with pytest.raises(tritonbind.TritonError, match="'in_process' or 'worker', not 'workers'"):
        load("pass", {"parameters": settings(python_backend="workers")})


def test_functions(server):
    def add(function, name="in_worker", **options):
        specs = {"inputs": {"IN": "FP32"}, "outputs": {"OUT": "FP32"}}
        return server.add_model(name, function, python_backend="worker", **specs, **options)

    async def stream(x):
        from tritonbind.backend import pb_utils

        yield [pb_utils.is_model_ready("identity")]
        raise tritonbind.NotFoundError("no more")

    offset, host = np.float32(3), os.getpid()
    assert ask(add(lambda x: [*(x + offset), os.getpid() == host]), 1, 2) == [4, 5, 0]
    first, error = all_responses(add(stream))
    assert (first, type(error)) == ([[1]], tritonbind.NotFoundError)
    lock = threading.Lock()
    with pytest.raises(tritonbind.TritonError, match=r"cannot be sent to a worker.*lock"):
        add(lambda x: lock, "locked")
    server.unload("in_worker", wait_until_unloaded=True, polling_interval=0.002, timeout=20)


def test_a_script_without_a_guard_mixes_both_kinds(tmp_path):
    body = """
        def execute(self, requests):
            pb_utils.Logger.log_warn("é")
            return [out(os.getpid())]
    """
    write_python_model(tmp_path / "models", "default", body)
    here = {"parameters": settings(python_backend="in_process")}
    write_python_model(tmp_path / "models", "here", body, here)
    (tmp_path / "sibling.py").write_text("import os\ndef pid(x): return [os.getpid()]")
    (tmp_path / "main.py").write_text("""
import os, socket, sibling, tritonbind
from tests.backend.writing import ask

print("started")
socket.setdefaulttimeout(0.001)
logged = []
options = {"log_warn": True, "log_callback": lambda *record: logged.append(record)}
with tritonbind.Server(model_repository="models", python_backend="worker", **options) as server:
    server.add_model("function", sibling.pid, inputs={"IN": "FP32"}, outputs={"OUT": "FP32"})
    print([ask(server.model(name)) == [os.getpid()] for name in ("default", "here", "function")])
print([level.name for level, file, _, _, text in logged if (file, text) == ("model.py", "é")])
""")
    lines = support.run_python("main.py", cwd=tmp_path).stdout.splitlines()
    assert lines == ["started", "[False, True, False]", "['WARN', 'WARN']"]


def test_the_log_and_a_worker_need_no_memfd_create():
    """conda's Python is built without it."""
    support.run_script("""
        import os, tritonbind

        vars(os).pop("memfd_create", None)
        with tritonbind.Server(python_backend="worker") as server:
            model = server.add_model("m", lambda x: x, inputs={"x": "FP32"}, outputs={"y": "FP32"})
            assert model.infer(inputs={"x": [1]}).result(20).outputs["y"].as_numpy() == [1]
    """)


@pytest.mark.parametrize("limit", [None, 2])
def test_instances_start_together(load, tmp_path, limit):
    config = {"instance_group": [{"count": 3, "kind": "KIND_CPU"}]}
    config["parameters"] = settings(max_parallel_starts=limit) if limit else {}
    # Each waits until as many have begun as may, and notes how many had begun or ended by then.
    load(
        f"""
        def initialize(self, args):
            os.chdir({str(tmp_path)!r})
            had_ended = len(glob.glob("ended*"))
            open(f"began {{os.getpid()}}", "w").write(str(had_ended))
            deadline = time.monotonic() + 60
            while len(glob.glob("began*")) < {limit or 3}:
                assert time.monotonic() < deadline
                time.sleep(0.002)
            time.sleep(0.2)
            open(f"ended {{os.getpid()}}", "w").close()
        """,
        config,
        top="import glob",
    )
    assert [each.read_text() for each in tmp_path.glob("began*")].count("0") == (limit or 3)


@pytest.mark.needs_gil
def test_an_idle_worker_is_never_woken(load):
    model = load(OBEYS, top=IMPORTS)
    pid = run(model, "result = os.getpid()", inputs={"IN": np.ones(5000, np.float32)})

    def wakes():
        ours = [each.native_id for each in threading.enumerate() if each.name.endswith("-worker")]
        tasks = [
            *Path(f"/proc/{pid}/task").iterdir(),
            *(Path(f"/proc/self/task/{n}") for n in ours),
        ]
        return [re.findall(r"\nvoluntary.*", (task / "status").read_text()) for task in tasks]

    def is_asleep():
        before = wakes()
        time.sleep(1.2)  # Longer than any of their intervals.
        return wakes() == before

    support.wait_until(is_asleep, 20)
    assert pid_of(model) == pid


def test_a_function_may_refer_to_a_cache_and_not_to_a_model():
    finished = support.run_script("""
        import functools, tritonbind

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        with tritonbind.Server(python_backend="worker") as server:
            tensors = {"inputs": {"x": "INT64"}, "outputs": {"y": "INT64"}}
            model = server.add_model("cached", lambda x: [fibonacci(x.item())], **tensors)
            print(model.infer(inputs={"x": [80]}).result(60).outputs["y"].as_numpy().item())
            try:
                server.add_model("caller", lambda x: model.infer(inputs={"x": x}), **tensors)
            except tritonbind.InvalidArgumentError as error:
                print(error)
    """)
    number, refusal = finished.stdout.splitlines()
    assert number == "23416728348467685" and "refers to a Model of this process" in refusal


def test_output_reaches_a_redirected_log_at_once(tmp_path):
    body = """
        def execute(self, requests):
            print("printed")
            pb_utils.Logger.log_info("logged")
            return [out(1)]
    """
    write_python_model(tmp_path, "talks", body)
    script = """
        import os, sys, tritonbind
        from tests.backend.writing import ask

        options = {"python_backend": "worker", "log_info": True}
        ask(tritonbind.Server(model_repository=sys.argv[1], **options).start().model("talks"))
        os._exit(0)
    """
    finished = support.run_script(script, tmp_path, env={"PYTHONUNBUFFERED": ""})
    assert "printed\n" in finished.stdout and "logged" in finished.stdout + finished.stderr
