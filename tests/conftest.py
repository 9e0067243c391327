"""Options and fixtures of the whole suite."""

import signal

import pytest

from tests import support
from tests.support.environments import (
    HAS_NUMPY_1,
    HAS_NVIDIA_FRONTEND,
    IS_FREE_THREADED,
    core_version,
    has_plugins,
)

# They import tritonclient, and so cannot even be collected to be deselected as `needs_gil`.
collect_ignore = ["serve"] if IS_FREE_THREADED else []


def pytest_addoption(parser):
    parser.addoption("--packaging", action="store_true", help="also run the packaging tests")
    parser.addoption("--integration", action="store_true", help="also run Ray and the MiniLM model")


def pytest_configure():
    # A shell's background job ignores SIGINT, and the subprocesses that test Ctrl-C would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    runs = {"packaging": config.getoption("--packaging"), "nvidia_python_backend": HAS_NUMPY_1}
    runs["integration"] = config.getoption("--integration")
    runs["nvidia_frontend"] = HAS_NVIDIA_FRONTEND
    runs["local_cache"] = has_plugins()
    runs |= {"free_threaded": IS_FREE_THREADED, "needs_gil": not IS_FREE_THREADED}

    def allows(marker):
        if marker.name == "core_since":
            return core_version() >= marker.args
        return runs.get(marker.name, True)

    kept, dropped = [], []
    for item in items:
        (kept if all(map(allows, item.iter_markers())) else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture(scope="session")
def backend_directory():
    return support.backend_directory()


@pytest.fixture(scope="session")
def model_repository():
    return support.model_repository()


@pytest.fixture
def gate():
    with support.Gate() as gate:
        yield gate
