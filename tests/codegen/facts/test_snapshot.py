import json
from dataclasses import replace

import pytest

from codegen.errors import CodegenError
from codegen.facts import snapshot
from codegen.facts.snapshot import Function, Header, Parameter
from codegen.parse.header import parse
from tests.codegen.headers import GENERATED_HEADERS, SNAPSHOTS, STEMS, without_history

SERVER = snapshot.load(SNAPSHOTS / "tritonserver.json")


def test_history_survives_storage(tmp_path):
    function = Function("F", "void", (Parameter("c", "int*", "out", ("a", "b")),), "r24.02")
    original = replace(SERVER, functions=(function, Function("G", "int", ())))
    path = tmp_path / "stored.json"
    path.write_text(snapshot.dumps(original))
    assert snapshot.load(path) == original


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a snapshot"),
        ("[]", "not a snapshot"),
        ('{"format": 1}', "the key 'api_version' is missing"),
        (json.dumps({"format": snapshot.FORMAT + 1}), "is not supported"),
    ],
)
def test_a_damaged_snapshot_is_refused(tmp_path, text, message):
    path = tmp_path / "stored.json"
    path.write_text(text)
    with pytest.raises(CodegenError, match=message):
        snapshot.load(path)


@pytest.mark.parametrize("stem", STEMS)
def test_generated_declarations_parse_back_into_the_snapshot(stem):
    stored = snapshot.load(SNAPSHOTS / f"{stem}.json")
    assert parse(GENERATED_HEADERS / f"{stem}.h") == Header(without_history(stored))
