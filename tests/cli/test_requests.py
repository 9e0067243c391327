"""`tritonbind infer --requests`."""

import json
from pathlib import Path

import numpy
import pytest

GOOD = b'{"INPUT0": [1]}\n'


@pytest.fixture
def infer(command):
    def run(model, content, *arguments, status=0):
        return command("infer", model, "--requests", "-", *arguments, stdin=content, status=status)

    return run


def records(captured):
    return [json.loads(line) for line in captured.out.splitlines()]


def test_each_line_gets_its_result_in_order(command):
    Path("rôws.jsonl").write_text("".join(f'{{"INPUT0": {n}}}\n' for n in range(300)))
    captured = command("infer", "batching", "--requests", "rôws.jsonl", "--json")
    results = [(each["line"], each["outputs"]["OUTPUT0"]["data"]) for each in records(captured)]
    assert results == [(n + 1, [[n]]) for n in range(300)]
    assert captured.err == ""


def test_a_bom_crlf_blank_lines_and_line_separators_change_nothing(infer):
    content = '\ufeff{"INPUT0": "a\u2028b"}\r\n \r\n{"INPUT0": "é"}'.encode()
    assert infer("identity_bytes", content).out.split("\n") == [
        'line 1: OUTPUT0 BYTES [1]: ["a\u2028b"]',
        'line 3: OUTPUT0 BYTES [1]: ["é"]',
        "",
    ]


def test_no_digit_of_a_line_is_lost(infer):
    content = b'{"INPUT0": [9007199254740993.0, 1e3]}\n{"INPUT0": [1.00000000000000000001]}'
    exact, refused = records(infer("identity_int64", content, "--json", "--keep-going", status=1))
    assert exact["outputs"]["OUTPUT0"]["data"] == [2**53 + 1, 1000]
    assert "1.00000000000000000001, which INT64 cannot hold" in refused["error"]


@pytest.mark.parametrize("repeats", [1, 5000])
def test_floats_come_back_as_they_went(infer, repeats):
    values = [0.5, 2.0**-30, 2.0**70, "NaN", "-Infinity"] * repeats
    [record] = records(infer("identity", json.dumps({"INPUT0": values}).encode(), "--json"))
    assert record["outputs"]["OUTPUT0"]["data"] == values


def test_an_empty_file_has_no_results(infer):
    assert infer("identity", b"") == ("", "")


def test_other_inputs_and_options_go_with_each_line(infer):
    options = ["-i", "INPUT1=7", "--output", "OUTPUT1", "-p", "echo=true", "--concurrency", "1"]
    results = records(infer("pair", GOOD * 2, *options, "--json"))
    output = {"datatype": "INT32", "shape": [1], "data": [7]}
    assert [each["outputs"] for each in results] == [{"OUTPUT1": output}] * 2
    assert all(each["parameters"]["echo"] for each in results)


def test_outputs_are_saved_by_line(infer):
    infer("identity", GOOD + b'\n{"INPUT0": [5]}', "--save", "out")
    saved = {path.name: numpy.load(path).tolist() for path in Path("out").iterdir()}
    assert saved == {"OUTPUT0.000001.npy": [1], "OUTPUT0.000003.npy": [5]}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"INPUT0": [1}', "not valid JSON: Expecting ',' delimiter: column 14"),
        (b'{"INPUT0": "\xff"}', "not valid JSON: 'utf-8'"),
        (b'{"INPUT0": 1, "INPUT0": 2}', "not valid JSON: the key 'INPUT0' appears twice"),
        (b"[1]", "expected a JSON object"),
        (b"{}", "input 'INPUT0' (FP32 [-1]): it is required"),
        (b'{"INPUT0": 1, "x": 1}', "the model has no input 'x'"),
        (b'{"INPUT0": [true]}', "input 'INPUT0' (FP32 [-1]): element 0"),
    ],
)
def test_a_bad_line_is_named_and_ends_the_run_or_is_passed(infer, line, reason):
    content = GOOD + line + b"\n" + GOOD
    stopped = infer("identity", content, "--json", status=1)
    assert [each["line"] for each in records(stopped)] == [1]
    assert stopped.err.startswith(f"tritonbind infer: error: line 2: {reason}")

    passed = infer("identity", content, "--json", "--keep-going", status=1)
    first, bad, last = records(passed)
    assert (first["line"], bad["line"], last["line"]) == (1, 2, 3)
    assert bad["error"].startswith(reason) and last["outputs"]
    assert passed.err.endswith("error: 1 of the requests failed\n")


@pytest.mark.parametrize(
    ("model", "arguments", "status", "reason"),
    [
        ("error", [], 1, "error: line 1: the fixture model failed"),
        ("identity", ["-i", "INPUT0=1"], 1, "line 1: input 'INPUT0' was given twice"),
        ("identity", ["--inputs", "-"], 1, "only once"),
        ("identity", ["--requests", "absent"], 1, "--requests: [Errno 2]"),
        ("identity", ["--concurrency", "0"], 2, "at least 1"),
        ("stream", [], 1, "the model streams"),
        ("sequence", [], 1, "is stateful"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(infer, model, arguments, status, reason):
    out, err = infer(model, GOOD, *arguments, status=status)
    assert (out, err.count("\n")) == ("", 1) and reason in err
