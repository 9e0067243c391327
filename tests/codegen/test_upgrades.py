"""`update` binds what it safely can, asks about the rest, and stops on a break."""

import re
import shlex
import tarfile
from pathlib import Path

from tests.codegen.checkouts import in_c
from tests.codegen.headers import expand

# Declarations for which no rule is safe, and what the question says.
UNDECIDED = {
    "void T_A1(T_InferenceTraceReleaseFn_t fn);": "[functions.T_A1] hand_written",
    "typedef void (*T_BareFn_t)(int n); void T_A2(T_BareFn_t fn);": "has no trampoline",
    "typedef void (*T_GoFn_t)(void* p); void T_A3(T_GoFn_t fn);": "no evident userp",
    "typedef void (*T_A4)(int* ids, void* p);": "parameters.ids.direction",
    "void* T_A5(void);": "[functions.T_A5] hand_written",
    "T_Message* T_A6(void);": "[functions.T_A6] hand_written",
    "void T_A7(int from, int from_);": "called from_",
    "void T_A8Free(T_Metric* metric);": "may delete",
    "const char* T_A9(size_t* size);": "may have a length and no NUL",
    "void T_B1(char* buffer);": "set parameters.buffer.capacity",
    "void T_B2(uint8_t* uuid);": "set parameters.uuid.capacity",
    "void T_B3(int64_t* shape);": "set parameters.shape.capacity",
    "void T_B4(float* scores);": "set parameters.scores.capacity",
    "void T_B5(const double* x);": "set parameters.x.capacity",
    "void T_B6(int32_t* ids, uint64_t* count);": 'parameters.ids.length = "count"',
    "void T_B7(uint64_t* count, int32_t* id);": 'parameters.id.length = "count"',
    "void T_B8(int* id, size_t limit);": 'parameters.id.capacity = "limit"',
    "void T_B9(size_t count, bool all, int* id);": 'parameters.id.capacity = "count"',
    "void T_C1(const char** names, int n);": 'parameters.names.length = "n"',
    "void T_C2(T_Message** message, size_t* count);": "may be an array of T_Message",
    "typedef unsigned char T_Byte; void T_C3(T_Byte* value);": "parameters.value.capacity",
    "typedef struct { int x; } T_Point; void T_C4(T_Point* point);": "parameters.point.direction",
    "void T_C5(const T_Point* point, size_t n);": 'parameters.point.length = "n"',
    "typedef struct { const char* name; } T_C6;": "fields.name.address",
    "typedef struct { long dims[8]; int dim_count; } T_C7;": 'fields.dims.length = "dim_count"',
    "typedef struct { T_GoFn_t go; } T_C8;": "field go has type T_GoFn_t",
    "typedef enum { T_UP,\n#ifdef WITH_GPU\nT_GPU,\n#endif\nT_DOWN } T_C9;": "WITH_GPU defined",
    "void T_D1(int32_t value[4]);": "parameters.value.capacity = 4",
    "void T_D2(double value[]);": "set parameters.value.capacity",
    "void T_D3(uint32_t num_gpus, uint64_t* free_bytes);": 'free_bytes.capacity = "num_gpus"',
    "void T_D4(T_Point* stats);": 'its direction to "out"',
}
# Those that no rule can bind.
UNBINDABLE = {
    "T_Either": "typedef union { int a; float b; } T_Either;",
    "T_Choose": "void T_Choose(T_Either* either);",
    "T_Printf": "void T_Printf(const char* format, ...);",
    "T_COUNT": "extern int T_COUNT;",
    "T_SQUARE": "#define T_SQUARE(x) ((x) * (x))",
    "acme_reset": "void acme_reset(void);",
    "T_OnGpu": "#ifdef WITH_GPU\nvoid T_OnGpu(void);\n#endif",
}


def test_what_is_asked_about_is_not_guessed_and_blocks_nothing(copy):
    copy.declare("\n".join([*UNDECIDED, "void T_Fine(void); void T_Uses(T_C6 c);"]))

    blocks = copy.questions("--accept").split("# tritonserver.toml: ")

    fates = copy.fates()
    for declaration, phrase in UNDECIDED.items():
        name = expand(re.findall(r"T_[A-D]\d\w*", declaration)[-1])
        (block,) = (each for each in blocks if each.startswith(f"{name}:"))
        assert expand(phrase) in " ".join(block.replace("\n# ", " ").split())
        assert fates[name] == "asked about"
        assert name not in copy.files()["native/tritonserver_bindings.cpp"]
    assert (fates[expand("T_Fine")], fates[expand("T_Uses")]) == ("generated", "asked about")
    assert "fine() -> None" in copy.stubs()
    check = copy.run("check")
    assert (check.status, check.out.splitlines()[0]) == (1, "generated/ is up to date")


def test_what_cannot_be_bound_is_left_out_by_a_rule(copy):
    copy.declare("\n".join([*UNBINDABLE.values(), "void T_Fine(void);"]))
    copy.edit("headers/tritonserver.h", "", "void T_Mangled(void);")
    copy.edit("headers/tritonbackend.h", "", in_c("extern int TRITONBACKEND_N;"))
    names = [*map(expand, UNBINDABLE), expand("T_Mangled"), "TRITONBACKEND_N"]
    assert copy.questions().count("[left_out.") == len(names)
    assert "fine() -> None" in copy.stubs()

    assert copy.update("--accept").status == 0

    fates = copy.fates()
    assert {fates[name] for name in names} == {"left out"}
    assert copy.run("check").status == copy.run("drift", copy.root / "headers").status == 0


def test_older_releases_still_pass_after_an_upgrade_that_was_not_all_read(copy):
    copy.declare("\n".join(UNBINDABLE.values()))
    copy.declare("bool* __restrict live", instead_of="bool* live")
    assert (
        copy.update("--accept", "--release=r39.01", "--waive", expand("T_ServerIsLive")).status == 0
    )

    result = copy.run("drift", "r24.10", "--fail-on=breaking")

    assert result.status == 0, result.out
    assert expand("unavailable  T_Either: declaration added in r39.01") in result.out


def test_an_array_parameter_has_the_room_that_it_is_declared_with(copy):
    copy.declare("void T_Mix(const float weights[], size_t n, int32_t sums[4]);")
    rule = 'parameters.weights.length = "n"\nparameters.sums.capacity = 4'
    copy.add_rule(f"[functions.T_Mix]\n{rule}")
    assert copy.update().status == 0
    assert "mix(weights: Sequence[float]) -> tuple[int, ...]" in copy.stubs()

    copy.declare("sums[8]", instead_of="sums[4]")

    copy.assert_stops("--waive T_Mix", "parameters.sums.capacity = 8")


def test_leaving_out_a_type_leaves_out_what_uses_it(copy):
    copy.declare("typedef struct { int x; } T_Point; typedef T_Point T_Dot; T_Dot T_Origin(void);")
    copy.add_rule('[left_out.T_Point]\nreason = "Nobody needs it."')
    assert copy.update().status == 0
    assert expand("| `T_Origin` |  | left out |  | It uses T_Dot. |") in copy.files()["report.md"]


def test_a_rule_says_which_macros_no_library_is_built_with(copy):
    copy.declare("typedef enum { T_BUS_A,\n#ifdef WITH_GPU\nT_BUS_GPU,\n#endif\nT_BUS_B } T_Bus;")
    copy.edit(
        "codegen/rules/tritonserver.toml", "bind = true", 'bind = true\nundefined = ["WITH_GPU"]'
    )
    assert copy.update().status == 0
    assert "Bus.B = 1" in copy.stubs()


def waivers(message):
    return shlex.split(re.search(r"^  (--waive .*)", message, re.MULTILINE)[1])


def test_a_renumbered_enumerator_stops_until_it_is_acknowledged(copy):
    copy.declare("T_PARAMETER_BYTES = 5,", instead_of="T_PARAMETER_BYTES = 4,")
    copy.declare("void T_Fine(int n);")
    options = waivers(copy.assert_stops("breaks programs", options=["--accept"]))
    assert options == ["--waive", expand("T_PARAMETER_BYTES")]

    result = copy.update(*options)

    assert result.status == 0
    assert expand("breaking  T_PARAMETER_BYTES") in result.out
    assert (
        "Python API: 1 removed or changed, 1 added\n"
        "  - capi.ParameterType.BYTES = 4\n"
        "  + capi.ParameterType.BYTES = 5\n"
        "  + capi.fine(n: int) -> None\n"
    ) in result.out


def test_an_addition_that_renames_something_in_python_is_a_break(copy):
    copy.declare("typedef enum { T_GEAR_MODE_LOW } T_GearMode;")
    assert copy.update().status == 0
    copy.declare("T_GEAR_MODE_LOW, T_GEAR_NEUTRAL", instead_of="T_GEAR_MODE_LOW")
    result = copy.update()
    assert (result.status, waivers(result.err)) == (2, ["--waive", expand("T_GEAR_MODE_LOW")])
    assert "0 breaking" in result.out
    assert "  - capi.GearMode.LOW = 0\n" in result.out


def test_a_removed_function_takes_one_waiver(copy):
    header = copy.root / "headers/tritonserver.h"
    header.write_text(re.sub(expand(r"\w+\* T_ServerIsLive\([^;]*;"), "", header.read_text()))
    options = waivers(copy.assert_stops(options=["--accept"]))
    assert options == ["--waive", expand("T_ServerIsLive")]
    assert "  - capi.Server.is_live() -> bool\n" in copy.update("--accept", *options).out
    assert copy.run("check").status == 0


def test_snapshots_and_rules_of_format_1_keep_opening(copy):
    before = copy.stubs(), copy.fates()
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        for member in archive:
            (copy.root / member.name).write_bytes(archive.extractfile(member).read())

    result = copy.run("generate")

    assert result.status == 0, result.out + result.err
    names = [{re.match(r"[\w.]+", line)[0] for line in each} for each in (before[0], copy.stubs())]
    assert names[0] - {"_AllocatorUserp", "_BufferUserp"} == names[1]
    assert copy.fates() == before[1]
    # They name no C++ that is gone.
    assert copy.run("check").status == 0
    bindings = copy.files()["native/tritonserver_bindings.cpp"]
    for name in re.findall(r'#include "(\w+/.+)"', bindings):
        assert (copy.root / "src/native" / name).is_file()
