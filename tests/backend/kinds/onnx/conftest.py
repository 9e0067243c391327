import pytest

from tests.backend.kinds.onnx.graphs import write_onnx


@pytest.fixture
def serve(server, repository, request):
    """Writes a model as `write_onnx` does, and loads it. Afterwards it must unload."""
    names = []

    def serve(model, config=None, **options):
        name = f"{request.node.originalname}_{len(list(repository.iterdir()))}"
        write_onnx(repository, name, model, config, **options)
        loaded = server.load(name)
        names.append(name)
        return loaded

    yield serve
    for name in names:
        server.unload(name, wait_until_unloaded=True, polling_interval=0.002, timeout=10)
