import json
import os
import shutil

import pytest

from tests.codegen.headers import (
    FIRST_BODY_LINE,
    GENERATED_HEADERS,
    ROOT,
    SNAPSHOTS,
    STEMS,
    expand,
    run_python,
    write_header,
)

BASE = """
struct T_Box;
#define T_LIMIT 8
typedef uint32_t T_Id;
struct T_Point { int x; short y; };
union T_Any { int a; float b; };
void T_Sum(int* total);
typedef enum { T_INT, T_BYTES } T_Kind;
typedef void (*T_DoneFn_t)(uint32_t flags);
int T_Resize(T_Box* box, size_t width, size_t height);
"""


@pytest.fixture
def drift(codegen, tmp_path):
    """Compare BASE, at API 1.5, with a copy that has one edit."""

    def run(old, new, *options, version=(1, 5)):
        assert old in BASE
        baseline = write_header(tmp_path / "old.h", BASE, version=(1, 5))
        header = write_header(tmp_path / "new.h", BASE.replace(old, new, 1), version=version)
        return codegen("drift", header, "--against", baseline, *options)

    return run


@pytest.mark.parametrize(
    ("old", "new", "severity", "kind", "name"),
    [
        ("", "struct T_Bag;", "additive", "handle_added", "T_Bag"),
        ("", "void T_Go(void);", "additive", "function_added", "T_Go"),
        ("", "typedef enum { T_ON } T_Mode;", "additive", "enum_added", "T_Mode"),
        ("", "typedef void (*T_GoFn_t)(void);", "additive", "callback_added", "T_GoFn_t"),
        ("", "extern int T_Count;", "additive", "unsupported", "T_Count"),
        ("T_BYTES", "T_BYTES, T_REAL", "additive", "enumerator_added", "T_REAL"),
        ("width", "columns", "additive", "parameter_renamed", "T_Resize"),
        (", T_BYTES", "", "breaking", "enumerator_removed", "T_BYTES"),
        ("T_BYTES", "T_BYTES = 7", "breaking", "value_changed", "T_BYTES"),
        ("int T_Resize", "// ", "breaking", "function_removed", "T_Resize"),
        ("int T_Resize", "bool T_Resize", "breaking", "return_type_changed", "T_Resize"),
        ("size_t width", "uint64_t width", "breaking", "parameter_type_changed", "T_Resize"),
        ("uint32_t flags", "int flags", "breaking", "parameter_type_changed", "T_DoneFn_t"),
        (", size_t height", "", "breaking", "parameters_changed", "T_Resize"),
        (
            "width, size_t height",
            "height, size_t width",
            "breaking",
            "parameters_changed",
            "T_Resize",
        ),
        ("height", "height, ...", "breaking", "unsupported", "T_Resize"),
        ("T_Box* box", "const T_Box* box", "additive", "parameter_type_changed", "T_Resize"),
        ("uint32_t flags", "T_Id flags", "additive", "parameter_type_changed", "T_DoneFn_t"),
        ("int* total", "const int* total", "breaking", "parameter_type_changed", "T_Sum"),
        ("int T_Resize", "[[deprecated]] int T_Resize", "additive", "deprecated", "T_Resize"),
        ("T_BYTES", "T_BYTES [[deprecated]]", "additive", "deprecated", "T_BYTES"),
        (
            "void T_Sum(int* total);",
            '} void T_Sum(int* total); extern "C" {',
            "breaking",
            "linkage_changed",
            "T_Sum",
        ),
        ("T_LIMIT 8", "T_LIMIT 9", "breaking", "value_changed", "T_LIMIT"),
        ("uint32_t T_Id", "uint16_t T_Id", "breaking", "typedef_changed", "T_Id"),
        ("int x;", "float x;", "breaking", "field_type_changed", "T_Point.x"),
        ("short y;", "short y, z;", "breaking", "field_added", "T_Point.z"),
        ("float b;", "double b;", "breaking", "unsupported", "T_Any"),
        (
            "\nint T_Resize",
            "\n#ifdef _WIN32\nint T_Win();\n#endif\nint T_Resize",
            "breaking",
            "unsupported",
            "#ifdef _WIN32",
        ),
        ("T_Box;", "T_Box { int a; };", "breaking", "kind_changed", "T_Box"),
        ("struct T_Box", "struct [[deprecated]] T_Box", "additive", "deprecated", "T_Box"),
        ("T_Kind", 'T_Kind [[deprecated("a = b")]]', "additive", "deprecated", "T_Kind"),
        ("int x", "int x [[deprecated]]", "additive", "deprecated", "T_Point.x"),
        ("int T_Resize", "[[nodiscard]] int T_Resize", "additive", "unread", "T_Resize"),
        ("total)", "total) __attribute__((nonnull))", "breaking", "unread", "T_Sum"),
        ("int* total", "int* __restrict total", "breaking", "unread", "T_Sum"),
        ("enum {", "enum __attribute__((flag_enum)) {", "breaking", "unread", "T_Kind"),
        ("enum {", "enum : int {", "breaking", "unread", "T_Kind"),
        ("total)", "total) __attribute__((novel(1)))", "breaking", "unread", "tritonserver.h"),
        ("", "#pragma weak T_Sum", "breaking", "unread", "tritonserver.h"),
        ("int* total", "int total[2]", "breaking", "parameter_type_changed", "T_Sum"),
        ("union", "// ", "breaking", "declaration_removed", "T_Any"),
    ],
)
def test_each_change_is_named_and_classed(drift, old, new, severity, kind, name):
    result = drift(old, new, "--format", "json")
    report = json.loads(result.out)
    found = [(each["severity"], each["kind"], each["name"]) for each in report["changes"]]
    assert found == [(severity, kind, expand(name))]
    assert (result.status, report[severity]) == (1, 1)
    assert report["version_not_bumped"] == (kind != "parameter_renamed")
    assert drift(old, new, "--fail-on", "breaking").status == (severity == "breaking")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "/// A comment.\n"),
        ("T_Box* box,", "struct T_Box\n  *box ,"),
        ("size_t width", "const size_t width"),
        ("T_INT, T_BYTES", "T_BYTES = 1, T_INT = 0"),
        ("enum {", "enum some_tag {"),
        ("T_LIMIT 8", "T_LIMIT (1 << 3)"),
        ("{ int a; float b; }", "{\n  int a;  // whole\n  float b;\n}"),
        ("", "#include <stdio.h>\n#include <inttypes.h>"),
        ("", "#if defined(_MSC_VER)\n#define T_API __declspec(dllimport)\n#endif"),
    ],
)
def test_spelling_is_not_drift(drift, old, new):
    result = drift(old, new)
    assert (result.status, result.out) == (0, "tritonserver.h: no drift (API 1.5)\n")


def found(result):
    changes = json.loads(result.out)["changes"]
    return [(each["severity"], each["name"], each["description"]) for each in changes]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("void T_F(int* a, int* b) T_API(1);", "void T_F(int* a, int* b) T_API(2);"),
        ("void T_F(int* __restrict a, int* b);", "void T_F(int* a, int* __restrict b);"),
        ("void T_F(int* a, int* b, ...) T_API(1);", "void T_F(int* a, int* b, ...) T_API(2);"),
    ],
)
def test_what_is_not_read_is_compared_all_the_same(codegen, tmp_path, old, new):
    macro = "#define T_API(n) __attribute__((nonnull(n)))\n"
    old, new = (write_header(tmp_path / name, macro + it) for name, it in (("a", old), ("b", new)))
    assert codegen("drift", old, "--against", old).status == 0
    changes = found(codegen("drift", new, "--against", old, "--format=json"))
    assert {each[:2] for each in changes} == {("breaking", expand("T_F"))}


def test_swapped_fields_are_breaking(drift):
    assert found(drift("int x; short y;", "short y; int x;", "--format=json")) == [
        ("breaking", expand("T_Point.x"), "offset changed from 0 to 4"),
        ("breaking", expand("T_Point.y"), "offset changed from 4 to 0"),
    ]


def test_a_conditional_enumerator_is_seen_with_or_without_its_macro(drift):
    edit = "T_BYTES", "\n#ifdef TRITON_ENABLE_GPU\nT_CUDA,\n#endif\nT_BYTES", "--format=json"
    for options, prefix in ((), "with -DTRITON_ENABLE_GPU, "), (["-DTRITON_ENABLE_GPU"], ""):
        assert found(drift(*edit, *options)) == [
            ("breaking", expand("T_BYTES"), f"{prefix}value changed from 1 to 2"),
            ("additive", expand("T_CUDA"), f"{prefix}enumerator added: 1"),
        ]


@pytest.mark.parametrize(
    ("condition", "options", "is_read"),
    [
        ("#if defined(A) && defined(B)", [], True),
        ("#ifndef A\n#else", [], True),
        ("#if LEVEL > 3", [], False),
        ("#if LEVEL > 3", ["-D", "LEVEL=4"], True),
        ("#ifdef GPU\n#include <cuda.h>", [], False),
    ],
)
def test_a_block_is_read_or_named(drift, condition, options, is_read):
    result = drift("", f"{condition}\nvoid T_Go(void);\n#endif", "--fail-on=breaking", *options)
    assert (expand("T_Go: ") in result.out, "not read" in result.out) == (is_read, not is_read)
    assert result.status == (not is_read)


def test_types_from_an_included_library_are_compared_as_far_as_they_are_used(codegen, tmp_path):
    body = "#include <vendor.h>\nvoid T_Use(stream_t stream);"
    for side, text in ("old", "typedef long stream_t;"), ("new", "typedef int stream_t, other_t;"):
        write_header(tmp_path / side / "api.h", body)
        (tmp_path / side / "vendor.h").write_text(text)
    result = codegen(
        "drift", tmp_path / "new/api.h", "--against", tmp_path / "old/api.h", "--format=json"
    )
    assert [each[:2] for each in found(result)] == [("breaking", "stream_t")]
    alone = write_header(tmp_path / "api.h", body)
    assert codegen("drift", alone, "--against", alone).status == 2
    assert codegen("drift", alone, "--against", alone, "-I", tmp_path / "old").status == 0


def test_one_change_can_be_waived(drift):
    edit = "T_INT, T_BYTES", "T_INT = 5, T_BYTES", "--fail-on=breaking"
    waivers = [f"--waive={expand(name)}" for name in ("T_INT", "T_BYTES", "T_GONE")]
    assert drift(*edit, waivers[0]).status == 1
    result = drift(*edit, *waivers)
    assert result.status == 0
    assert expand("  waived  T_INT: value changed from 0 to 5\n") in result.out
    assert expand("Nothing to waive: T_GONE") in result.out


def test_annotations_have_the_file_and_line_and_keep_text_as_text(codegen, tmp_path):
    old = write_header(tmp_path / "old.h", '#define T_A "a"\ntypedef enum {\nT_X,\nT_Y } T_E;')
    body = '#define T_A "5%\\n::error::x"\ntypedef enum {\nT_X } T_E;'
    new = write_header(tmp_path / os.fsdecode(b"a,b\n\xe9") / "new.h", body)
    file = f"{tmp_path}/a%2Cb\\n\\udce9/new.h"
    lines = codegen("drift", new, "--against", old, "--format=github").out.splitlines()
    assert [each for each in lines if each.startswith("::")] == [
        expand(
            f"::error file={file},line={FIRST_BODY_LINE + 2},title=breaking%3A T_Y::"
            "enumerator removed; breaks callers"
        ),
        expand(
            f"::error file={file},line={FIRST_BODY_LINE},title=breaking%3A T_A::"
            'value changed from "a" to "5%25\\n::error::x"; breaks callers'
        ),
    ]


def test_a_folder_is_read_through_links_and_what_it_lacks_is_named(codegen, tmp_path):
    (tmp_path / "include").symlink_to(GENERATED_HEADERS)
    (tmp_path / "loop").symlink_to(tmp_path)
    *reports, note = codegen("drift", tmp_path).out.splitlines()
    assert [each.split(" (")[0] for each in reports] == [f"{s}.h: no drift" for s in sorted(STEMS)]
    assert note == "Not compared: grpc_service.proto, model_config.proto."


def test_text_report_of_an_inserted_enumerator(drift):
    assert drift("T_BYTES", "T_REAL, T_BYTES").out == expand(
        "tritonserver.h: 1 breaking, 1 additive (API 1.5)\n"
        "  breaking  T_BYTES: value changed from 1 to 2\n"
        "    breaks callers\n"
        "  additive  T_REAL: enumerator added: 1\n"
        "The API changed but its version did not: both say 1.5.\n"
    )


def test_markdown_report_escapes_c(drift):
    result = drift("T_Box* box", "T_Box** box", "--format", "markdown", version=(1, 6))
    assert result.out.strip() == expand(
        "## tritonserver.h: 1 breaking, 1 additive (API 1.5 to 1.6)\n\n"
        "| Class | Declaration | Change | Affects |\n|---|---|---|---|\n"
        r"| **breaking** | `T_Resize` | type of parameter box changed from T_Box\* to T_Box\*\* |"
        " breaks callers |"
        "\n| additive | `T_API_VERSION` | version changed from 1.5 to 1.6 |  |"
    )


@pytest.mark.parametrize(("version", "status"), [((1, 10), 0), ((1, 4), 1), ((2, 0), 1)])
def test_only_a_higher_minor_version_is_additive(drift, version, status):
    result = drift("", "", "--fail-on", "breaking", version=version)
    assert result.status == status
    assert ("older than the baseline" in result.out) == (version == (1, 4))


@pytest.mark.parametrize("stem", STEMS)
def test_our_declarations_have_no_drift(codegen, stem):
    header = GENERATED_HEADERS / f"{stem}.h"
    assert codegen("drift", header).status == 0
    assert codegen("drift", header, "--against", SNAPSHOTS / f"{stem}.json").status == 0


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "the folder has none of"),
        (lambda path: path.write_text("\n"), "empty"),
        (lambda path: path.write_text("<html>404</html>"), "not a Triton API header"),
        (lambda path: path.write_bytes(bytes(range(256))), "not a Triton API header"),
        (lambda path: write_header(path, "", prefix="TRITONTOY"), "tritontoy.h is not bound"),
        (lambda path: write_header(path, "", version=(1, "NEXT")), "MINOR is not a number"),
        (lambda path: write_header(path, "oops;"), f"input.h:{FIRST_BODY_LINE}: "),
    ],
)
@pytest.mark.parametrize("command", ["drift", "update"])
def test_bad_input_gives_one_line_and_status_2(codegen, tmp_path, command, prepare, message):
    shutil.copytree(SNAPSHOTS, tmp_path / "generated/snapshots")
    (tmp_path / "codegen").mkdir()
    (tmp_path / "codegen/rules").symlink_to(ROOT / "codegen/rules")
    path = tmp_path / "input.h"
    prepare(path)
    result = codegen(command, path, "--root", tmp_path)
    (line,) = result.err.splitlines()
    assert (result.status, result.out) == (2, "")
    assert str(path) in line
    assert message in line


def test_different_headers_are_not_compared(codegen, tmp_path):
    header = write_header(tmp_path / "api.h", BASE)
    result = codegen("drift", header, "--against", SNAPSHOTS / "tritonbackend.json")
    assert result.status == 2
    assert "cannot compare a tritonserver.h with a tritonbackend.h" in result.err


@pytest.mark.parametrize(
    ("missing", "status", "message"),
    [
        ("jinja2", 1, ""),
        ("clang", 2, "it drift: error: libclang is missing: pip install 'tritonbind[codegen]'\n"),
    ],
)
def test_drift_as_laid_out_in_a_wheel(tmp_path, missing, status, message):
    shutil.copytree(ROOT / "codegen", tmp_path / "site/package/_codegen")
    shutil.copytree(SNAPSHOTS, tmp_path / "site/package/_codegen/snapshots")
    script = (
        f"import sys; sys.modules[{missing!r}] = None; from package._codegen import cli;"
        "sys.exit(cli.drift_main(sys.argv[1:], 'it drift'))"
    )
    result = run_python("-c", script, write_header(tmp_path / "api.h", ""), cwd=tmp_path / "site")
    assert (result.returncode, result.stderr) == (status, message)
    assert ("TRITONSERVER_ServerNew: function removed" in result.stdout) == (status == 1)
