"""Runs the commands in this process, on one server: each real start and stop costs seconds."""

import functools
import io
import sys
from types import SimpleNamespace

import pytest

import tritonbind
from tests import support
from tests.models import MODELS, ensemble_config, fixture_config, tensor
from tritonbind import _cli
from tritonbind._cli import _embedded

RAISES = """
class TritonPythonModel:
    def execute(self, requests):
        raise ValueError("no good")
"""
ODD_NAMES = """
import numpy
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        print("chatter")
        names = ["../up", "..%2Fup", "/root"]
        outputs = [pb_utils.Tensor(name, numpy.float32([n])) for n, name in enumerate(names)]
        return [pb_utils.InferenceResponse(outputs)]
"""


@pytest.fixture(scope="session")
def shell_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my modèls")
    support.write_repository(folder, *MODELS)
    write = functools.partial(support.write_model, folder)
    write("texts", fixture_config("BYTES", dims=[1], max_batch_size=8))
    write("versions", fixture_config(version_policy={"all": {}}), versions=(1, 2))
    write("bad_syntax", 'backend: "fixture"\ninput { nme: "x" }')
    write("bad_backend", fixture_config(backend="absent"))
    write("bad_step", ensemble_config(("bad_syntax", "INPUT0", "OUTPUT0")))
    write("no_version", fixture_config(), versions=())
    write("bad_import", fixture_config(backend="python"), {"1/model.py": "import not_installed"})
    write("raises", fixture_config(backend="python"), {"1/model.py": RAISES})
    outputs = [tensor(name) for name in ["../up", "..%2Fup", "/root"]]
    write("odd_names", fixture_config(backend="python", output=outputs), {"1/model.py": ODD_NAMES})
    (folder / ".git").mkdir()
    return folder


@pytest.fixture(scope="module")
def shared_server(shell_repository, backend_directory):
    with tritonbind.Server(
        model_repository=shell_repository,
        backend_directory=backend_directory,
        model_control_mode="explicit",
    ) as server:
        yield server


@pytest.fixture
def command(shared_server, shell_repository, monkeypatch, capfd, tmp_path):
    lent = SimpleNamespace(start=lambda: shared_server, stop=lambda cancel: None)
    monkeypatch.setattr(_embedded, "Server", lambda **options: lent)
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, stdin=b"", status=0, repository=shell_repository):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            actual = _cli.main([name, str(repository), *arguments])
        except SystemExit as ending:
            actual = ending.code
        captured = capfd.readouterr()
        assert actual == status, captured
        return captured

    return run
