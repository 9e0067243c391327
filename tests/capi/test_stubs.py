"""The stubs against the built module."""

import ast
from pathlib import Path

import pytest

from tests.support import run_python
from tritonbind import _native, capi

PACKAGE = Path(capi.__file__).parent


def test_stubtest_passes(tmp_path):
    allowlist = Path(__file__).with_name("stubtest_allowlist.txt")
    options = ["--concise", "--allowlist", allowlist, "--ignore-unused-allowlist"]
    modules = [capi.__name__, _native.__name__]
    run_python("-m", "mypy.stubtest", *options, *modules, cwd=tmp_path, timeout=180)
    assert (PACKAGE / "py.typed").exists()


@pytest.mark.parametrize("module", [capi, _native])
def test_the_stubs_have_exactly_the_functions_of_the_module(module):
    stub = ast.parse((PACKAGE / f"{module.__name__.split('.')[-1]}.pyi").read_text())
    declared = {node.name for node in stub.body if isinstance(node, ast.FunctionDef)}
    kinds = type(capi.api_version), type(_native.set_hooks)
    assert declared == {name for name, value in vars(module).items() if type(value) in kinds}


def test_each_hover_explains_the_parameters_and_the_result():
    functions = ast.walk(ast.parse((PACKAGE / "capi.pyi").read_text()))
    docs = {f: ast.get_docstring(f) or "" for f in functions if isinstance(f, ast.FunctionDef)}
    generated = {function: doc for function, doc in docs.items() if "Calls ``TRITON" in doc}
    assert len(generated) > 140
    for function, doc in generated.items():
        for argument in function.args.args + function.args.kwonlyargs:
            assert argument.arg == "self" or f"\n    {argument.arg}: " in doc, doc
        is_property = "property" in map(ast.unparse, function.decorator_list)
        has_result = ast.unparse(function.returns) != "None" and not is_property
        assert ("\nReturns:\n" in doc) == has_result, doc
    assert "NotFoundError: No such model" in capi.Server.model_config.__doc__
