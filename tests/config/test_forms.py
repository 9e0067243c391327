"""Configurations as dicts, JSON and pbtxt, with Triton's own parser as the judge."""

import json
from pathlib import Path

import numpy
import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

import tritonbind
from tests.config.everything import CONFIGS
from tests.models import fixture_config
from tests.support import old_core, run_script, write_model
from tritonbind.config._forms import as_dict, to_pbtxt
from tritonbind.config._protos import message_class


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(repository, backend_directory):
    options = {"backend_directory": backend_directory, "model_control_mode": "explicit"}
    with tritonbind.Server(model_repository=repository, **options) as running:
        yield running


@pytest.mark.parametrize("name", ["batched", "direct", "oldest"])
def test_text_and_json_give_triton_the_same_config(server, repository, name):
    write_model(repository, name, to_pbtxt(CONFIGS[name]))
    from_text = server.load(name).config()
    server.unload(name, wait_until_unloaded=True)
    assert server.load(name, config=CONFIGS[name]).config() == from_text

    server.unload(name, wait_until_unloaded=True)
    (repository / name / "config.pbtxt").write_text(to_pbtxt(from_text))
    assert server.load(name).config() == from_text


def test_text_stays_text(server, repository):
    texts = [
        '" } backend: "other',
        "a\\",
        "\\n\n\r\t\0\x7f",
        "# héron 日本 🐦\u2028",
        "KIND_CPU",
        "",
    ]
    parameters = {text: {"string_value": text} for text in texts}
    write_model(repository, "quoted", to_pbtxt({**fixture_config(), "parameters": parameters}))
    assert server.load("quoted").config()["parameters"] == parameters


def test_an_empty_list_of_agents_does_not_crash_the_core(tmp_path, backend_directory):
    write_model(tmp_path, "m", to_pbtxt({**fixture_config(), "model_repository_agents": {}}))
    script = """
        import sys, tritonbind
        options = dict(backend_directory=sys.argv[2], model_control_mode="explicit")
        with tritonbind.Server(model_repository=sys.argv[1], **options) as server:
            config = {**server.load("m").config(), "model_repository_agents": {}}
            print(server.load("m", config=config).ready())
    """
    assert run_script(script, tmp_path, backend_directory).stdout == "True\n"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(), st.text()))
def test_any_text_comes_back(tags):
    parsed = text_format.Parse(to_pbtxt({"metric_tags": tags}), message_class("ModelConfig")())
    assert dict(parsed.metric_tags) == tags


def test_every_spelling_that_json_allows_gives_the_same_dict():
    given = {
        "maxBatchSize": numpy.int8(4),
        "defaultModelFilename": Path("model.bin"),
        "input": ({"dims": ("2", 3.0), "data_type": tritonbind.DataType.FP32, "reshape": None},),
        "dynamic_batching": {"priorityQueuePolicy": {"1": {}}},
    }
    expected = {
        "max_batch_size": 4,
        "default_model_filename": "model.bin",
        "input": [{"dims": [2, 3], "data_type": 11}],
        "dynamic_batching": {"priority_queue_policy": {1: {}}},
    }
    assert as_dict(given) == as_dict(json.dumps(expected)) == expected


def test_a_field_of_a_newer_core_is_passed_on():
    text = to_pbtxt({"turbo": [{"mode": "TURBO_ON", "label": "on", "level": 2}]})
    assert text == 'turbo {\n  mode: TURBO_ON\n  label: "on"\n  level: 2\n}\n'


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "config must be a dict"),
        ({"max_batch_size": "1 backend: 2"}, r"config\['max_batch_size'\] must be an integer"),
        ({"max_batch_size": 1.5}, "must be an integer"),
        ({"max_batch_size": True}, "must be an integer"),
        ({"max_batch_size": 1, "maxBatchSize": 2}, "gives 'max_batch_size' twice"),
        ({"input": {"name": "x"}}, r"config\['input'\] must be a list"),
        ({"input": [{"data_type": "TYPE_FP32 }"}]}, r"\[0\]\['data_type'\] must be the name of"),
        ({"parameters": {"a": "b"}}, r"\['parameters'\]\['a'\] must be a dict"),
        ({"name: 1 #": 2}, "cannot have a field named"),
        ({"backend": "\ud800"}, "not valid JSON"),
    ],
)
def test_what_cannot_be_written_is_refused(config, message):
    with pytest.raises(tritonbind.InvalidArgumentError, match=message):
        to_pbtxt(config)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('backend: "fixture"\r\ninput { nme: "x" }', 'line 2, column 9: .* no field named "nme"'),
        ("# héron\n\ninput { data_type: FP32 }", "line 3, column 20: .* no value named FP32"),
        ("max_batch_size: many", "line 1, column 17: Couldn't parse integer: many"),
        ('backend: "fixture\n', "line 1, column 10: String missing ending quote"),
        ('input {\n name: "x"\n', 'line 2, column 8: Expected "}"'),
        ("dynamic_batching {}\nsequence_batching {}", "line 2, .* another member of oneof"),
        ('\ufeffbackend:\xa0"fixture"', r"config.pbtxt: line 1, column 9: a no-break space"),
        ("\nbackend: “fixture”", "line 2, column 10: a left double quotation mark"),
    ],
)
def test_a_config_that_does_not_parse_names_its_line_and_cause(server, repository, text, cause):
    write_model(repository, "wrong", "")
    (repository / "wrong/config.pbtxt").write_bytes(text.encode())
    with pytest.raises(tritonbind.TritonError, match=cause):
        server.load("wrong")


def test_a_field_that_is_newer_than_the_core_is_named(tmp_path):
    write_model(tmp_path, "new", 'backend: "fixture"\nruntime: "x"')
    script = "import sys, tritonbind; tritonbind.Server(model_repository=sys.argv[1]).start()"
    env = {"TRITONBIND_LIBRARY": str(old_core())}
    error = run_script(script, tmp_path, env=env, returncode=1).stderr.splitlines()[-1]
    assert "line 2, column 1" in error
    assert 'no field named "runtime". It was added in r24.01' in error
