import dataclasses
import json
import re
import sys
import typing
from pathlib import Path

import jedi
import pytest

import tritonbind
from tests.support import run_python, run_script
from tritonbind._tensor.dtypes import DataTypeName

PROGRAM = Path(__file__).with_name("program.py")
SOURCES = Path(tritonbind.__file__).parents[1]
TYPOS = [
    'tritonbind.Server(model_repositry="models")',
    'tritonbind.Server(model_control_mode="explict")',
    'tritonbind.Server(exit_timeout="30")',
    "tritonbind.Server(log_callback=lambda message: None)",
    "tritonbind.Options(log_verbos=1)",
    "server.options.log_inf = True",
    'server.lod("m")',
    'server.load("m", fils={})',
    'server.model("m").infer(input={})',
    'server.model("m").async_infer(priorty=1)',
    'server.model("m").infer(trace="yes")',
    'server.model("m").infer().result().output',
    'server.models()["m"].infer().result().outputs["y"].shap',
    'server.model("m").config()["max_batchsize"]',
    'server.model("m").config()["input"][0]["datatype"]',
    'server.model("m").metadata()["input"]',
    'server.model("m").statistics()["model_stats"][0]["inferences"]',
    'server.metadata()["extension"]',
    'server.models()["m"].state == "LOADED"',
    'server.load("m", config={"max_batchsize": 8})',
    'server.load("m", config={"instance_group": [{"kind": "CPU"}]})',
    "tritonbind.DataType.FLOAT32",
    "tritonbind.Tensr",
    'pb_utils.get_output_tensor_by_name(pb_utils.InferenceResponse([]), "y").as_nmpy()',
    'tritonbind.to_data_type("FP23")',
    'tritonbind.Tensor.from_object([1.0], "FP23")',
    'server.add_model("m", abs, inputs={"x": ("FP23", [1])})',
    "app.greet(1)",
    'app.Double()(["x"])',
    "tritonbind.model(max_batchsize=8)",
    "request.flags = capi.ResponseCompleteFlag.FINAL",
    'request.add_input("x", capi.MemoryType.GPU, [1])',
    "request.set_response_callback(None, None, callbacks.respond_later)",
    'request.set_response_callback(None, None, callbacks.respond, "not a list")',
    "request.set_response_callback(capi.ResponseAllocator(callbacks.allocate), 5, None)",
    "request.priority = 1",
    "capi.ServerOptions().set_response_cache_byte_size(1)",
]
PRELUDE = """\
import app, callbacks, tritonbind, triton_python_backend_utils as pb_utils
from tritonbind import capi
server = tritonbind.Server()
request = capi.InferenceRequest(capi.Server(capi.ServerOptions()), "m")
"""


def mypy_errors(folder):
    # Nothing in the program may be Any, other than NumPy's arrays.
    (folder / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {SOURCES}\nfollow_imports = silent\n"
        "enable_error_code = deprecated\n[mypy-program]\ndisallow_any_expr = True\n"
    )
    finished = run_python("-m", "mypy", ".", cwd=folder, returncode=1, timeout=300)
    errors = re.findall(r"^(\S+):(\d+): error: (.*)", finished.stdout, re.M)
    allowed = re.compile(r'contains "Any" \(has type "(ndarray|type\[|overloaded)')
    return [(file, int(line), text) for file, line, text in errors if not allowed.search(text)]


def pyright_errors(folder):
    settings = {
        "typeCheckingMode": "strict",
        "extraPaths": [str(SOURCES)],
        "reportUnusedExpression": False,
    }
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    command = ["-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    offline = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # It would look for a newer release.
    finished = run_python(*command, cwd=folder, env=offline, returncode=1, timeout=300)
    return [
        (Path(error["file"]).name, error["range"]["start"]["line"] + 1, error["message"])
        for error in json.loads(finished.stdout)["generalDiagnostics"]
    ]


@pytest.mark.parametrize("errors_in", [mypy_errors, pyright_errors])
def test_a_program_passes_and_every_typo_is_caught(tmp_path, errors_in):
    for name in ("program.py", "model.py", "callbacks.py", "app.py"):
        (tmp_path / name).write_text(PROGRAM.with_name(name).read_text())
    (tmp_path / "typos.py").write_text(PRELUDE + "\n".join(TYPOS))
    errors = errors_in(tmp_path)
    assert [error for error in errors if error[0] != "typos.py"] == []
    lines = [*PRELUDE.splitlines(), *TYPOS]
    assert [lines[number - 1] for number in sorted({error[1] for error in errors})] == TYPOS


def test_the_literal_names_of_data_types_are_those_that_work():
    found = {
        tritonbind.to_data_type(name)
        for name in typing.get_args(DataTypeName)
        if "INVALID" not in name
    }
    assert found == set(tritonbind.DataType) - {tritonbind.DataType.INVALID}
    for each in found:
        names = {each.name, tritonbind.to_config_type(each), tritonbind.to_numpy_dtype(each).name}
        assert names <= set(typing.get_args(DataTypeName))


def test_the_program_runs(model_repository, backend_directory):
    assert run_python(PROGRAM, model_repository, backend_directory).stdout == "(4,) (4,)\n"


SERVER_KEYWORDS = [field.name for field in dataclasses.fields(tritonbind.Options)]
REQUEST_KEYWORDS = ["inputs", *tritonbind.RequestOptions.__annotations__]
INFER_KEYWORDS = ["inference_request", "raise_on_error", *REQUEST_KEYWORDS]


@pytest.mark.parametrize(
    ("call", "keywords"),
    [
        ("Server(", ["options", *SERVER_KEYWORDS]),
        ('Server().model("m").infer(', INFER_KEYWORDS),
        ('Server().model("m").async_infer(', INFER_KEYWORDS),
        ('Server().model("m").create_request(', REQUEST_KEYWORDS),
    ],
)
def test_an_editor_offers_the_keywords(monkeypatch, call, keywords):
    # Jedi cannot follow the import hook of an editable install.
    finders = [each for each in sys.meta_path if "editable" not in type(each).__module__]
    monkeypatch.setattr(sys, "meta_path", finders)
    script = jedi.Script(
        f"import tritonbind\ntritonbind.{call}",
        project=jedi.Project(SOURCES),
        environment=jedi.InterpreterEnvironment(),
    )
    (signature,) = script.get_signatures()
    assert [parameter.name for parameter in signature.params] == keywords


def test_importing_needs_no_extra_and_the_version_is_the_distributions():
    finished = run_script("""
        import sys, tritonbind
        extras = {"grpc", "onnxruntime", "opentelemetry", "pydantic", "torch", "uvicorn"}
        print(*extras & set(sys.modules))
    """)
    assert finished.stdout == "\n"
    project = Path(__file__).parents[2] / "pyproject.toml"
    assert f'\nversion = "{tritonbind.__version__}"\n' in project.read_text()
