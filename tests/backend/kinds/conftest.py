import uuid

import pytest

import tritonbind
from tests.support import wait_until, write_model

# They run only when they are named. In the suite's own processes, their libraries would slow every
# garbage collection.
collect_ignore = ["pytorch", "trees"]


@pytest.fixture(scope="session")
def delivered():
    return []


@pytest.fixture
def logged(library_server, delivered):
    """Gives the warnings so far. They come on another thread, but in order."""

    def so_far():
        tritonbind.log("warn", last := uuid.uuid4().hex)
        wait_until(lambda: last in delivered)
        return delivered

    return so_far


@pytest.fixture(scope="module")
def library_server(tmp_path_factory, delivered):
    repository = tmp_path_factory.mktemp("modèles 模型")
    options = {"log_warn": True, "log_callback": lambda *record: delivered.append(record[-1])}
    with tritonbind.Server(
        model_repository=repository, model_control_mode="explicit", **options
    ) as server:
        yield server, repository


@pytest.fixture
def serve_files(library_server, request):
    """Loads a model from the files of its version. Afterwards it must unload."""
    (server, repository), names = library_server, []

    def serve(files, config=None):
        name = f"{request.node.originalname}_{len(list(repository.iterdir()))}"
        folder = write_model(repository, name, config or "", {f"1/{k}": files[k] for k in files})
        if config is None:
            (folder / "config.pbtxt").unlink()
        model = server.load(name)
        names.append(name)
        return model

    yield serve
    for name in reversed(names):
        server.unload(name, wait_until_unloaded=True)
