"""In mode "none", nobody loads or unloads: not the program, a model or a frontend's client."""

import ctypes
import shutil

import pytest

import tritonbind
import tritonbind.compat
from tests.backend.writing import ask, write_python_model
from tests.server.test_rollouts import point, write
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
        with pytest.raises(tritonbind.UnsupportedError, match=r"tritonbind\.compat\.Server"):
            server._ptr()


@isolated
def test_a_frontend_gets_a_core_that_is_really_in_that_mode(tmp_path):
    shared = share(loads=0)
    with tritonbind.compat.Server(**options_of(tmp_path)) as server:
        model = server.model("m")
        address = server._ptr()
        assert not frontend_may_change_models(address)
        assert (ask(model), server._ptr(), shared.loads) == ([2], address, 1)


@isolated
def test_a_frontend_in_explicit_mode_loads_the_folders_as_they_are(tmp_path):
    (tmp_path / ".git").mkdir()
    options = {"model_repository": tmp_path, "python_backend": "in_process"}
    with tritonbind.Server(**options, model_control_mode="explicit") as server:
        load = ctypes.CDLL("", handle=_runtime.open_library()).TRITONSERVER_ServerLoadModel
        load.restype, address = ctypes.c_void_p, ctypes.c_void_p(server._ptr())
        for value, is_ours in enumerate([False, True, False, True]):
            write(tmp_path, value)
            assert server.load("m") if is_ours else load(address, b"m") is None
            assert ask(server.model("m")) == [value]
        assert server.ready() and list(server.models()) == [("m", 1)]


@isolated
def test_a_frontend_in_poll_mode_gets_the_same_rollouts(tmp_path):
    old, new = write(tmp_path / "old", 1), write(tmp_path / "new", 2)
    (models := tmp_path / "models").mkdir()
    (models / ".git").mkdir()
    options = {"model_repository": models, "python_backend": "in_process"}
    with tritonbind.compat.Server(**options, model_control_mode="poll") as server:
        assert not frontend_may_change_models(server._ptr())
        for release, value in [(new, 2), (old, 1)]:
            point(models / "m", release)
            server.poll_model_repository(raise_on_error=True)
            assert ask(server.model("m")) == [value]
        write(models, "(", "broken")
        with pytest.raises(tritonbind.TritonError, match="SyntaxError"):
            server.poll_model_repository(raise_on_error=True)
        assert not server.ready()
        shutil.rmtree(models / "broken")
        (models / "m").unlink()
        server.poll_model_repository(raise_on_error=True)
        assert server.ready() and not server.model("m").ready()
