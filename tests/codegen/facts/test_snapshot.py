import json
from dataclasses import replace

import pytest

from codegen.drift.releases import without_history
from codegen.errors import CodegenError
from codegen.facts import store
from codegen.facts.snapshot import Function, Parameter
from codegen.facts.source import Source
from codegen.parse.header import parse
from tests.codegen.headers import GENERATED_HEADERS, SNAPSHOTS, STEMS

SERVER = store.load(SNAPSHOTS / "tritonserver.json")


def test_history_survives_storage(tmp_path):
    function = Function("F", "void", (Parameter("c", "int*", "out", ("a", "b")),), "r24.02")
    original = replace(SERVER, functions=(function, Function("G", "int", ())))
    path = tmp_path / "stored.json"
    path.write_text(store.dumps(original))
    assert store.load(path) == original


def test_a_snapshot_with_only_the_first_keys_of_format_1_opens(tmp_path):
    function = {"name": "F", "since": "r24.02", "returns": "void", "parameters": []}
    document = {
        "format": 1,
        "header": "a.h",
        "prefix": "A",
        "api_version": [1, 2],
        "handles": ["H"],
    }
    document |= {"enums": [], "callbacks": [], "functions": [function]}
    (tmp_path / "a.json").write_text(json.dumps(document))
    snapshot = store.load(tmp_path / "a.json")
    assert snapshot.functions == (Function("F", "void", (), "r24.02"),)
    assert json.loads(store.dumps(snapshot)) == document


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a snapshot"),
        ("[]", "not a snapshot"),
        ('{"format": 1}', "the key 'api_version' is missing"),
        (json.dumps({"format": store.FORMAT + 1}), "is not supported"),
    ],
)
def test_a_damaged_snapshot_is_refused(tmp_path, text, message):
    path = tmp_path / "stored.json"
    path.write_text(text)
    with pytest.raises(CodegenError, match=message):
        store.load(path)


@pytest.mark.parametrize("stem", STEMS)
def test_generated_declarations_parse_back_into_the_snapshot(stem):
    stored = store.load(SNAPSHOTS / f"{stem}.json")
    assert parse(GENERATED_HEADERS / f"{stem}.h") == Source(without_history(stored))
