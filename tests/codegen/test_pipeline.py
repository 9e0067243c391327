"""`update`, `generate` and `check`, run as a maintainer would on a copy of the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sysconfig

import nanobind
import pytest

from codegen.facts import store
from tests.codegen.headers import GENERATED_HEADERS, ROOT, STEMS, expand, run_python


class Copy:
    """A checkout of the rules and generated/, beside headers that can be edited."""

    def __init__(self, root, codegen):
        for directory in ("codegen/rules", "generated"):
            shutil.copytree(ROOT / directory, root / directory)
        shutil.copytree(GENERATED_HEADERS, root / "headers")
        self.root = root
        self.run = lambda *arguments: codegen(*arguments, "--root", root)

    def edit(self, path, old, new):
        """Replace the first `old`, or append if it is empty."""
        text, old, new = (self.root / path).read_text(), expand(old), expand(new)
        assert old in text
        (self.root / path).write_text(text.replace(old, new, 1) if old else f"{text}\n{new}\n")

    def declare(self, new, instead_of=""):
        self.edit("headers/tritonserver.h", instead_of, new)

    def add_rule(self, rule):
        self.edit("codegen/rules/tritonserver.toml", "", rule)

    def update(self, *options):
        return self.run("update", *(self.root / f"headers/{stem}.h" for stem in STEMS), *options)

    def files(self):
        directory = self.root / "generated"
        paths = filter(os.path.isfile, directory.rglob("*"))
        return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}

    def stubs(self):
        """The stubs' declarations, as `Class.signature` lines."""
        lines = set()
        for node in ast.parse(self.files()["capi.pyi"]).body:
            is_class = isinstance(node, ast.ClassDef)
            for member in node.body if is_class else [node]:
                heading = re.search(r"^(?:def )?([^@\n]+?):?$", ast.unparse(member), re.MULTILINE)
                lines.add(f"{node.name}.{heading[1]}" if is_class else heading[1])
        return lines

    def assert_stops(self, *phrases):
        before = self.files()
        result = self.update()
        assert (result.status, result.out) == (2, "")
        (line,) = result.err.splitlines()
        for phrase in phrases:
            assert expand(phrase) in line
        assert self.files() == before


@pytest.fixture
def copy(tmp_path, codegen):
    return Copy(tmp_path, codegen)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_committed_files_are_reproduced_without_libclang(seed):
    script = "import sys; sys.modules['clang'] = None; import codegen.__main__"
    result = run_python("-c", script, "check", env={**os.environ, "PYTHONHASHSEED": seed})
    assert result.returncode == 0, result.stdout + result.stderr


def test_updating_from_the_same_headers_changes_nothing(copy):
    before = copy.files()
    result = copy.update("--release", "r99.01")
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
    report = copy.files()["report.md"]
    fates = dict(re.findall(r"^\| `(\w+)` \|.*\| ([a-z -]+) \|[^|]*\|$", report, re.MULTILINE))
    server, *others = (store.load(copy.root / f"generated/snapshots/{s}.json") for s in STEMS)
    names = set()
    for each in (server, *others):
        names.update(each.handles, (d.name for d in each.enums + each.callbacks + each.functions))
    assert set(fates) == names
    assert sum(fates[function.name] == "generated" for function in server.functions) >= 140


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
        "InferenceTrace.set_level(self, level: InferenceTraceLevel | int) -> None"
    ),
    "void T_Flush(void);": "flush() -> None",
    "const char* T_BuildId(unsigned short, long);": "build_id(arg0: int, arg1: int) -> str",
    "typedef enum { T_CACHE_READ_ONLY = -1, T_CACHE_READ_WRITE } T_CacheMode;": (
        "CacheMode.READ_ONLY = -1"
    ),
    "typedef enum { T_LAYOUT_2D } T_Layout; T_Layout T_LayoutOf(T_CacheMode mode);": (
        "layout_of(mode: CacheMode) -> Layout"
    ),
}

# Declarations that stop generation, what the message asks for, a rule, and what the stubs say.
RULED = [
    (
        "struct T_Pool; T_Error* T_PoolNew(struct T_Pool** pool, size_t slots);"
        "void T_PoolDelete(struct T_Pool* pool);",
        "[handles.T_Pool] add summary",
        '[handles.T_Pool]\nsummary = "Says \\"\\"\\" and \\\\n."',
        "Pool.__init__(self, slots: int) -> None",
    ),
    (
        "T_Error* T_ServerPin(T_Server* server, const int32_t* cores, size_t count);",
        "[functions.T_ServerPin] add parameters.cores.length",
        '[functions.T_ServerPin]\nparameters.cores.length = "count"',
        "Server.pin(self, cores: Sequence[int]) -> None",
    ),
    (
        "T_Error* T_ServerSend(T_Server* server, size_t n, const char* data);",
        'add parameters.data.length = "n"',
        '[functions.T_ServerSend]\nparameters.data.length = "n"',
        "Server.send(self, data: str) -> None",
    ),
    (
        "T_Error* T_ServerContext(T_Server* server, void** context);",
        "add parameters.context.address",
        "[functions.T_ServerContext]\nparameters.context.address = true",
        "Server.context(self) -> int",
    ),
    (
        "T_Error* T_ServerGetOptions(T_Server* server, T_ServerOptions** options);",
        'add parameters.options.transfer = "full"',
        '[functions.T_ServerGetOptions]\nparameters.options.transfer = "full"',
        "Server.get_options(self) -> ServerOptions",
    ),
    (
        "T_Error* T_ServerApply(T_Server* server, T_Message* settings);",
        'add parameters.settings.transfer = "none"',
        '[functions.T_ServerApply]\nparameters.settings.transfer = "none"',
        "Server.apply(self, settings: Message) -> None",
    ),
    (
        "T_Error* T_ServerClose(T_Server* server);",
        "Server.close is taken",
        '[functions.T_ServerClose]\nname = "close_ports"',
        "Server.close_ports(self) -> None",
    ),
    (
        "typedef enum { T_SEQUENCE_OPEN } T_Sequence;",
        "[enums.T_Sequence] add name",
        '[enums.T_Sequence]\nname = "SequenceState"',
        "SequenceState.OPEN = 0",
    ),
]


def test_mechanical_declarations_need_no_edit(copy):
    before = copy.stubs()
    copy.declare("\n".join(MECHANICAL))
    copy.declare("T_TYPE_FP8 = 99,\n} T_DataType;", instead_of="} T_DataType;")
    copy.declare("T_ERROR_TIMED_OUT = 99,\n} T_Error_Code;", instead_of="} T_Error_Code;")
    copy.edit("headers/tritonbackend.h", "", "void TRITONBACKEND_Poke(int delete);")

    result = copy.update("--release", "99.01")

    assert result.status == 0, result.err
    assert "TRITONSERVER_Flush: function added" in result.out
    after, files = copy.stubs(), copy.files()
    assert {*MECHANICAL.values(), "DataType.FP8 = 99", "Layout._2D = 0"} <= after
    assert all(line.startswith("__all__") for line in before - after)
    assert "class TimedOutError(TritonError)" in files["capi.pyi"]
    assert expand('.value("FP8", T_TYPE_FP8)') in files["native/tritonserver_bindings.cpp"]
    assert "| `TRITONSERVER_Flush` | `flush` | generated | r99.01 |" in files["report.md"]
    assert "TRITONBACKEND_Poke" in files["native/tritonbackend_symbols.h"]
    assert copy.run("check").status == 0
    for stem in STEMS:
        assert copy.run("drift", copy.root / f"generated/include/triton/core/{stem}.h").status == 0


@pytest.mark.parametrize(
    ("declaration", "demand", "rule", "stub"), RULED, ids=[r[3] for r in RULED]
)
def test_the_rule_that_a_stop_asks_for_works(copy, declaration, demand, rule, stub):
    copy.declare(declaration)
    copy.assert_stops(demand)
    copy.add_rule(rule)
    assert copy.update().status == 0
    assert stub in copy.stubs()


def test_wrappers_of_new_declarations_compile(copy):
    copy.declare("\n".join([*MECHANICAL, *(case[0] for case in RULED)]))
    copy.add_rule("\n".join(case[2] for case in RULED))
    assert copy.update().status == 0
    generated = copy.root / "generated"
    ours = [ROOT / "src/native", generated / "native", generated / "include"]
    theirs = [nanobind.include_dir(), sysconfig.get_path("include")]
    command = [os.environ.get("CXX", "c++"), "-std=gnu++17", "-fsyntax-only", "-Wall", "-Werror"]
    command += [*(f"-I{path}" for path in ours), *(f"-isystem{path}" for path in theirs)]
    command.append(generated / "native/tritonserver_bindings.cpp")
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("declaration", "phrases"),
    [
        ("typedef void (*T_TickFn_t)(void* userp);", ["[callbacks.T_TickFn_t] add annotation"]),
        ("void T_On(T_InferenceTraceReleaseFn_t fn);", ["[functions.T_On] add hand_written"]),
        ("void* T_Raw(void);", ["[functions.T_Raw] add hand_written"]),
        ("T_Message* T_Motd(void);", ["[functions.T_Motd] add hand_written"]),
        ("void T_Name(char* buffer);", ["[functions.T_Name]", "not mechanical"]),
        ("void T_Fill(int* ids, size_t limit);", ["length of ids", "T_Fill] add hand_written"]),
        ("void T_Fill(size_t count, int* ids);", ["length of ids", "T_Fill] add hand_written"]),
        ("void T_Use(const char** names, int n);", ["length of names", "T_Use] add hand_written"]),
        ("void T_Span(int from, int from_);", ["[functions.T_Span]", "called from_"]),
        ("void T_MetricFree(T_Metric* metric);", ["[functions.T_MetricFree]", "may delete"]),
        ("void T_ServerIs_live(T_Server* s);", ["T_ServerIs_live", "taken by T_ServerIsLive"]),
        ("typedef enum { T_X } T_Data_Type;", ["[enums.T_Data_Type]", "taken by T_DataType"]),
        ("struct T_Pair { int a; }; extern int T_N;", ["T_Pair (tritonserver.h:", "T_N"]),
    ],
)
def test_anything_else_stops_and_changes_nothing(copy, declaration, phrases):
    copy.edit("headers/tritonbackend.h", "", "void TRITONBACKEND_Fine(void);")
    copy.declare(f"void T_Fine(void);\n{declaration}")
    copy.assert_stops(*phrases)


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
        ('[functions.T_Go]\nparameters.n.direction = "inout"', "must be 'in' or 'out'"),
        ("[functions", "cannot read the rules"),
    ],
)
def test_a_wrong_rule_stops(copy, rule, phrase):
    copy.declare("void T_Go(int n); typedef enum { T_GEAR_LOW, T_LOW } T_Gear;")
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
