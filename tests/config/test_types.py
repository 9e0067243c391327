"""The generated types against what real cores return."""

import json

import pydantic
import pytest

from tests.config.everything import CONFIGS
from tests.support import old_core, run_script, write_model
from tritonbind import config
from tritonbind.config._forms import to_pbtxt

ASK_EVERYTHING = """
    import json, sys, numpy, tritonbind
    from tritonbind._server.control import model_index

    repository, backends, *names = sys.argv[1:]
    with tritonbind.Server(
        model_repository=repository,
        backend_directory=backends,
        model_control_mode="explicit",
        startup_models=names,
    ) as server:
        server.model("batched").infer(inputs={"INPUT0": numpy.ones((1, 2), "f")}).result()
        models = [server.model(name) for name in names]
        results = {
            "FullModelConfig": [model.config() for model in models],
            "ModelMetadata": [model.metadata() for model in models],
            "ServerMetadata": [server.metadata()],
        }
        server.unload("direct", wait_until_unloaded=True)
        results["ModelIndexEntry"] = model_index(server._running())
        results["Statistics"] = [server.model("batched").statistics()]
    print(json.dumps(results))
"""


@pytest.mark.parametrize("core", ["current", "oldest"])
def test_results_have_exactly_their_types(tmp_path, backend_directory, core):
    for name, settings in {**CONFIGS, "unused": CONFIGS["batched"]}.items():
        write_model(tmp_path, name, to_pbtxt(settings))
    env = {"TRITONBIND_LIBRARY": str(old_core())} if core == "oldest" else None
    finished = run_script(ASK_EVERYTHING, tmp_path, backend_directory, *CONFIGS, env=env)
    results = json.loads(finished.stdout.splitlines()[-1])
    for name, values in results.items():
        adapter = pydantic.TypeAdapter(list[getattr(config, name)])
        assert adapter.validate_python(values, strict=True, extra="forbid") == values
    assert {row.get("state") for row in results["ModelIndexEntry"]} == {
        None,
        "READY",
        "UNAVAILABLE",
    }


def test_the_types_report_their_public_module():
    assert config.ModelConfig.__module__ == config.ModelInput.__module__ == "tritonbind.config"
    assert config.ModelConfig.__required_keys__ == frozenset()
