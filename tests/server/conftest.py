import textwrap

import pytest

import tritonbind
from tests import support


@pytest.fixture(scope="session")
def make_server(backend_directory, model_repository):
    """Makes a server that has the fixture backend and, by default, no model loaded."""

    def make(*startup_models, **options):
        defaults = {
            "model_repository": model_repository,
            "backend_directory": backend_directory,
            "model_control_mode": "explicit",
            "startup_models": startup_models,
        }
        return tritonbind.Server(**defaults | options)

    return make


@pytest.fixture(scope="module")
def server(make_server):
    with make_server("identity", "ensemble", "stream", "error") as server:
        yield server


@pytest.fixture(scope="session")
def run_program():
    """Runs a script in which `Server(*startup_models, **options)` is as `make_server`."""
    prelude = """
        import tritonbind
        from tests import support

        def Server(*startup_models, **options):
            return tritonbind.Server(
                model_repository=support.model_repository(),
                backend_directory=support.backend_directory(),
                model_control_mode="explicit",
                startup_models=startup_models,
                **options,
            )
    """

    def run(source, *args, **options):
        return support.run_script(
            textwrap.dedent(prelude) + textwrap.dedent(source), *args, **options
        )

    return run
