import pytest

from tests.codegen.clock.extension import build


@pytest.fixture(scope="session")
def built():
    return build()
