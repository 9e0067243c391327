import io
import json
from pathlib import Path

import numpy
import pytest


def npy(array, save=numpy.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.fixture
def responses(command):
    def run(*arguments, **options):
        lines = command("infer", *arguments, "--json", **options).out.split("\n")[:-1]
        return [json.loads(line, parse_constant=pytest.fail) for line in lines]

    return run


@pytest.fixture
def data(responses):
    return lambda *arguments, **options: responses(*arguments, **options)[0]["outputs"]["OUTPUT0"][
        "data"
    ]


@pytest.fixture
def refusal(command):
    def run(*arguments, status=1, **options):
        out, err = command("infer", *arguments, status=status, **options)
        assert out == ""
        assert err.startswith("tritonbind infer: error: ") and err.count("\n") == 1, err
        return err

    return run


def test_text_output(command):
    out = command("infer", "pair", "-i", "INPUT0=[0.1, NaN]", "-i", "INPUT1=7").out
    assert out == 'OUTPUT0 FP32 [2]: [0.1, "NaN"]\nOUTPUT1 INT32 [1]: [7]\n'


def test_an_ensemble_prints_only_its_outputs(command):
    assert command("infer", "ensemble", "-i", "INPUT0=1").out == "OUTPUT0 FP32 [1]: [1.0]\n"


def test_json_output(responses):
    output = {"datatype": "FP32", "shape": [1], "data": [1.5]}
    assert responses("versions", "--model-version", "1", "-i", "INPUT0=1.5") == [
        {
            "format_version": 1,
            "model": "versions",
            "version": 1,
            "outputs": {"OUTPUT0": output},
            "parameters": {},
        }
    ]


@pytest.mark.parametrize(
    ("model", "value"),
    [
        ("identity_bool", [True, False]),
        ("identity_uint64", [0, 2**64 - 1]),
        ("identity_int64", [-(2**63), 2**53 + 1]),
        ("identity_fp16", ["NaN", "Infinity", "-Infinity", 0.5]),
        ("identity_bf16", ["NaN", -2.5]),
        ("identity_fp64", [0.1, 5e-324]),
        ("identity_bytes", ["é\n\0", "", "NaN", {"base64": "/wA="}]),
        ("identity_2d", [[1, 2], [3, 4]]),
        ("identity", []),
    ],
)
def test_values_survive_printing_and_saving(data, responses, model, value):
    given = ["-i", f"INPUT0={json.dumps(value)}"]
    assert data(model, *given) == value
    file = responses(model, *given, "--save", "a b")[0]["outputs"]["OUTPUT0"]["file"]
    assert data(model, "-i", f"INPUT0={file}") == value


@pytest.mark.parametrize(
    "content",
    [
        b"[[1, 2], [3, 4]]",
        b"\xef\xbb\xbf[[1, 2],\r\n[3, 4]]\r\n",
        "[[1, 2], [3, 4]]".encode("utf-16"),
        npy(numpy.array([[1, 2], [3, 4]])),
        npy(numpy.array([[1, 2], [3, 4]], ">f4", order="F")),
    ],
    ids=["json", "bom-crlf", "utf-16", "int64", "big-endian-fortran"],
)
def test_files_and_standard_input(data, content):
    Path("é =x").write_bytes(content)
    assert data("identity_2d", "-i", "INPUT0=é =x") == [[1, 2], [3, 4]]
    assert data("identity_2d", "-i", "INPUT0=-", stdin=content) == [[1, 2], [3, 4]]


def test_an_object_of_inputs(data):
    document = '{"INPUT0": [1], "INPUT1": [2]}'
    assert data("pair", "--inputs", document) == [1]
    assert data("pair", "--inputs", "-", stdin=document.encode()) == [1]


@pytest.mark.parametrize("content", ["é\n\nb\u2028c", "\ufeffé\r\n\r\nb\u2028c\r\n"])
def test_text_files(data, content):
    assert data("texts", "--lines", "INPUT0=-", stdin=content.encode()) == [
        ["é"],
        [""],
        ["b\u2028c"],
    ]
    assert data("texts", "--text-file", "INPUT0=-", stdin=content.encode()) == [["é\n\nb\u2028c"]]
    assert data("texts", "--binary-file", "INPUT0=-", stdin=content.encode()) == [[content]]


def test_blank_lines_at_the_end_are_no_rows(data, refusal):
    assert data("texts", "--lines", "INPUT0=-", stdin=b"a \n\n  \n") == [["a "]]
    assert "no lines" in refusal("texts", "--lines", "INPUT0=-", stdin=b"\n")


def test_text_is_never_interpreted(data):
    arguments = [f"--text=INPUT0={text}" for text in ["-", "[1]", "a=b", "\udcff"]]
    assert data("identity_bytes", *arguments) == ["-", "[1]", "a=b", {"base64": "/w=="}]


def test_what_may_be_left_out(data):
    assert data("batching", "-i", "INPUT0=[1, 2]") == [[1, 2]]
    assert data("optional", "-i", "INPUT0=3") == [3]
    assert data("sequence", "-i", "INPUT0=3") == [[3]]


def test_a_whole_number_written_as_a_fraction_is_exact(data):
    assert data("identity_int64", "-i", "INPUT0=[9007199254740993.0, 1e3]") == [2**53 + 1, 1000]


@pytest.mark.parametrize(
    ("model", "content", "cause"),
    [
        ("identity_int8", b"[1, 128]", "element 1 is 128"),
        ("identity_int32", b"[1.5]", "1.5"),
        ("identity_int32", b"[1.00000000000000000001]", "1.00000000000000000001"),
        ("identity_int32", b"[1e999999999]", "cannot hold"),
        ("identity_int32", b"[NaN]", "NaN"),
        ("identity_bool", b"[2]", "cannot hold"),
        ("identity_fp64", b"[1e400]", "1E+400"),
        ("identity_fp16", b"[70000.5]", "cannot hold"),
        ("identity", b"[true]", "element 0 is true"),
        ("identity", b'["1"]', '"1"'),
        ("identity", b"[null]", "null"),
        ("identity", b"[1, [2]]", "not all of one length"),
        ("identity", b"[[1], [2]]", "shape [2, 1]"),
        ("identity", b"[1,", "line 1 column 4"),
        ("identity", b"", "neither .npy nor valid JSON"),
        ("identity", b"[" * 100_000, "nested too deeply"),
        ("identity_bytes", b"[1]", "BYTES cannot hold"),
        ("identity_bytes", b'["\\ud800"]', "INPUT0"),
        ("identity_bytes", npy(numpy.array([1.0])), "INPUT0"),
        ("identity_bytes", npy(numpy.array([b"a"], object)), "allow_pickle"),
        ("identity_uint8", npy(numpy.array([-1])), "-1"),
        ("identity", npy(numpy.array([1j])), "complex"),
        ("identity", npy(numpy.zeros(9))[:-8], "cannot read"),
        ("identity", npy(numpy.zeros(9), numpy.savez), "archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_values(refusal, model, content, cause):
    assert cause in refusal(model, "-i", "INPUT0=-", stdin=content)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "no model 'absent'; the repository has 'bad_backend'"),
        ("identity", "'INPUT0' (FP32 [-1]): it is required"),
        ("identity -i x=1", "no input 'x'; it has 'INPUT0'"),
        ("identity -i INPUT0=1 -i INPUT0=2", "twice"),
        ('identity --inputs {"INPUT0":1,"INPUT0":2}', "twice"),
        ("identity --inputs [1]", "JSON object"),
        ("identity -i INPUT0=x.npy", "'x.npy' is neither a file nor JSON"),
        ("identity -i INPUT0=[1,", "not valid JSON"),
        ("identity -t INPUT0=NaN", "numbers, not text"),
        ("identity -i INPUT0=1 --output x", "'OUTPUT0'"),
        ("identity -i INPUT0=1 --model-version 9", "9"),
        ("pair -i INPUT0=- -i INPUT1=-", "only once"),
        ("texts --lines INPUT0=absent", "No such file"),
        ("texts --lines INPUT0=-", "not UTF-8"),
        ("raises -i INPUT0=1", "ValueError: no good"),
    ],
)
def test_failures(refusal, arguments, cause):
    message = refusal(*arguments.split(), stdin=b"\xff")
    assert cause in message
    assert "Traceback" not in message


def test_wrong_usage_and_wrong_folders(refusal, shell_repository):
    assert "NAME=VALUE" in refusal("identity", "-i", "x.npy", status=2)
    assert "not a folder" in refusal("identity", repository="absent")
    assert "one model's folder" in refusal("identity", repository=shell_repository / "identity")


def test_a_config_that_does_not_parse(command):
    # Triton's protobuf library writes a line of its own first.
    message = command("infer", "bad_syntax", status=1).err.splitlines()[-1]
    assert message.startswith("tritonbind infer: error: ")
    assert "line 2" in message


def test_verbose_keeps_the_traceback(command):
    assert "model.py" in command("infer", "raises", "-i", "INPUT0=1", "-v", status=1).err


def test_parameters(responses):
    given = {"count": "3", "flag": "true", "word": "007", "digits": '"3"'}
    arguments = [f"--parameter={name}={value}" for name, value in given.items()]
    echoed = responses("echo", "-i", "INPUT0=1", *arguments)[0]["parameters"]
    assert [echoed[name] for name in given] == [3, True, "007", "3"]


def test_a_stream_that_fails_keeps_what_came_before(command):
    arguments = "stream -i INPUT0=1 --output INDEX -p error_code=1 -p error_after=2"
    out = command("infer", *arguments.split(), status=1).out
    assert out == "INDEX INT32 [1]: [0]\nINDEX INT32 [1]: [1]\n"


def test_a_saved_stream_has_a_file_for_each_response(command, refusal):
    command("infer", "stream", "-i", "INPUT0=1", "--save", "out")
    assert [numpy.load(file).item() for file in sorted(Path("out").glob("INDEX.*"))] == [0, 1, 2]
    assert "exists" in refusal("stream", "-i", "INPUT0=2", "--save", "out")
    assert [numpy.load(file).item() for file in Path("out").glob("OUTPUT0.*")] == [1, 1, 1]


def test_output_names_stay_inside_the_folder(command):
    command("infer", "odd_names", "-i", "INPUT0=1", "--save", "out")
    files = list(Path().rglob("*.npy"))
    assert {file.parent for file in files} == {Path("out")}
    assert sorted(numpy.load(file).item() for file in files) == [0, 1, 2]
