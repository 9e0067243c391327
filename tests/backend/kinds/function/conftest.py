import pytest


@pytest.fixture
def add(server, python_backend, request):
    """Adds a function from `IN` to `OUT`, unless the options say otherwise."""
    name = request.node.originalname
    defaults = {
        "inputs": {"IN": "FP32"},
        "outputs": {"OUT": "FP32"},
        "python_backend": python_backend,
    }
    yield lambda function, **options: server.add_model(name, function, **defaults | options)
    server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
