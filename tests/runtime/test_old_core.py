"""The real core with C API 1.25."""

import json

import pytest

from tests.support import old_core, run_script, write_repository
from tests.support.inference import run_inference


@pytest.fixture
def env(bare_env):
    return {**bare_env, "TRITONBIND_LIBRARY": old_core()}


def test_it_runs_inference(tmp_path, env):
    repository = write_repository(tmp_path / "models", "identity")
    assert run_inference(repository, "identity", env=env) == [1, 2, 3]


def test_a_function_it_lacks_names_the_release_that_added_it(env):
    script = """
        import json
        from tritonbind import _native, capi
        try:
            capi.MetricArgs()
        except capi.UnsupportedError as error:
            print(json.dumps([capi.api_version(), _native.missing_functions(), str(error)]))
    """
    version, missing, message = json.loads(run_script(script, env=env).stdout)
    assert version == [1, 25]
    assert "TRITONSERVER_MetricArgsNew" in missing
    assert "TRITONSERVER_MetricArgsNew" in message
    assert "24.08" in message
