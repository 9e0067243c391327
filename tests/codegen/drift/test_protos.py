"""`drift`, `update` and `history` on .proto files of our own."""

import json

import pytest

from codegen.drift import history
from codegen.parse.sources import parse
from tests.codegen.headers import GENERATED_HEADERS, STEMS, make_clone

BASE = """
syntax = "proto3";
package inference;
enum Kind { KIND_A = 0; KIND_B = 1; }
message ModelConfig {
  message Part { repeated int64 dims = 1; }
  string name = 1;
  map<string, Part> parts = 2;
  string note = 5;
  oneof choice { Kind kind = 3; }
}
service Shop { rpc Ask(ModelConfig) returns (ModelConfig); }
"""


@pytest.fixture
def drift(codegen, tmp_path):
    def run(text, *options):
        (tmp_path / "old.proto").write_text(BASE)
        (tmp_path / "-new=é.proto").write_bytes(text.encode())
        paths = tmp_path / "-new=é.proto", "--against", tmp_path / "old.proto"
        return codegen("drift", *paths, *options)

    return run


@pytest.mark.needs_gil
def test_each_change_is_named_and_classed(drift):
    text = BASE
    for old, new in {
        "KIND_B = 1;": "KIND_B = 2; KIND_C = 3;",
        "repeated int64 dims = 1;": "int64 dims = 1; bool turbo = 2;",
        "string name = 1;": "string name = 9;",
        "map<string, Part> parts = 2;": "",
        "oneof choice { Kind kind = 3; }": "Kind kind = 3;",
        "string note = 5;": 'string note = 5 [json_name = "memo", deprecated = true];',
        "returns (": "returns (stream ",
        "enum Kind {": "enum Kind { option deprecated = true;",
        "message Part {": "message Part { reserved 7;",
        "package inference;": 'package inference; option go_package = "x";',
        "service Shop {": "service Shop { option deprecated = true;",
        "(stream ModelConfig);": "(stream ModelConfig) { option idempotency_level = IDEMPOTENT; }",
    }.items():
        text = text.replace(old, new)
    result = drift(text, "--format", "json")
    changes = json.loads(result.out)["changes"]
    assert result.status == 1
    renumbered = next(each for each in changes if each["name"] == "ModelConfig.name")
    assert (renumbered["line"], renumbered["breaks"]) == (7, ["the wire"])
    assert renumbered["python"] == ['config.ModelConfig["name"]']
    assert {(each["severity"], each["kind"], each["name"]) for each in changes} == {
        ("breaking", "value_changed", "KIND_B"),
        ("additive", "enumerator_added", "KIND_C"),
        ("breaking", "field_type_changed", "ModelConfig.Part.dims"),
        ("additive", "field_added", "ModelConfig.Part.turbo"),
        ("breaking", "field_number_changed", "ModelConfig.name"),
        ("breaking", "field_removed", "ModelConfig.parts"),
        ("breaking", "field_oneof_changed", "ModelConfig.kind"),
        ("breaking", "field_json_name_changed", "ModelConfig.note"),
        ("additive", "deprecated", "ModelConfig.note"),
        ("breaking", "method_changed", "Shop.Ask"),
        ("additive", "deprecated", "Kind"),
        ("additive", "deprecated", "Shop"),
        ("additive", "unread", "ModelConfig.Part"),
        ("additive", "unread", "model_config.proto"),
        ("breaking", "unread", "Shop.Ask"),
    }


@pytest.mark.needs_gil
def test_comments_and_encoding_are_not_drift(drift):
    result = drift("\ufeff" + BASE.replace("\n", " // héron\r\n"))
    assert (result.status, result.out) == (0, "model_config.proto: no drift\n")


@pytest.mark.needs_gil
def test_a_syntax_error_names_its_file_and_line(drift):
    result = drift(BASE.replace("name = 1;", "name;"))
    assert result.status == 2
    assert "-new=é.proto:7:" in result.err


@pytest.mark.needs_gil
def test_files_are_known_under_other_names(codegen, tmp_path):
    (tmp_path / "config (1).PROTO").write_text(BASE)
    (tmp_path / "config.txt").write_text(BASE)
    (tmp_path / "rpc.proto").write_text(
        'syntax = "proto3";\npackage inference;\nimport "model_config.proto";\n'
        "service GRPCInferenceService { rpc Ask(ModelConfig) returns (ModelConfig); }"
    )
    assert codegen("drift", tmp_path / "config.txt", "--against", tmp_path).status == 0
    reports = json.loads(codegen("drift", tmp_path, "--format=json").out)
    assert [each["header"] for each in reports] == ["model_config.proto", "grpc_service.proto"]


def test_a_folder_gives_a_report_for_each_file(codegen):
    result = codegen("drift", GENERATED_HEADERS.parents[1], "--format", "json")
    assert result.status == 0
    assert [each["header"] for each in json.loads(result.out)] == [f"{s}.h" for s in sorted(STEMS)]


@pytest.mark.needs_gil
def test_fields_date_from_the_first_release_that_has_them(tmp_path):
    newer = BASE.replace("string name = 1;", "string name = 1; int32 size = 4;")
    clone = make_clone(tmp_path, "protobuf/model_config.proto", {"r21.02": BASE, "r24.01": newer})
    releases = dict(history.read_releases(clone, "model_config.proto", parse))
    dated = history.date(releases["r24.01"], releases)
    dates = history.dates(dated)
    assert (dates["ModelConfig.name"], dates["ModelConfig.size"]) == ("r21.02", "r24.01")
    # A .proto file has no version, so only these dates show that one is older.
    assert history.is_older(releases["r21.02"], dated, None)
    assert not history.is_older(releases["r21.02"], dated, "r24.02")
