"""Each folder uses only what src/README.md allows it, in C++ and in Python."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT

NATIVE = ROOT / "src/native"
# A folder may also use whatever these may use.
MAY_USE = {
    "python": [],
    "binding": ["python", "generated"],
    "generated": [],
    "tensor": ["binding"],
    "guards": ["binding"],
    "server": ["guards"],
    "request": ["server", "tensor"],
    "capi": ["request"],
    "stream": ["request"],
    "backend": ["request"],
}
# The name under which the classes of `capi` print and pickle. Nothing is looked up by it.
PUBLIC_MODULE = ("module.cpp", '"tritonbind.capi"')


def reach(folder):
    return {folder}.union(*map(reach, MAY_USE[folder]))


def native_sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]


@pytest.mark.parametrize("folder", sorted(path.name for path in NATIVE.iterdir() if path.is_dir()))
def test_cpp_includes_only_what_its_folder_may_use(folder):
    def folder_of(include):
        return include.partition("/")[0] if (NATIVE / include).exists() else "generated"

    forbidden = [
        f"{path.relative_to(NATIVE)} includes {include}"
        for path in native_sources(NATIVE / folder)
        for include in re.findall(r'#include "(.*)"', path.read_text())
        if folder_of(include) not in reach(folder)
    ]
    assert not forbidden


def test_cpp_names_no_module_or_private_attribute_of_ours():
    """Such a name would break only at run time when Python code moves. Hooks take their place."""
    name = r'"tritonbind\.[\w.]*"|attr\((?:\w+, )?"_[a-z]\w*"'
    found = [
        (str(path.relative_to(NATIVE)), text)
        for path in native_sources(NATIVE)
        for text in re.findall(name, path.read_text())
    ]
    assert found == [PUBLIC_MODULE]


def test_python_imports_keep_their_contracts():
    # Without `site`, since an editable install makes the whole checkout part of the package.
    path = os.pathsep.join([str(ROOT / "src"), sysconfig.get_path("purelib")])
    program = "from importlinter.cli import lint_imports_command as main; main(['--no-cache'])"
    finished = subprocess.run(
        [sys.executable, "-S", "-c", program],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
