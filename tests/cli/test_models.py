import json

CAUSES = {
    "bad_backend": "absent",
    "bad_import": "not_installed",
    "bad_step": "bad_syntax",
    "bad_syntax": "nme",
    "no_version": "version",
}


def test_text(command):
    assert command("models", "optional", "sequence").out.splitlines() == [
        "optional: READY (fixture, version 1)",
        "  input   INPUT0   FP32   [-1]",
        "  input   INPUT1   FP32   [-1] optional",
        "  output  OUTPUT0  FP32   [-1]",
        "  output  OUTPUT1  FP32   [-1]",
        "sequence: READY (fixture, version 1, batches of up to 1, stateful)",
        "  input   INPUT0   FP32   [-1, -1]",
        "  output  OUTPUT0  FP32   [-1, -1]",
    ]


def test_every_model_is_listed_and_every_failure_has_its_cause(command):
    models = {
        each["name"]: each
        for each in json.loads(command("models", "--json", status=1).out)["models"]
    }
    failed = {name: each["reason"] for name, each in models.items() if each["state"] != "READY"}
    assert failed.keys() == CAUSES.keys()
    for name, cause in CAUSES.items():
        assert cause in failed[name]
    assert models["versions"]["versions"] == [1, 2]
    assert models["stream"]["streams"]
    assert models["texts"]["inputs"] == [
        {"name": "INPUT0", "datatype": "BYTES", "shape": [-1, 1], "optional": False}
    ]


def test_a_failure_takes_one_line(command):
    heading, reason = command("models", "bad_import", status=1).out.splitlines()
    assert heading == "bad_import: UNAVAILABLE"
    assert "No module named 'not_installed'" in reason
    assert "Traceback" not in reason
