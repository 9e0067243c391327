"""How a model's code is found and imported, and the methods that are called on it."""

import os
import pickle
import re
import shutil
import sys
import threading
import types

import pytest

import tritonbind
from tests import support
from tests.backend.writing import ask, model_source, on_both_backends, vector, write_python_model

RETURNS = "def execute(self, requests): return [out({})]".format


@pytest.mark.parametrize(
    "expression",
    [
        "helper.VALUE",
        "relative.VALUE",
        "parts.inner.VALUE",
        "common.VALUE",
        "late()",
        "importlib.import_module('helper').VALUE",
        "importlib.import_module('parts.inner').VALUE",
        "pickle.loads(b'chelper\\nThing\\n)R.').value",
        "pickle.loads(pickle.dumps(helper.Thing())).value",
    ],
)
def test_models_have_their_own_sibling_modules(load, expression):
    def files(value):
        return {
            "1/helper.py": f"VALUE = {value}\nclass Thing: value = VALUE",
            "1/lazy.py": "from helper import VALUE",
            "1/parts/__init__.py": "",
            "1/parts/inner.py": "from helper import VALUE",
            "common.py": f"VALUE = {value}",
        }

    top = (
        "import importlib, pickle, helper, common, parts.inner\n"
        "from . import helper as relative\n"
        "def late():\n import lazy\n return lazy.VALUE"
    )
    models = [load(RETURNS(expression), top=top, files=files(value)) for value in (1, 2)]
    assert [ask(model) for model in models * 2] == [[1], [2], [1], [2]]


def test_siblings_beat_the_hosts_modules_and_not_installed_ones(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "utils", types.ModuleType("utils"))
    files = {"1/utils.py": "VALUE = 3", "1/json.py": "1 / 0", "1/numpy/data.txt": ""}
    top = "import json, numpy, utils"
    assert ask(load(RETURNS("utils.VALUE, json.loads('4')"), top=top, files=files)) == [3, 4]
    assert not hasattr(sys.modules["utils"], "VALUE")


def test_an_unload_leaves_no_module_behind(server, load):
    before = set(sys.modules), list(sys.path)
    top = "import importlib; sibling = importlib.import_module('only_here')"
    model = load(RETURNS("sibling.VALUE"), top=top, files={"1/only_here.py": "VALUE = 1"})
    assert ask(model) == [1]
    with pytest.raises(tritonbind.TritonError, match="No module named 'only_here'"):
        load("pass", top="import only_here")
    server.unload(model, wait_until_unloaded=True, polling_interval=0.002)
    left = [name for name in set(sys.modules) - before[0] if "_instance_" in name or "only" in name]
    assert (left, sys.path) == ([], before[1])
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"conly_here\nVALUE\n.")


def test_a_reload_runs_the_new_source(server, load, repository):
    model = load(RETURNS("helper.VALUE"), top="import helper", files={"1/helper.py": "VALUE = 1"})
    helper = repository / model.name / "1" / "helper.py"
    before = helper.stat()
    assert ask(model) == [1]
    helper.write_text("VALUE = 2")
    # Bytecode would be taken for current: the size and the whole seconds are the same.
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns + 1))
    server.unload(model)
    assert ask(server.load(model.name)) == [2]
    assert not list((repository / model.name).rglob("__pycache__"))


def test_source_with_a_bom_crlf_and_any_name(load):
    source = "\ufeff" + model_source(RETURNS("len('é')")).replace("\n", "\r\n")
    config = {"default_model_filename": "mon modèle.v2.py"}
    assert ask(load("pass", config, files={"1/mon modèle.v2.py": source})) == [1]


def test_instances_run_at_once_and_share_no_globals(load, shared):
    shared.barrier = threading.Barrier(2, timeout=10)
    model = load(
        """
        def execute(self, requests):
            calls.append(1)
            shared.barrier.wait()
            return [out(len(calls))]
        """,
        {"instance_group": [{"count": 2, "kind": "KIND_CPU"}]},
        top="calls = []; shared.kept.append('imported')",
    )
    streams = [model.infer(inputs={"IN": [0]}) for _ in range(2)]
    assert [stream.result().outputs["OUT"].as_numpy().tolist() for stream in streams] == [[1], [1]]
    assert shared.kept == ["imported"] * 2


def test_versions(server, load):
    body = RETURNS("int(pb_utils.get_model_dir()[-1])")
    name = load(body, {"version_policy": {"all": {}}}, versions=(1, 2)).name
    assert [ask(server.model(name, version)) for version in (1, 2, -1)] == [[1], [2], [2]]


@pytest.mark.parametrize("prefix", ["", "async "])
def test_is_ready(load, shared, prefix):
    model = load(f"{prefix}def is_ready(self): return eval(shared.answer)")
    answers = [model.ready() for shared.answer in ("True", "False", "1 / 0", "'yes'", "True")]
    assert answers == [True, False, False, False, True]


def test_logger_names_the_models_line(tmp_path):
    body = """
        def initialize(self, args):
            pb_utils.Logger.log("é", pb_utils.Logger.WARNING)
            pb_utils.Logger.log_info("info")
            pb_utils.Logger.log_warn("warn")
            pb_utils.Logger.log_error("error")
            pb_utils.Logger.log_verbose("hidden")
    """
    write_python_model(tmp_path, "logs", body)
    finished = support.run_script(
        """
        import sys, tritonbind

        def show(level, file, line, time, message):
            if file.endswith("model.py"):
                print(level.name, ascii(message))

        options = {"log_info": True, "log_warn": True, "log_error": True, "log_callback": show}
        tritonbind.Server(model_repository=sys.argv[1], **options).start().stop()
        """,
        tmp_path,
        env={"TRITONBIND_PYTHON_BACKEND": "in_process"},
    )
    expected = ["WARN '\\xe9'", "INFO 'info'", "WARN 'warn'", "ERROR 'error'"]
    assert finished.stdout.splitlines() == expected


def test_a_backend_written_in_python(tmp_path):
    backend = tmp_path / "backends" / "scaler"
    backend.mkdir(parents=True)
    body = RETURNS("reader.read(pb_utils.get_model_dir())")
    (backend / "model.py").write_text(model_source(body, "import reader"))
    (backend / "reader.py").write_text("read = lambda folder: int(open(folder + '/n').read())")
    config = {"backend": "scaler", "input": [vector("IN")], "output": [vector("OUT")]}
    support.write_model(tmp_path / "models", "seven", config, {"1/n": "7"})
    finished = support.run_script(
        """
        import tritonbind
        from tests.backend.writing import ask

        options = {"backend_directory": "backends", "python_backend": "in_process"}
        with tritonbind.Server(model_repository="models", **options) as server:
            print(ask(server.model("seven")))
        """,
        cwd=tmp_path,
    )
    assert finished.stdout == "[7.0]\n"


def test_warmup_runs_during_the_load(load, shared):
    sample = '{ key: "IN" value { data_type: TYPE_FP32 dims: [2] zero_data: true } }'
    config = f"""
        backend: "python"
        input {{ name: "IN" data_type: TYPE_FP32 dims: [-1] }}
        output {{ name: "OUT" data_type: TYPE_FP32 dims: [-1] }}
        model_warmup {{ name: "zeros" batch_size: 1 inputs {sample} }}
    """
    body = RETURNS("shared.kept.append(given(requests[0]).tolist()) or 1")
    load(body, files={"config.pbtxt": config})
    assert shared.kept == [[0, 0]]


def test_an_old_core_runs_python_models(tmp_path):
    write_python_model(tmp_path, "old", RETURNS("*given(requests[0])"))
    support.run_script(
        """
        import sys, tritonbind
        from tests.backend.writing import ask

        with tritonbind.Server(model_repository=sys.argv[1], python_backend="in_process") as server:
            assert ask(server.model("old"), 1, 2) == [1, 2]
        """,
        tmp_path,
        env={"TRITONBIND_LIBRARY": support.old_core()},
    )


def test_another_copy_of_the_extension_is_refused(tmp_path):
    folder = write_python_model(tmp_path, "copied", "pass")
    shutil.copy(tritonbind._native.__file__, folder / "libtriton_python.so")
    support.run_script(
        """
        import sys, pytest, tritonbind

        with pytest.raises(tritonbind.TritonError, match="not the copy of tritonbind"):
            tritonbind.Server(model_repository=sys.argv[1]).start()
        """,
        tmp_path,
    )


@on_both_backends
@pytest.mark.parametrize("top", ["1 / 0", "1 /"])
def test_a_failed_import_is_told_from_the_models_line(load, top):
    with pytest.raises(tritonbind.TritonError) as caught:
        load("pass", top=top)
    (file,) = re.findall(r'File "(.*)", line', str(caught.value))
    assert file.endswith("1/model.py")
