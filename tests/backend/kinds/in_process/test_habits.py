"""What models do that were written for a process of their own."""

import builtins
import multiprocessing.spawn
import shutil
import sys

import numpy as np
import pytest

import tritonbind.backend
from tests import support
from tests.backend.writing import ask, on_both_backends, settings, write_python_model

RETURNS = "def execute(self, requests): return [out({})]".format
SUBFOLDER = "import os; lib = os.path.join(os.path.dirname(__file__), 'lib')\n"


def with_library(value):
    return {
        "1/lib/tools/__init__.py": "",
        "1/lib/tools/inner.py": "from constants import VALUE",
        "1/lib/constants.py": f"VALUE = {value}",
    }


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a module of the program's, which all models share."""
    names = []

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "top",
    [
        "sys.path.insert(0, lib); from tools.inner import VALUE",
        "sys.path.append(lib); from tools.inner import VALUE",
        "sys.path = [lib] + sys.path; import tools.inner; VALUE = tools.inner.VALUE",
        "from sys import path; path += [lib]; from tools.inner import VALUE",
        "import site; site.addsitedir(lib); from tools.inner import VALUE",
        "os.sys.path.append(lib); from tools.inner import VALUE",
        "import importlib as i; sys.path.append(lib); VALUE = i.import_module('constants').VALUE",
        "import hub; VALUE = hub.load(lib)",
    ],
)
def test_each_model_runs_the_code_of_its_own_subfolder(load, install, top):
    hub = "sys.path.insert(0, folder); from tools.inner import VALUE; sys.path.remove(folder)"
    install("hub", f"import sys\ndef load(folder): {hub}; return VALUE")
    before = list(sys.path)
    models = [load(RETURNS("VALUE"), top=SUBFOLDER + top, files=with_library(n)) for n in (1, 2)]
    assert [ask(model) for model in models] == [[1], [2]]
    assert sys.path == before


@on_both_backends
def test_versions_and_reloads_run_their_own_subfolder(server, load, repository):
    top = SUBFOLDER + "sys.path.insert(0, lib); from constants import VALUE"
    files = {f"{n}/lib/constants.py": f"VALUE = {n}" for n in (1, 2)}
    config = {"version_policy": {"all": {}}}
    name = load(RETURNS("VALUE"), config, top=top, files=files, versions=(1, 2)).name
    assert [ask(server.model(name, version)) for version in (1, 2)] == [[1], [2]]
    (repository / name / "2/lib/constants.py").write_text("VALUE = 3")
    server.unload(name)
    assert ask(server.load(name)) == [3]


FROM_LIBRARY = "sys.path.insert(0, lib)\n"


@on_both_backends
@pytest.mark.parametrize(
    "top, files",
    [
        (FROM_LIBRARY + "from model import VALUE", {"lib/model.py": "VALUE = 1"}),
        (
            FROM_LIBRARY + "from model.net import VALUE",
            {"lib/model/net.py": "VALUE = 1", "lib/model/__init__.py": ""},
        ),
        ("from . import VALUE", {"__init__.py": "VALUE = 1"}),
        (
            "from . import runs; runs.append(1); VALUE = len(runs)",
            {"__init__.py": "runs = []\nfrom . import model"},
        ),
        (
            FROM_LIBRARY + "import utils; from .utils import VALUE; VALUE -= utils.VALUE",
            {"utils.py": "VALUE = 3", "lib/utils.py": "VALUE = 2"},
        ),
        (
            "import csv, pluggy; from .csv import VALUE",
            {"csv.py": "VALUE = 1; assert __package__", "pluggy.py": "1 / 0"},
        ),
    ],
)
def test_names_mean_what_they_do_on_nvidias_backend(load, top, files):
    files = {f"1/{name}": text for name, text in files.items()}
    assert ask(load(RETURNS("VALUE"), top=SUBFOLDER + top, files=files)) == [1]


@pytest.mark.parametrize("python_backend", ["worker"])
@pytest.mark.parametrize(
    "top, files",
    [
        ("import utils; VALUE = sys.modules['utils'].VALUE", {"utils.py": "VALUE = 1"}),
        (
            "import utils.a\n"
            "for name in [*sys.modules]: name.startswith('utils') and sys.modules.pop(name)\n"
            f"{FROM_LIBRARY}from utils.a import VALUE",
            {"utils/a.py": "VALUE = 2", "lib/utils/a.py": "VALUE = 1"},
        ),
        (
            "import pkgutil; VALUE = int(pkgutil.get_data('parts', 'value'))",
            {"parts/__init__.py": "", "parts/value": "1"},
        ),
        (
            "from importlib.resources import files; VALUE = int((files('a') / 'b').read_text())",
            {"a/__init__.py": "", "a/b": "1"},
        ),
    ],
)
def test_a_worker_has_its_modules_under_their_bare_names(load, top, files):
    files = {f"1/{name}": text for name, text in files.items()}
    assert ask(load(RETURNS("VALUE"), top=SUBFOLDER + top, files=files)) == [1]


def test_a_library_that_imports_a_sibling_is_told_the_remedy(load, install):
    install("loader", "def load(name): return __import__(name)")
    with pytest.raises(tritonbind.TritonError, match=r"(?s)No module named 'only'.*'worker'"):
        load("pass", top="import loader; loader.load('only')", files={"1/only.py": ""})


def test_pickle_never_takes_the_programs_class_for_the_models(load, install):
    install("features", "class Scale: value = 100")
    top = "import pickle; scale = pickle.loads(b'cfeatures\\nScale\\n)R.')"
    options = {"top": top, "files": {"1/features.py": "class Scale: value = 2"}}
    with pytest.raises(tritonbind.TritonError, match=r"each have a module 'features'.*'worker'"):
        load("pass", **options)
    config = {"parameters": settings(python_backend="worker")}
    assert ask(load(RETURNS("scale.value"), config, **options)) == [2]


@on_both_backends
def test_siblings_come_before_the_programs_modules(load, install):
    install("helper", "VALUE = 1")
    install("team", "VALUE = 2")
    top, files = "import helper, team", {"1/helper.py": "VALUE = 3"}
    assert ask(load(RETURNS("helper.VALUE, team.VALUE"), top=top, files=files)) == [3, 2]


@on_both_backends
def test_the_star_import_and_the_compiled_module(load):
    source = """
from triton_python_backend_utils import *
import c_python_backend_utils as c_utils

class TritonPythonModel:
    def execute(self, requests):
        values = [json.loads("1"), struct.calcsize("<h")]
        return [c_utils.InferenceResponse([Tensor("OUT", np.float32(values))])]
"""
    assert ask(load("pass", files={"1/model.py": source})) == [1, 2]


@pytest.mark.parametrize("python_backend", ["worker"])
def test_there_is_one_event_loop_from_import_to_finalize(server, load, repository):
    model = load(
        """
        def initialize(self, args):
            self.task = asyncio.get_event_loop().create_task(asyncio.sleep(0, 7))

        def execute(self, requests):
            return [out(asyncio.get_event_loop().run_until_complete(self.task))]

        def finalize(self):
            if asyncio.get_event_loop() is loop:
                os.mkdir(pb_utils.get_model_dir() + "/finalized")
        """,
        top="loop = asyncio.get_event_loop()",
    )
    assert ask(model) == [7]
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002)
    assert (repository / model.name / "1/finalized").exists()


@pytest.mark.parametrize(
    "first, then",
    [
        ("import signal; signal.signal(signal.SIGUSR1, print)", "1"),
        (
            "import sqlite3; self.db = sqlite3.connect(':memory:')",
            "*self.db.execute('select 1').fetchone()",
        ),
        ("self.loop = asyncio.get_event_loop()", "1"),
        ("self.all = [threading.local()]; self.all[0].value = 1", "self.all[0].value"),
    ],
)
def test_what_needs_one_thread_is_told_the_remedy(load, first, then):
    body = f"def initialize(self, args): {first}\n{RETURNS(then)}"
    with pytest.raises(tritonbind.TritonError, match="python_backend='worker'"):
        ask(load(body))
    assert ask(load(body, {"parameters": settings(python_backend="worker")})) == [1]


def test_what_can_be_registered_only_once_is_told_the_remedy(load, install):
    add = "def add(x): assert x not in names, 'already registered'; names.add(x)"
    install("registry", f"names = set()\n{add}")
    with pytest.raises(tritonbind.TritonError, match=r"(?s)already registered.*'worker'"):
        load("pass", {"instance_group": [{"count": 2}]}, top="import registry; registry.add('a')")


def test_what_reads_the_command_line_is_told_the_remedy(load, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--port"])
    top = "import argparse; argparse.ArgumentParser().parse_args()"
    with pytest.raises(tritonbind.TritonError, match=r"command line.*'worker'"):
        load("pass", top=top)
    assert ask(load(RETURNS(1), {"parameters": settings(python_backend="worker")}, top=top)) == [1]


def test_a_shared_library_calls_a_model_from_its_pool(server, load, install):
    install(
        "team",
        """
import concurrent.futures, numpy, triton_python_backend_utils as pb_utils

def echo(value):
    inputs = [pb_utils.Tensor("IN", numpy.float32([value]))]
    assert pb_utils.is_model_ready("echo_of_team")
    response = pb_utils.InferenceRequest("", 0, inputs, ["OUT"], "echo_of_team").exec()
    return response.output_tensors()[0].as_numpy().item()

pool = concurrent.futures.ThreadPoolExecutor(1)
""",
    )
    # The name tells the servers of this process apart, so no other test may use it.
    load(RETURNS("*given(requests[0])"), name="echo_of_team")
    body = RETURNS("*team.pool.map(team.echo, given(requests[0]))")
    first, second = (load(body, top="import team") for _ in range(2))
    with tritonbind.Server(log_error=False) as other:
        other.add_model("other", np.abs, inputs={"IN": "FP32"}, outputs={"OUT": "FP32"})
        assert ask(first, 1, 2) == [1, 2]
        # The pool's thread outlives the model that started it.
        server.unload(first, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
        assert ask(second, 3) == [3]
    sys.modules["team"].pool.shutdown()


def test_a_spawned_process_runs_a_siblings_function(tmp_path):
    body = """
        def execute(self, requests):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return [out(pool.apply(helper.value), pool.apply(own))]
    """
    top = SUBFOLDER + "sys.path.append(lib); import multiprocessing, helper\ndef own(): return 5"
    files = with_library(4) | {
        "1/helper.py": "import tools.inner as t\ndef value(): return t.VALUE"
    }
    write_python_model(tmp_path / "models", "spawns", body, top=top, files=files)
    # It has no guard for `__main__`, so a child that ran it again would start another server.
    (tmp_path / "program.py").write_text("""
import tritonbind
with tritonbind.Server(model_repository="models") as server:
    print(server.model("spawns").infer(inputs={"IN": [0]}).result().outputs["OUT"].as_numpy())
""")
    assert support.run_python("program.py", cwd=tmp_path).stdout == "[4. 5.]\n"


def test_nothing_of_the_programs_is_patched(load):
    before = dict(vars(multiprocessing.spawn)), dict(vars(builtins)), list(sys.path)
    assert ask(load(RETURNS(1), top=SUBFOLDER + FROM_LIBRARY)) == [1]
    assert (vars(multiprocessing.spawn), vars(builtins), sys.path) == before
    assert multiprocessing.spawn.get_preparation_data.__module__ == "multiprocessing.spawn"


def test_load_model_imports_as_a_server_does(tmp_path):
    files = {f"{n}/helper.py": f"VALUE = {n}" for n in (2, 10)} | {"common.py": ""}
    body = "def late(self): import helper; return helper.VALUE, pb_utils.get_model_dir()"
    folder = write_python_model(
        tmp_path, "modèle", body, top="import common", files=files, versions=(2, 10)
    )
    paths = folder, str(folder / "2"), folder / "2/model.py"
    classes = [tritonbind.backend.load_model(path) for path in paths]
    assert [each().late() for each in classes] == [(n, str(folder / str(n))) for n in (10, 2, 2)]

    (folder / "config.pbtxt").write_text('default_model_filename: "main.py"')
    with pytest.raises(tritonbind.NotFoundError, match=r"10/main\.py"):
        tritonbind.backend.load_model(folder)
    shutil.move(folder / "10/model.py", folder / "10/main.py")
    assert tritonbind.backend.load_model(folder)().late()[0] == 10
    (folder / "common.py").write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        tritonbind.backend.load_model(folder)
