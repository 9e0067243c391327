import pytest

from codegen.errors import CodegenError
from codegen.facts.snapshot import Enum, Enumerator, Function, Parameter, Snapshot
from codegen.parse.header import parse
from tests.codegen.headers import FIRST_BODY_LINE, expand, header_text, parse_body, write_header

TYPES = "struct T_Box; typedef enum T_colour_enum { T_RED } T_Colour; typedef void (*T_Fn_t)(int);"
SAMPLE = """
struct T_Box;
// Paints.
typedef enum T_colour_enum { T_RED = -1, T_GREEN, T_BLUE = 1 << 4, T_NAVY = T_BLUE } T_Colour;
typedef bool (*T_VisitFn_t)(struct T_Box* box, size_t* seen);
struct T_Box* T_BoxNew(const char* label);
void T_Reset(void);
"""


def test_every_kind_of_declaration(tmp_path):
    header = parse_body(tmp_path, SAMPLE, version=(2, 17), prefix="TRITONTOY")
    values = {"RED": -1, "GREEN": 0, "BLUE": 16, "NAVY": 16}
    visit = (Parameter("box", "TRITONTOY_Box*", "in"), Parameter("seen", "size_t*", "out"))
    assert header.unsupported == ()
    assert header.snapshot == Snapshot(
        header="tritontoy.h",
        prefix="TRITONTOY",
        api_version=(2, 17),
        handles=("TRITONTOY_Box",),
        enums=(
            Enum(
                "TRITONTOY_Colour",
                tuple(Enumerator(f"TRITONTOY_{name}", value) for name, value in values.items()),
            ),
        ),
        callbacks=(Function("TRITONTOY_VisitFn_t", "bool", visit),),
        functions=(
            Function(
                "TRITONTOY_BoxNew", "TRITONTOY_Box*", (Parameter("label", "const char*", "in"),)
            ),
            Function("TRITONTOY_Reset", "void", ()),
        ),
    )


@pytest.mark.parametrize(
    ("written", "normal", "direction"),
    [
        ("bool", "bool", "in"),
        ("size_t", "size_t", "in"),
        ("const uint64_t", "uint64_t", "in"),
        ("unsigned", "unsigned int", "in"),
        ("float", "float", "in"),
        ("char const *", "const char*", "in"),
        ("const char* const", "const char*", "in"),
        ("const char* const*", "const char* const*", "in"),
        ("const int64_t*", "const int64_t*", "in"),
        ("void*", "void*", "in"),
        ("struct T_Box*", "T_Box*", "in"),
        ("const struct T_Box**", "const T_Box**", "in"),
        ("T_Colour", "T_Colour", "in"),
        ("enum T_colour_enum", "T_Colour", "in"),
        ("T_Fn_t", "T_Fn_t", "in"),
        ("bool*", "bool*", "out"),
        ("T_Colour*", "T_Colour*", "out"),
        ("struct T_Box * *", "T_Box**", "out"),
        ("const char**", "const char**", "out"),
        ("const int64_t**", "const int64_t**", "out"),
        ("void**", "void**", "out"),
    ],
)
@pytest.mark.parametrize("name", ["class_", "class"], ids=["as C++", "as C"])
def test_type_and_direction(tmp_path, written, normal, direction, name):
    (function,) = parse_body(tmp_path, f"{TYPES} void T_F({written} {name});").snapshot.functions
    assert function.parameters == (Parameter("class_", expand(normal), direction),)


def test_unnamed_parameters_are_numbered(tmp_path):
    (function,) = parse_body(tmp_path, "void T_F(int, int given, int);").snapshot.functions
    assert [each.name for each in function.parameters] == ["arg0", "given", "arg2"]


@pytest.mark.parametrize(
    "body",
    [
        "struct T_Box; void T_F(T_Box* box);",
        "typedef struct T_Box T_Box; void T_F(T_Box* box);",
        "void T_F(struct T_Box* box);",
        'struct T_Box;; static_assert(sizeof(int) == 4, ""); void T_F(T_Box* box);',
        "struct T_Box; struct T_Box; void T_F(T_Box* box); void T_F(T_Box* box);",
        '#define T_API __attribute__((visibility("default")))\nstruct T_Box;\n'
        "T_API void T_F(struct T_Box* box) __attribute__((deprecated));",
        "#define GUARD_H\nstruct T_Box; void T_F(T_Box* box);\n#if 0\nvoid T_G();\n#endif",
    ],
)
def test_equivalent_spellings(tmp_path, body):
    assert parse_body(tmp_path, body) == parse_body(
        tmp_path, "struct T_Box; void T_F(struct T_Box* box);"
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("Paints", "Größe, 大小").encode(),
        lambda text: text.replace("MAJOR 1", "MAJOR /* Größe */ 1").encode("latin-1"),
    ],
    ids=["CRLF", "BOM", "UTF-8 comment", "Latin-1 comment"],
)
def test_encoding_and_file_name_change_nothing(tmp_path, encode):
    path = tmp_path / "my héaders" / "-copy (2).txt"
    path.parent.mkdir()
    path.write_bytes(encode(header_text(SAMPLE)))
    assert parse(path) == parse_body(tmp_path, SAMPLE)


@pytest.mark.parametrize("folder", ["flat", "include/triton/core"])
def test_backend_header_finds_the_server_header_beside_it(tmp_path, folder):
    body = '#include "triton/core/tritonserver.h"\nvoid T_Use(TRITONSERVER_Box* box);'
    backend = write_header(tmp_path / folder / "tritonbackend.h", body, prefix="TRITONBACKEND")
    with pytest.raises(CodegenError, match=rf"backend.h:{FIRST_BODY_LINE}: .*in the same folder"):
        parse(backend)

    write_header(tmp_path / folder / "tritonserver.h", SAMPLE)
    snapshot = parse(backend).snapshot
    assert (snapshot.header, snapshot.handles, snapshot.enums) == ("tritonbackend.h", (), ())
    assert [function.types for function in snapshot.functions] == [("void", "TRITONSERVER_Box*")]


def test_declarations_moved_to_an_included_file_are_kept(tmp_path):
    (tmp_path / "part.h").write_text(expand(SAMPLE))
    assert parse_body(tmp_path, '#include "part.h"') == parse_body(tmp_path, SAMPLE)


@pytest.mark.parametrize(
    ("body", "name", "reason"),
    [
        ("struct T_Pair { int a; };", "T_Pair", "struct with fields"),
        ("struct T_Pair; struct T_Pair { int a; };", "T_Pair", "struct with fields"),
        ("typedef struct { int a; } T_Pair;", "T_Pair", "struct with fields"),
        ("union T_Any { int a; };", "T_Any", "union"),
        ("void T_Log(const char* format, ...);", "T_Log", "variadic"),
        ("typedef void (*T_LogFn_t)(int, ...);", "T_LogFn_t", "variadic"),
        ("extern int T_Count;", "T_Count", "global variable"),
        ("enum { T_LIMIT = 3 };", "T_LIMIT", "anonymous enum"),
        ("enum T_Bare { T_A };", "T_Bare", "without a typedef"),
        ("typedef enum : uint8_t { T_A } T_Small;", "T_Small", "size of an int"),
        ("typedef enum {} T_Empty;", "T_Empty", "without enumerators"),
        ("void T_Each(void (*visit)(int));", "T_Each", "function pointer without a typedef"),
        ("void T_Fill(int values[4]);", "T_Fill", "'int[4]'"),
        ("void T_Ref(int& value);", "T_Ref", "'int &'"),
        ("void T_Poll(volatile int* flag);", "T_Poll", "volatile"),
        ("static inline int T_One(void) { return 1; }", "T_One", "does not export"),
        ("typedef uint64_t T_Id;", "T_Id", "typedef"),
        ("#define T_MAX_DIMS 8", "T_MAX_DIMS", "macro"),
        ("void helper(void);", "helper", "starts with TRITONSERVER_"),
        ("namespace extras { void T_F(); }", "extras", "C++"),
        ("namespace { void T_F(); }", "(unnamed)", "C++"),
    ],
)
def test_what_a_snapshot_cannot_hold_is_named(tmp_path, body, name, reason):
    header = parse_body(tmp_path, body)
    (found,) = header.unsupported
    assert (found.name, found.place) == (expand(name), f"api.h:{FIRST_BODY_LINE}")
    assert reason in found.reason
    assert header.snapshot == parse_body(tmp_path, "").snapshot


@pytest.mark.parametrize(
    ("body", "offset", "message"),
    [
        ("void T_F(widget w);", 0, "unknown type name 'widget'"),
        ("#include <cuda.h>", 0, "'cuda.h' file not found"),
        ("struct T_Box; void T_F(T_Box* box);\nvoid T_G(int;", 1, "expected ')'"),
        ("void T_F(int class);\nvoid T_G(int;", 1, "expected ')'"),
    ],
)
def test_clang_errors_give_file_and_line(tmp_path, body, offset, message):
    with pytest.raises(CodegenError) as raised:
        parse_body(tmp_path, body)
    assert str(raised.value) == f"{tmp_path / 'api.h'}:{FIRST_BODY_LINE + offset}: {message}"
