"""Models that Triton's index omits."""

import shutil

import pytest

from tests.backend.writing import model_source, vector
from tests.capi.client import floats
from tests.models import ensemble_config, fixture_config
from tests.safety.common import REPEATS, TIME_LIMIT, output, repeat_in_threads, start
from tests.server.test_stopping import NOTES_FINALIZE, share
from tests.support import write_model, write_repository
from tests.support.isolation import isolated


@isolated
@pytest.mark.parametrize("origin", ["bytes", "deleted", "unregistered"])
def test_a_model_without_a_folder_is_listed_and_waited_for(tmp_path, origin):
    shared = share(finalized=0)
    config = {"backend": "python", "input": [vector("IN")], "output": [vector("OUT")]}
    source = model_source(NOTES_FINALIZE)
    with start() as server:
        if origin == "bytes":
            server.load("modèle", config=config, files={"1/model.py": source.encode()})
        else:
            folder = write_model(tmp_path, "modèle", config, {"1/model.py": source})
            server.register_model_repository(tmp_path)
            server.load("modèle")
            if origin == "deleted":
                shutil.rmtree(folder)
            else:
                server.unregister_model_repository(tmp_path)
        assert server.models(exclude_not_ready=True)["modèle", 1].state == "READY"
        server.unload("modèle", wait_until_unloaded=True)
        assert shared.finalized == 1
        assert "modèle" not in server.models()


@isolated(timeout=TIME_LIMIT)
def test_ensembles_without_folders_from_many_threads(tmp_path):
    def churn(number):
        name, config = f"e{number}", ensemble_config(("identity", "INPUT0", "OUTPUT0"))
        for turn in range(REPEATS // 4):
            model = server.load(name, config=config, files={"1/unused": b"%d" % turn})
            server.load("identity", config=fixture_config(options={"turn": turn}))
            assert output(model.infer(inputs={"INPUT0": floats()}).result()) == [1, 2, 3]
            server.unload(name)

    with start("identity", repository=write_repository(tmp_path, "identity")) as server:
        repeat_in_threads(churn, 6, 6)
