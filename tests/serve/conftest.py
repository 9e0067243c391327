import contextlib

import pytest

from tests.serve.clients import FREE_PORTS, connect
from tritonbind import Server
from tritonbind.serve import Endpoints


@pytest.fixture(scope="module")
def server(model_repository, backend_directory):
    with Server(model_repository=model_repository, backend_directory=backend_directory) as server:
        yield server


@pytest.fixture(scope="module")
def endpoints(server):
    with Endpoints(server, **FREE_PORTS) as endpoints:
        yield endpoints


@pytest.fixture
def serving(server):
    """Starts further endpoints for the server, with the given keywords."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Endpoints(server, **FREE_PORTS | options))


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(endpoints, protocol):
    with connect(endpoints, protocol) as client:
        yield client
