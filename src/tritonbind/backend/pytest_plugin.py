"""The `triton_server` fixture. pytest finds this plugin wherever tritonbind is installed."""

from collections.abc import Iterator

import pytest

from .. import Options, Server, TritonError

_REPOSITORY_OPTION = "triton_model_repository"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(_REPOSITORY_OPTION, "the model repositories of triton_server", type="paths")


@pytest.hookimpl(tryfirst=True)
def pytest_exception_interact(
    node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object]
) -> None:
    """Let `--pdb` begin in the model's frame. Before Python 3.13, pdb cannot follow a cause."""
    if not node.config.getoption("usepdb", False) or call.excinfo is None:
        return
    error, last = call.excinfo.value, call.excinfo.tb
    if isinstance(error, TritonError) and error.__cause__ is not None:
        while last.tb_next is not None:
            last = last.tb_next
        last.tb_next = error.__cause__.__traceback__


@pytest.fixture(scope="session")
def triton_options(pytestconfig: pytest.Config) -> Options:
    """The options of `triton_server`. Override this fixture in `conftest.py` to change them."""
    return Options(
        model_repository=pytestconfig.getini(_REPOSITORY_OPTION),
        model_control_mode="explicit",
        python_backend="in_process",
    )


@pytest.fixture(scope="session")
def _triton_session_server(triton_options: Options) -> Iterator[Server]:
    server = Server(triton_options).start()
    yield server
    server.stop(cancel=True)


@pytest.fixture
def triton_server(_triton_session_server: Server) -> Iterator[Server]:
    """A running server, shared by the session. What a test loads is unloaded after it."""
    server = _triton_session_server
    before = _ready_models(server)
    yield server
    for name in _ready_models(server) - before:
        server.unload(name, wait_until_unloaded=True, polling_interval=0.005, timeout=30)


def _ready_models(server: Server) -> set[str]:
    return {model.name for model in server.models(exclude_not_ready=True).values()}
