import pytest


@pytest.fixture
def python_backend():
    return "worker"
