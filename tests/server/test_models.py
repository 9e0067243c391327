import json

import numpy
import pytest

import tritonbind
from tests.models import ensemble_config, fixture_config
from tests.support import event_count, run_script, wait_for_event, write_model, write_repository
from tritonbind import InvalidArgumentError, TritonError, UnavailableError

INPUTS = {"INPUT0": numpy.ones(2, numpy.float32)}
LABELLED = fixture_config()
LABELLED["output"][0]["label_filename"] = "labels.txt"


def best_label(model):
    response = model.infer(inputs=INPUTS, top_k={"OUTPUT0": 1}).result()
    return numpy.array(response.classifications["OUTPUT0"], object).flat[2]


@pytest.fixture
def repository(server, tmp_path):
    server.register_model_repository(tmp_path)
    yield tmp_path
    server.unregister_model_repository(tmp_path)


def test_models_are_found_by_name_and_by_version(server):
    models = server.models()
    assert "identity" in models and ("identity", 1) in models and ("optional", -1) in models
    assert "absent" not in models and ("identity", 2) not in models
    assert (models["identity"].version, models["identity", 1].state) == (-1, "READY")
    assert models.get("identity").ready() and models.get("absent", 0) == 0
    assert "optional" not in server.models(exclude_not_ready=True)
    assert server.model("identity", "1").version == 1
    with pytest.raises(KeyError, match="absent"):
        models["absent"]


def test_a_handle_follows_the_latest_version(server, repository):
    folder = write_model(repository, "rolling", fixture_config())
    model = server.load("rolling")
    assert model.infer(inputs=INPUTS).result().model.version == 1
    (folder / "2").mkdir()
    server.load("rolling")
    assert model.infer(inputs=INPUTS).result().model.version == 2


def test_a_config_is_a_dict_or_json(server):
    config = fixture_config(max_batch_size=numpy.int64(4))
    assert server.load("pair", config=config).config()["max_batch_size"] == 4
    config["max_batch_size"] = 5
    assert server.load("pair", {"config": json.dumps(config)}).config()["max_batch_size"] == 5
    again = server.model("pair").config() | {"max_batch_size": 6}
    assert server.load("pair", config=again).config()["max_batch_size"] == 6


def test_new_files_with_the_same_config_are_served(server, tmp_path):
    path = tmp_path / "mes étiquettes.txt"
    path.write_text("path\npath\n")
    for source, expected in [
        (b"one\none\n", "one"),
        (bytearray(b"two\ntwo\n"), "two"),
        (path, "path"),
        (memoryview(b"view\nview\n"), "view"),
        (str(path), "path"),
    ]:
        model = server.load("sent", config=LABELLED, files={"1/x": b"", "labels.txt": source})
        assert best_label(model) == expected
    official = {"config": json.dumps(LABELLED), "file:1/x": b"", "file:labels.txt": b"a\na\n"}
    assert best_label(server.load("sent", official)) == "a"


def test_files_replace_a_model_from_disk_and_a_plain_load_brings_it_back(server, repository):
    write_model(repository, "both", LABELLED, {"labels.txt": "disk\ndisk\n"})
    assert best_label(server.load("both")) == "disk"
    files = {"1/x": b"", "labels.txt": b"sent\nsent\n"}
    assert best_label(server.load("both", config=LABELLED, files=files)) == "sent"
    assert best_label(server.load("both")) == "disk"


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({}, TritonError, "'unknown'"),
        ({"files": {"1/x": b""}}, TritonError, "'config' must be specified"),
        ({"config": "{", "files": {"1/x": b""}}, InvalidArgumentError, "JSON"),
        ({"config": {"bakend": "x"}, "files": {"1/x": b""}}, TritonError, "bakend"),
        (
            {"config": fixture_config(backend="absent"), "files": {"1/x": b""}},
            TritonError,
            "absent",
        ),
        ({"config": LABELLED, "files": {"1/x": b""}}, TritonError, "labels.txt"),
        ({"config": {}, "files": {"../x": b""}}, InvalidArgumentError, "inside its folder"),
        ({"config": {}, "files": {"1/" + "x" * 300: b""}}, InvalidArgumentError, "too long"),
        ({"config": {}, "files": {"1": b"", "1/x": b""}}, InvalidArgumentError, "what is a folder"),
        ({"config": {}, "files": {"1/x": 3}}, TypeError, "'1/x' must be bytes"),
        ({"config": {}, "files": {"1/x": "/no/such/file"}}, FileNotFoundError, "/no/such/file"),
        ({"config": {}, "parameters": {"config": "{}"}}, InvalidArgumentError, "twice"),
        ({"config": fixture_config(), "files": {"9" * 30 + "/x": b""}}, TritonError, "9999"),
    ],
)
def test_a_failed_load_names_the_cause(server, arguments, error, cause, capfd):
    with pytest.raises(error, match=cause):
        server.load("unknown", **arguments)
    assert capfd.readouterr() == ("", "")


def test_a_failed_reload_names_the_line_and_keeps_the_old_model(server, repository):
    write_model(repository, "edited", fixture_config())
    model = server.load("edited")
    write_model(repository, "edited", "\n\nbakend: 'fixture'")
    with pytest.raises(TritonError, match=r"(?s)'edited'.*line 3.*bakend"):
        server.load("edited")
    assert model.infer(inputs=INPUTS).result().outputs


def test_stop_succeeds_after_a_reload_that_failed_in_the_backend():
    run_script(
        """
        import pytest, tritonbind
        from tests.support import backend_directory, event_count, model_repository

        with tritonbind.Server(
            model_repository=model_repository(),
            backend_directory=backend_directory(),
            model_control_mode="explicit",
            exit_timeout=3600,
        ) as server:
            model = server.load("ensemble")
            config = server.model("identity").config()
            config["input"][0]["dims"] = [0]
            with pytest.raises(tritonbind.InvalidArgumentError):
                server.load("identity", config=config)
            assert model.infer(inputs={"INPUT0": [1]}).result().outputs
        # The old model, and the one that failed.
        assert event_count("finalized", "identity") == event_count("initialized", "identity") == 2
        """
    )


def test_a_name_with_a_nul_is_refused(server):
    for call in (server.load, server.unload, lambda name: server.model(name).ready()):
        with pytest.raises(InvalidArgumentError):
            call("identity\0x")
    assert server.model("identity").ready()


def test_unload_waits_for_nothing_that_python_holds(server):
    finalized = event_count("finalized", "identity_fp32")
    model = server.load("identity_fp32")
    response = model.infer(inputs=INPUTS).result()
    server.unload(model, wait_until_unloaded=True, polling_interval=0.01, timeout=5)
    assert event_count("finalized", "identity_fp32") == finalized + 1
    assert numpy.asarray(response.outputs["OUTPUT0"]).tolist() == [1, 1]


def test_an_unload_that_times_out_raises(server, gate):
    model = server.load("echo")
    pending = model.infer(inputs=INPUTS, parameters={"gate": gate.name}, request_id="busy")
    wait_for_event("started", "echo", "busy")
    with pytest.raises(UnavailableError, match="'echo' was still unloading"):
        server.unload("echo", wait_until_unloaded=True, timeout=0.05)
    gate.open()
    assert pending.result().outputs


def test_unload_waits_for_dependents_too(server, repository):
    write_model(repository, "step", fixture_config())
    write_model(repository, "whole", ensemble_config(("step", "INPUT0", "OUTPUT0")))
    server.load("whole")
    server.unload("whole", unload_dependents=True, wait_until_unloaded=True, polling_interval=0.01)
    assert server.models()["step", 1].state == "UNAVAILABLE"


def test_a_repository_can_rename_its_models(server, tmp_path):
    server.register_model_repository(write_repository(tmp_path, "pair"), {"pair": "couplé"})
    assert server.load("couplé").metadata()["name"] == "couplé"
    server.unregister_model_repository(tmp_path)


def test_polling_follows_the_repository(make_server, tmp_path):
    with make_server(model_repository=tmp_path, model_control_mode="poll") as server:
        write_repository(tmp_path, "identity")
        assert "identity" not in server.models(exclude_not_ready=True)
        server.poll_model_repository()
        assert server.model("identity").ready()
        with pytest.raises(tritonbind.UnavailableError, match="explicit"):
            server.load("identity")
