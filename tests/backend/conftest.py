import sys
import types

import pytest

import tritonbind
from tests import support
from tests.backend.writing import settings, write_python_model


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("modèles 模型")


@pytest.fixture(scope="package")
def server(repository):
    """Has the in-process backend beside the fixture backend."""
    server = tritonbind.Server(
        model_repository=[repository, support.model_repository()],
        backend_directory=support.backend_directory("in_process"),
        model_control_mode="explicit",
        startup_models=["identity", "stream"],
        log_error=False,
    ).start()
    yield server
    server.stop(cancel=True)


@pytest.fixture
def shared(monkeypatch):
    """A module that the test and its models can both import."""
    module = types.ModuleType("shared")
    module.kept = []
    monkeypatch.setitem(sys.modules, "shared", module)
    return module


@pytest.fixture
def python_backend():
    """Where `load` puts its models. `on_both_backends` overrides it."""
    return "in_process"


@pytest.fixture
def load(server, repository, shared, python_backend, request):
    """Loads a model from the body of its class. Afterwards it must unload, so nothing pins it."""
    names = set()

    def load(body, config=None, *, name=None, **options):
        name = name or f"{request.node.originalname}_{len(list(repository.iterdir()))}"
        if python_backend != "in_process":
            config = dict(config or {})
            config["parameters"] = config.get("parameters", {}) | settings(python_backend="worker")
        write_python_model(repository, name, body, config, **options)
        model = server.load(name)
        names.add(name)
        return model

    yield load
    for name in names:
        server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
