"""`update`, `generate` and `check`, run as a maintainer would on a copy of the checkout."""

import os
import re
import subprocess
import sysconfig

import nanobind
import pytest

from codegen.facts import store
from tests.codegen.checkouts import in_c
from tests.codegen.headers import ROOT, STEMS, expand, run_python, write_header


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_committed_files_are_reproduced_without_libclang(seed):
    script = "import sys; sys.modules['clang'] = None; import codegen.__main__"
    result = run_python("-c", script, "check", env={**os.environ, "PYTHONHASHSEED": seed})
    assert result.returncode == 0, result.stdout + result.stderr


def test_updating_from_the_same_headers_changes_nothing(copy):
    before = copy.files()
    result = copy.update("--release", "r26.06")
    assert (result.status, result.out.splitlines()[-1]) == (0, "generated/ is up to date")
    assert copy.files() == before


def test_check_finds_what_generate_repairs(copy):
    before = copy.files()
    copy.edit("generated/capi.pyi", "", "# An edit.")
    (copy.root / "generated/report.md").rename(copy.root / "generated/native/old.cpp")
    damaged = copy.files()

    result = copy.run("check")
    assert (result.status, copy.files()) == (1, damaged)
    assert result.out.splitlines()[:3] == [
        "changed: generated/capi.pyi",
        "stale: generated/native/old.cpp",
        "missing: generated/report.md",
    ]
    assert copy.run("generate").status == 0
    assert copy.files() == before


def test_the_report_lists_every_declaration_and_most_are_generated(copy):
    fates = copy.fates()
    server, *others = (store.load(copy.root / f"generated/snapshots/{s}.json") for s in STEMS)
    names = set()
    for each in (server, *others):
        names.update(each.handles, (d.name for d in each.enums + each.callbacks + each.functions))
    assert set(fates) == names
    assert sum(fates[function.name] != "generated" for function in server.functions) <= 17


def test_the_report_has_a_reason_for_all_that_is_hand_written_and_nothing_left_to_do(copy):
    report = copy.files()["report.md"]
    reasons = re.findall(r"^\| `\w+` .* hand-written \| r[\d.]+ \|(.*)\|$", report, re.MULTILINE)
    assert reasons
    assert all(reason.strip() for reason in reasons)
    assert "### To " not in report


def test_check_names_what_no_cpp_defines(copy):
    copy.declare("void* T_Raw(void); void* T_Lid(T_Server* server);")
    # One is only called, and the other is a member of another class.
    for function, name in (("T_Raw", "dlsym"), ("T_Lid", "Server::get_next_response")):
        copy.add_rule(f'[functions.{function}]\nhand_written = "{name}"\nsignature = "() -> int"')
    assert copy.update().status == 0
    result = copy.run("check")
    assert result.status == 1
    assert re.findall(r"defines (\S+),", result.out) == ["dlsym", "Server::get_next_response"]


def test_two_headers_cannot_write_one_file(copy):
    (copy.root / "codegen/rules/tritonclock.toml").write_text(
        'format = 1\nnamespace = "clock"\nbind = true'
    )
    header = write_header(copy.root / "clock.h", "void T_Wind(void);", prefix="TRITONCLOCK")
    result = copy.run("update", header)
    assert result.status == 2
    assert "tritonserver.h and tritonclock.h would both write generated/capi.pyi" in result.err


def remove_function(header, name):
    header.write_text(re.sub(expand(rf"\w+\* {name}\([^;]*;"), "", header.read_text()))


@pytest.mark.parametrize(
    ("minor", "lacks", "cores"),
    [
        (30, "T_MetricObserve", "such a core"),
        (24, "T_InferenceRequestCancel", "cores from r23.10 on"),
    ],
)
def test_an_older_header_gets_one_sentence(copy, minor, lacks, cores):
    header, before = copy.root / "headers/tritonserver.h", copy.files()
    header.write_text(re.sub(r"MINOR \d+", f"MINOR {minor}", header.read_text()))
    remove_function(header, lacks)
    result = copy.update()
    assert (result.status, copy.files()) == (0, before)
    sentence = f"is older than the binding, which already loads {cores}, so nothing was changed."
    assert result.out == f"{header} {sentence}\n"


def test_a_header_that_drops_an_old_function_is_not_taken_for_older(copy):
    remove_function(copy.root / "headers/tritonserver.h", "T_ServerIsLive")
    copy.assert_stops("does not declare T_ServerIsLive")


# C declarations that need no rule, and what the stubs then say.
MECHANICAL = {
    "T_Error* T_ServerOptionsSetTurbo(T_ServerOptions* options, bool turbo);": (
        "ServerOptions.set_turbo(self, turbo: bool) -> None"
    ),
    "T_Error* T_ServerOptionsSetQuota(T_ServerOptions* o, const char* model_name, size_t size);": (
        "ServerOptions.set_quota(self, model_name: str, size: int) -> None"
    ),
    "T_Error* T_ServerLoad(T_Server* server, float window, double* load, const char** state);": (
        "Server.load(self, window: float) -> tuple[float, str]"
    ),
    "T_Error* T_ServerTopology(T_Server* server, T_Message** topology);": (
        "Server.topology(self) -> Message"
    ),
    "T_Error* T_ServerImport(T_Server* s, int from, int lambda, int self, int None);": (
        "Server.import_(self, from_: int, lambda_: int, self_: int, None_: int) -> None"
    ),
    "void T_ServerTune(T_Server* s, int class, int new, int namespace, int errno);": (
        "Server.tune(self, class_: int, new_: int, namespace_: int, errno_: int) -> None"
    ),
    "int T_ServerScore(T_Server* s, int result, int check, int lease, int without_gil, int c);": (
        "Server.score(self, result: int, check: int, lease: int, without_gil: int, c: int) -> int"
    ),
    "T_Error* T_MetricProperty(const T_Metric* metric, uint32_t index, int64_t* value);": (
        "Metric.property_(self, index: int) -> int"
    ),
    "T_Error* T_InferenceRequestSetCost(T_InferenceRequest* request, float cost);"
    "T_Error* T_InferenceRequestCost(T_InferenceRequest* request, float* cost);": (
        "InferenceRequest.cost(self) -> float"
    ),
    "T_Error* T_InferenceResponseAge(T_InferenceResponse* response, uint64_t* age);": (
        "InferenceResponse.age(self) -> int"
    ),
    "T_Error* T_ResponseAllocatorPeak(T_ResponseAllocator* allocator, uint64_t* peak);": (
        "ResponseAllocator.peak(self) -> int"
    ),
    "T_Error* T_InferenceRequestPrefer(T_InferenceRequest* request, T_DataType datatype);": (
        "InferenceRequest.prefer(self, datatype: DataType) -> None"
    ),
    "T_Error* T_InferenceTraceSetLevel(T_InferenceTrace* t, T_InferenceTraceLevel level);": (
        "InferenceTrace.set_level(self, level: InferenceTraceLevel | Literal[0]) -> None"
    ),
    "void T_Flush(void);": "flush() -> None",
    "#define T_MAX_RANK 8": "MAX_RANK: Final = 8",
    "typedef uint64_t T_ModelId; T_ModelId T_NextId(void);": "ModelId: TypeAlias = int",
    "typedef struct { T_ModelId id; T_DataType str; } T_Slot; T_Slot T_FirstSlot(void);": (
        "Slot.__init__(self, *, id: int, str_: DataType) -> None"
    ),
    "T_Error* T_InferenceRequestUse(T_InferenceRequest* request, const T_Slot* slot);": (
        "InferenceRequest.use(self, slot: Slot) -> None"
    ),
    "__attribute__((deprecated)) void T_Rewind(void);": "rewind() -> None",
    "const char* T_BuildId(unsigned short, long);": "build_id(arg0: int, arg1: int) -> str",
    "typedef enum { T_CACHE_READ_ONLY = -1, T_CACHE_READ_WRITE } T_CacheMode;": (
        "CacheMode.READ_ONLY = -1"
    ),
    "typedef enum { T_LAYOUT_2D } T_Layout; T_Layout T_LayoutOf(T_CacheMode mode);": (
        "layout_of(mode: CacheMode) -> Layout"
    ),
}

# Declarations that need a rule, whether `--accept` may write it, and what the stubs then say.
RULED = [
    (
        "struct T_Pool; T_Error* T_PoolNew(struct T_Pool** pool, size_t slots);"
        "void T_PoolDelete(struct T_Pool* pool);",
        True,
        "Pool.__init__(self, slots: int) -> None",
    ),
    (
        "T_Error* T_ServerSend(T_Server* server, size_t n, const char* data);",
        True,
        "Server.send(self, data: str) -> None",
    ),
    (
        "T_Error* T_ServerContext(T_Server* server, void** context);",
        True,
        "Server.context(self) -> int",
    ),
    ("T_Error* T_ServerClose(T_Server* server);", True, "Server.close_(self) -> None"),
    ("typedef enum { T_SEQUENCE_OPEN } T_Sequence;", True, "SequenceEnum.OPEN = 0"),
    (
        "typedef void (*T_SinkFn_t)(T_LogLevel level, const char* filename, int line,"
        "    uint64_t timestamp_us, const char* message, void* userp);"
        "T_Error* T_ServerOptionsSetLogSink(T_ServerOptions* o, T_SinkFn_t fn, void* userp);",
        True,
        "ServerOptions.set_log_sink(self, fn: SinkFn[_Userp], userp: _Userp=None) -> None",
    ),
    (
        "typedef T_DataType (*T_PickFn_t)(void* call, T_Server* result, T_RequestFlag callee);"
        "T_Error* T_InferenceRequestOnPick(T_InferenceRequest* r, void* closure, T_PickFn_t fn);",
        True,
        "PickFn: TypeAlias = Callable[[_Userp, int, RequestFlag], DataType]",
    ),
    (
        "T_Error* T_ServerPin(T_Server* server, const int32_t* cores, size_t count);",
        False,
        "Server.pin(self, cores: Sequence[int]) -> None",
    ),
    (
        "T_Error* T_ServerGpus(T_Server* server, int32_t* ids, uint64_t* count);",
        False,
        "Server.gpus(self, count: int) -> tuple[int, ...]",
    ),
    (
        "T_Error* T_InferenceRequestTag(T_InferenceRequest* r, const char** tags, int n, "
        "    const bool* shown, size_t shown_count);",
        False,
        "InferenceRequest.tag(self, tags: Sequence[str], shown: Sequence[bool]) -> None",
    ),
    (
        "T_Error* T_ServerGetOptions(T_Server* server, T_ServerOptions** options);",
        False,
        "Server.get_options(self) -> ServerOptions",
    ),
    (
        "T_Error* T_ServerApply(T_Server* server, T_Message* settings, T_Message* defaults);",
        False,
        "Server.apply(self, settings: Message, defaults: Message) -> None",
    ),
]


def test_mechanical_declarations_need_no_edit(copy):
    before = copy.stubs()
    copy.declare("\n".join(MECHANICAL))
    copy.declare("T_TYPE_FP8 = 99,\n} T_DataType;", instead_of="} T_DataType;")
    copy.declare("T_ERROR_TIMED_OUT = 99,\n} T_Error_Code;", instead_of="} T_Error_Code;")
    copy.edit("headers/tritonbackend.h", "", in_c("void TRITONBACKEND_Poke(int delete);"))

    result = copy.update("--release", "99.01")

    assert result.status == 0, result.err
    assert "TRITONSERVER_Flush: function added" in result.out
    after, files = copy.stubs(), copy.files()
    assert {*MECHANICAL.values(), "DataType.FP8 = 99", "Layout._2D = 0"} <= after
    assert all(line.startswith("__all__") for line in before - after)
    assert '@deprecated("Triton may remove it.")\ndef rewind(' in files["capi.pyi"]
    assert "class TimedOutError(TritonError)" in files["capi.pyi"]
    assert expand('.value("FP8", T_TYPE_FP8,') in files["native/tritonserver_bindings.cpp"]
    assert "| `TRITONSERVER_Flush` | `flush` | generated | r99.01 |" in files["report.md"]
    assert "TRITONBACKEND_Poke" in files["native/tritonbackend_symbols.h"]
    assert copy.run("check").status == 0
    assert copy.run("drift", copy.root / "headers").status == 0


def test_one_run_lists_every_rule_and_pasting_them_is_enough(copy):
    copy.declare("\n".join(case[0] for case in RULED))
    blocks = copy.questions()
    assert blocks.count("# tritonserver.toml: ") == len(RULED)
    assert blocks.count("No choice is safe") == sum(not is_safe for _, is_safe, _ in RULED)
    copy.add_rule(blocks)
    assert copy.update().status == 0
    assert {case[2] for case in RULED} <= copy.stubs()


def test_accept_writes_the_safe_rules_and_marks_them_for_review(copy):
    safe = [case for case in RULED if case[1]]
    copy.declare("\n".join(case[0] for case in safe))
    copy.add_rule('[functions.T_ServerSend]\nsummary = "Send."  # A remark.')
    kept = copy.rules().splitlines()
    copy.add_rule("[functions.T_Gone]\nblocking = true")
    copy.assert_stops("`update --accept` makes these edits", "Remove functions.T_Gone", "Set these")

    result = copy.update("--accept")

    assert result.status == 0, result.err
    assert {case[2] for case in safe} <= copy.stubs()
    assert set(kept) <= set(copy.rules().splitlines())
    assert "Gone" not in copy.rules()
    to_review = copy.files()["report.md"].split("### To review")[1].split("###")[0]
    assert len(re.findall(r"^- `TRITONSERVER_", to_review, re.MULTILINE)) == len(safe)
    assert copy.run("check").status == 0


def test_a_callback_may_still_be_written_by_hand(copy):
    copy.declare("typedef void (*T_IdleFn_t)(void* userp); void T_OnIdle(T_IdleFn_t fn, void* p);")
    copy.add_rule("""
        [callbacks.T_IdleFn_t]
        annotation = "Callable[[Any], object]"
        [functions.T_OnIdle]
        hand_written = "on_idle"
        signature = "(fn: IdleFn, *, userp: object = None) -> None"
    """)
    assert copy.update().status == 0
    assert "on_idle(fn: IdleFn, *, userp: object=None) -> None" in copy.stubs()


def test_wrappers_of_new_declarations_compile(copy):
    copy.declare("\n".join([*MECHANICAL, *(case[0] for case in RULED)]))
    copy.add_rule(copy.questions())
    words = r'''"Says \"\"\", \\n and */"'''
    copy.add_rule(f"[functions.T_ServerImport]\nsummary = {words}\nargs.from_ = {words}")
    assert copy.update().status == 0
    assert MECHANICAL[next(each for each in MECHANICAL if "Import" in each)] in copy.stubs()
    generated = copy.root / "generated"
    ours = [ROOT / "src/native", generated / "native", generated / "include"]
    theirs = [nanobind.include_dir(), sysconfig.get_path("include")]
    command = [os.environ.get("CXX", "c++"), "-std=gnu++17", "-fsyntax-only", "-Wall", "-Werror"]
    command.append("-fvisibility=hidden")
    command += [*(f"-I{path}" for path in ours), *(f"-isystem{path}" for path in theirs)]
    command.append(generated / "native/tritonserver_bindings.cpp")
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("rule", "phrase"),
    [
        ("[functions.T_Gone]\nblocking = true", "does not declare T_Gone"),
        ('[handles.T_Gone]\nsummary = ""', "does not declare T_Gone"),
        ("[enums.T_Gone]", "does not declare T_Gone"),
        ("[functions.T_Go]\nparameters.gone.path = true", "no parameter of it: gone"),
        ('[functions.T_Go]\nreached_by = "x"\nparameters.n.path = true', "remove its parameters"),
        ('[enums.T_Gear]\nprefix = "GONE_"', "no enumerator of it: GONE_"),
        ('[enums.T_Gear]\nexceptions.GONE = "E"', "no enumerator of it: GONE"),
        ('[enums.T_Gear]\nprefix = "T_GEAR_"', "T_GEAR_LOW and T_LOW would both be called LOW"),
        ("[functions.T_Go]\nblocks = true", "functions.T_Go.blocks is not a rule key"),
        ('[functions.T_Go]\nblocking = "yes"', "functions.T_Go.blocking must be of type bool"),
        ('[functions.T_Go]\nparameters.n.direction = "up"', "must be 'in' or 'out'"),
        (
            '[callbacks.T_GoFn_t]\nscope = "once"\nuntil = "T_GoFn_t"',
            "needs exactly one of scope, until and held_by",
        ),
        ('[callbacks.T_GoFn_t]\nuserp = "n"\nscope = "once"', "its userp, n, is no void*"),
        ('[callbacks.T_GoFn_t]\nuserp = "p"\nuntil = "T_Gone"', "does not declare T_Gone"),
        ('[callbacks.T_GoFn_t]\nuserp = "p"\nheld_by = "T_Server"', "is not given the T_Server"),
        ('[left_out.T_Gone]\nreason = "x"', "does not declare T_Gone"),
        ("[functions.T_Go]\nparameters.n.capacity = 2", "n is no pointer"),
        ('[callbacks.T_GoFn_t]\nuserp = "p"\nscope = "once"\nparameters.n.name = "m"', "not for"),
        ("[functions", "cannot read the rules"),
    ],
)
def test_a_wrong_rule_stops(copy, rule, phrase):
    copy.declare("void T_Go(int n); typedef enum { T_GEAR_LOW, T_LOW } T_Gear;")
    if "T_GoFn_t" in rule:
        copy.declare("typedef void (*T_GoFn_t)(int n, void* p);")
    copy.add_rule(rule)
    copy.assert_stops(phrase)


def test_renamed_parameters_keep_their_keywords_and_rules(copy):
    before = copy.files()
    header = copy.root / "headers/tritonserver.h"
    original = header.read_text()
    for suffix in ("_2", "_3"):
        header.write_text(re.sub(r"(?<=[\w*])(\s+[a-z_]+)(?=,|\);)", rf"\1{suffix}", original))
        result = copy.update()
        assert result.status == 0, result.err
        assert f"to model_name{suffix}" in result.out
        for name in ("capi.pyi", "native/tritonserver_bindings.cpp"):
            assert copy.files()[name] == before[name]

    header.write_text(original)
    assert copy.update().status == 0
    assert copy.files() == before
