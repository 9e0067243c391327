import os
from dataclasses import replace

import pytest

from codegen.errors import CodegenError
from codegen.facts import store
from codegen.facts.snapshot import (
    Constant,
    Enum,
    Enumerator,
    Function,
    Parameter,
    Snapshot,
    Struct,
    StructField,
    Typedef,
)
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
        "T_API void T_F(struct T_Box* box);",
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
        ("struct T_Bits { int a : 3; };", "T_Bits", "bit fields"),
        ("struct T_Any { union { int a; float b; }; };", "T_Any", "unnamed members"),
        ("struct __attribute__((packed)) T_Tight { char a; int b; };", "T_Tight", "packed"),
        ("struct alignas(64) T_Wide { int a; };", "T_Wide", "aligned"),
        ("struct T_Grid { int cells[2][2]; };", "T_Grid", "'int[2]'"),
        ("union T_Any { int a; };", "T_Any", "union"),
        ("void T_Log(const char* format, ...);", "T_Log", "variadic"),
        ("typedef void (*T_LogFn_t)(int, ...);", "T_LogFn_t", "variadic"),
        ("extern int T_Count;", "T_Count", "global variable"),
        ("enum T_Bare { T_A };", "T_Bare", "without a typedef"),
        ("typedef enum : uint8_t { T_A } T_Small;", "T_Small", "size of an int"),
        ("typedef enum {} T_Empty;", "T_Empty", "without enumerators"),
        ("void T_Each(void (*visit)(int));", "T_Each", "function pointer without a typedef"),
        ("void T_Fill(int values[4][2]);", "T_Fill", "'int[2]'"),
        ("void T_Far(void) __attribute__((ms_abi));", "T_Far", "calling convention"),
        ("#define T_HAS_GPUS", "T_HAS_GPUS", "no value"),
        ("void T_Ref(int& value);", "T_Ref", "'int &'"),
        ("void T_Poll(volatile int* flag);", "T_Poll", "volatile"),
        ("static inline int T_One(void) { return 1; }", "T_One", "does not export"),
        ("#define T_TWICE(x) ((x) * 2)", "T_TWICE", "macro"),
        ("#define T_NEVER (1.0 / 0.0)", "T_NEVER", "macro"),
        ('#define T_CUT "a\\0b"', "T_CUT", "macro"),
        ("#define T_TWO 1, 2", "T_TWO", "macro"),
        ('__attribute__((visibility("hidden"))) void T_In(void);', "T_In", "does not export"),
        ("__attribute__((unavailable)) void T_Gone(void);", "T_Gone", "does not export"),
        ("#define MAX_DIMS 8", "MAX_DIMS", "starts with TRITONSERVER_"),
        ("void helper(void);", "helper", "starts with TRITONSERVER_"),
        ("namespace extras { void T_F(); }", "extras", "C++"),
        ("namespace { void T_F(); }", "(unnamed)", "C++"),
    ],
)
def test_what_a_snapshot_cannot_hold_is_named(tmp_path, body, name, reason):
    header = parse_body(tmp_path, body)
    (found,) = header.snapshot.opaque
    assert (found.name, header.places[found.name].line) == (expand(name), FIRST_BODY_LINE)
    assert reason in found.reason
    assert replace(header.snapshot, opaque=(), unread=()) == parse_body(tmp_path, "").snapshot


DATA = """
#define T_MAX_DIMS (4 * T_TWO)
#define T_TWO 2
#define T_ALL UINT64_MAX
#define T_RATIO 0.5f
#define T_NAME "hé" "ron" // a bird
enum { T_LIMIT = -3 };
static const bool T_ON = true;
typedef uint32_t T_Id;
typedef struct pair_s { char tag; T_Id ids[3]; const char* name; } T_Pair;
__attribute__((deprecated("why"))) void T_Get(struct pair_s* pair, T_Id* id);
#ifdef GPU
void T_OnGpu(void);
#endif
union T_Any { int a; };
"""


@pytest.mark.parametrize("last", ["", "void T_C(int class);"], ids=["as C++", "as C"])
def test_constants_typedefs_and_structs_are_read_and_stored(tmp_path, last):
    snapshot = parse_body(tmp_path, DATA + last).snapshot
    assert set(snapshot.constants) == {
        Constant(expand(name), type_, value)
        for name, type_, value in [
            ("T_MAX_DIMS", "int", 8),
            ("T_TWO", "int", 2),
            ("T_ALL", "unsigned long", 2**64 - 1),
            ("T_RATIO", "float", 0.5),
            ("T_NAME", "const char*", "héron"),
            ("T_LIMIT", "int", -3),
            ("T_ON", "bool", True),
        ]
    }
    assert snapshot.typedefs == (Typedef(expand("T_Id"), "uint32_t"),)
    fields = ("tag", "char", 0), ("ids", expand("T_Id"), 4, 3), ("name", "const char*", 16)
    assert snapshot.structs == (
        Struct(expand("T_Pair"), 24, 8, tuple(StructField(*f) for f in fields)),
    )
    get = snapshot.functions[0]
    assert (get.deprecated, get.cpp_linkage) == (True, False)
    assert [(it.type, it.direction) for it in get.parameters] == [
        (expand("T_Pair*"), "in"),
        (expand("T_Id*"), "out"),
    ]
    (gpu,) = snapshot.conditionals
    assert (gpu.labels, [it.name for it in gpu.changed.functions]) == (
        ("GPU",),
        [expand("T_OnGpu")],
    )
    (tmp_path / "stored.json").write_text(store.dumps(snapshot))
    assert store.load(tmp_path / "stored.json") == snapshot


def test_what_uses_an_opaque_type_is_opaque(tmp_path):
    body = """#include <stdio.h>
    union T_Any { int a; }; typedef union T_Any* T_Ref; void T_Set(T_Ref any);
    void T_Dump(FILE* file); void T_Plain(void);"""
    snapshot = parse_body(tmp_path, body).snapshot
    assert [it.name for it in snapshot.opaque] == expand("T_Any T_Ref T_Set T_Dump").split()
    assert [it.name for it in snapshot.functions] == [expand("T_Plain")]


def test_a_struct_inside_a_struct_is_read(tmp_path):
    body = "typedef struct T_Outer { struct T_Inner { int a; } inner; } T_Outer;"
    structs = parse_body(tmp_path, body).snapshot.structs
    assert [each.name for each in structs] == expand("T_Inner T_Outer").split()


def test_a_folder_with_a_latin_1_name_is_read(tmp_path):
    folder = tmp_path / os.fsdecode("Größe".encode("latin-1"))
    folder.mkdir()
    (folder / "part.h").write_text(expand(SAMPLE))
    source = parse_body(folder, '#include "part.h"')
    assert source == parse_body(tmp_path, SAMPLE)
    assert source.places[expand("T_Reset")].file == folder / "part.h"


@pytest.mark.parametrize(
    ("body", "offset", "message"),
    [
        ("void T_F(widget w);", 0, "unknown type name 'widget'"),
        ("#include <cuda.h>", 0, "'cuda.h' file not found; name its folder with -I"),
        ("struct T_Box; void T_F(T_Box* box);\nvoid T_G(int;", 1, "expected ')'"),
        ("void T_F(int class);\nvoid T_G(int;", 1, "expected ')'"),
    ],
)
def test_clang_errors_give_file_and_line(tmp_path, body, offset, message):
    with pytest.raises(CodegenError) as raised:
        parse_body(tmp_path, body)
    assert str(raised.value) == f"{tmp_path / 'api.h'}:{FIRST_BODY_LINE + offset}: {message}"
