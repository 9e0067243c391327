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
    function = type(capi.api_version)
    assert declared == {name for name, value in vars(module).items() if type(value) is function}
