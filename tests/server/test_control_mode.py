"""In mode "none", nobody loads or unloads: not the program, a model or a frontend's client."""

import ctypes
import sys

import pytest

import tritonbind
import tritonbind.compat
from tests.backend.writing import ask, write_python_model
from tests.server.test_stopping import share
from tests.support.isolation import isolated
from tritonbind import _runtime

SPECS = {"inputs": {"IN": "FP32"}, "outputs": {"OUT": "FP32"}}
MEDDLES = """
def initialize(self, args):
    shared.loads += 1

def execute(self, requests):
    refused = 0
    for change in (pb_utils.load_model, pb_utils.unload_model):
        try:
            change("m")
        except pb_utils.TritonModelException as error:
            refused += "explicit" in str(error)
    return [out(refused)]
"""


def options_of(repository):
    write_python_model(repository, "m", MEDDLES)
    return {"model_repository": repository, "python_backend": "in_process"}


def frontend_may_change_models(address):
    core = ctypes.CDLL("", handle=_runtime.open_library())
    changes = [core.TRITONSERVER_ServerLoadModel, core.TRITONSERVER_ServerUnloadModel]
    for change in changes:
        change.restype = ctypes.c_void_p
    return any(change(ctypes.c_void_p(address), b"m") is None for change in changes)


@isolated
@pytest.mark.parametrize("with_alias", [False, True])
def test_only_functions_come_and_go(tmp_path, with_alias):
    share(loads=0)
    if with_alias:
        tritonbind.compat.install()
    with tritonbind.Server(**options_of(tmp_path)) as server:
        assert ask(server.add_model("double", lambda IN: 2 * IN, **SPECS), 2) == [4]
        server.unload("double")
        for change in (server.load, server.unload, server.register_model_repository):
            with pytest.raises(tritonbind.TritonError, match="explicit"):
                change("m")
        assert ask(server.model("m")) == [2]
        assert server.model("m").ready() and not server.model("double").ready()
        with pytest.raises(tritonbind.UnsupportedError, match="tritonfrontend"):
            server._ptr()


@isolated
@pytest.mark.parametrize(("package", "loads"), [("tritonserver", 1), ("tritonbind", 2)])
def test_a_frontend_gets_a_core_that_is_really_in_that_mode(tmp_path, package, loads):
    shared = share(loads=0)
    tritonbind.compat.install()
    with sys.modules[package].Server(**options_of(tmp_path)) as server:
        model = server.model("m")
        address = server._ptr()
        assert not frontend_may_change_models(address)
        assert (ask(model), server._ptr(), shared.loads) == ([2], address, loads)
