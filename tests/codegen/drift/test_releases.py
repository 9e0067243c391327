"""Drift on the supported releases: by name, as headers, and as libraries."""

import json
import re
import sys
from dataclasses import replace
from functools import reduce

import pytest

import tritonbind
from codegen.drift import history, pythonic
from codegen.drift.releases import recorded, without_history
from codegen.facts import store
from codegen.facts.variant import declarations
from tests.codegen.headers import SNAPSHOTS, expand, run_python, write_header
from tests.support import old_core, pip_core

STORED = store.load_all(SNAPSHOTS)
SERVER = recorded(STORED["tritonserver.h"])
MONTHS = [f"r{year}.{month:02}" for year in range(23, 40) for month in range(1, 13)]
RELEASES = [each for each in MONTHS if "r23.10" <= each <= max(SERVER)]


def as_header(path, facts, without="", added=""):
    """A header that has these facts."""

    def listed(function):
        return ", ".join(f"{each.type} {each.name}" for each in function.parameters)

    lines = [f"struct {each};" for each in facts.handles]
    for enum in facts.enums:
        members = ", ".join(f"{each.name} = {each.value}" for each in enum.enumerators)
        lines.append(f"typedef enum {{ {members} }} {enum.name};")
    lines += [f"typedef {it.returns} (*{it.name})({listed(it)});" for it in facts.callbacks]
    kept = (each for each in facts.functions if each.name != expand(without))
    lines += [f"{each.returns} {each.name}({listed(each)});" for each in kept]
    return write_header(path, "\n".join([*lines, added]), version=facts.api_version)


def names(reports, key, severity=None):
    return {
        change["name"]
        for report in (reports if isinstance(reports, list) else [reports])
        for change in report[key]
        if severity in (None, change["severity"])
    }


@pytest.fixture
def drift(codegen):
    def run(*arguments):
        result = codegen("drift", *arguments, "--fail-on=breaking", "--format=json")
        assert result.err == ""
        return result.status, json.loads(result.out)

    return run


def test_every_release_passes_and_lacks_just_what_came_later(drift):
    assert len(RELEASES) >= 33
    status, reports = drift(*RELEASES)
    assert (status, len(reports)) == (0, len(RELEASES) * len(STORED))
    dates = {
        name: since for facts in STORED.values() for name, since in history.dates(facts).items()
    }
    for number, release in enumerate(RELEASES):
        unavailable = names(reports[number * len(STORED) :][: len(STORED)], "unavailable")
        later = {name for name, since in dates.items() if since > release}
        # A message that is unavailable stands for its fields.
        assert unavailable & dates.keys() == {
            name for name in later if name.rpartition(".")[0] not in unavailable
        }


def test_the_header_of_every_release_is_recognised(drift, tmp_path):
    distinct = {id(facts): facts for facts in SERVER.values()}.values()
    headers = [as_header(tmp_path / f"{n}.h", facts) for n, facts in enumerate(distinct)]
    status, reports = drift(*headers)
    assert status == 0
    # The newest is the binding itself.
    for facts, report in list(zip(distinct, reports, strict=True))[1:]:
        assert report["releases"] == [each for each in RELEASES if SERVER[each] is facts]


@pytest.mark.parametrize(
    ("release", "removed", "added"),
    [
        ("r24.01", "T_ServerIsLive", ""),
        ("r24.01", "T_ServerOptionsSetModelLoadRetryCount", "void T_Vendor(void);"),
        ("r26.06", "T_MetricObserve", ""),
    ],
)
def test_a_function_that_was_really_removed_is_a_break(drift, tmp_path, release, removed, added):
    status, report = drift(as_header(tmp_path / "api.h", SERVER[release], removed, added))
    assert (status, names(report, "changes", "breaking")) == (1, {expand(removed)})


def test_a_header_from_before_the_oldest_release_fails(drift, tmp_path):
    older = replace(SERVER["r23.10"], api_version=(1, 24))
    status, report = drift(as_header(tmp_path / "api.h", older))
    assert (status, report["unavailable"]) == (1, [])


def test_a_stated_release_settles_what_the_version_leaves_open(drift, tmp_path):
    path = tmp_path / "backend.json"
    path.write_text(store.dumps(recorded(STORED["tritonbackend.h"])["r25.11"]))
    assert drift(path)[0] == 0
    status, report = drift(path, "--release", "26.06")
    assert (status, report["changes"][0]["breaks"]) == (1, ["backends"])


def test_a_change_names_the_python_api_and_who_breaks(drift):
    status, reports = drift("r24.02", "--against", "r24.01")
    (change,) = (it for each in reports for it in each["changes"] if it["severity"] == "breaking")
    assert (status, change["old"], change["new"]) == (1, 3, 4)
    assert change["python"] == ["capi.ParameterType.BYTES"]
    assert change["breaks"] == ["callers", "backends"]


@pytest.mark.parametrize("name", ["r22.12", "r99.01"])
def test_an_unknown_release_is_an_error(codegen, name):
    result = codegen("drift", name)
    assert result.status == 2
    assert f"(r23.10 to {RELEASES[-1]})" in result.err


def test_real_libraries_lack_what_their_releases_lack(drift):
    for release, library in ("r23.10", old_core()), ("r24.10", pip_core()):
        status, reports = drift(library)
        assert status == 0
        assert names(reports, "unavailable") == names(drift(release)[1], "unavailable")
        assert {each["header"] for each in reports} == STORED.keys()
        assert all(release in each["releases"] for each in reports if each["unavailable"])
        assert all(each["names_only"] == each["header"].endswith(".h") for each in reports)


def test_a_library_that_lacks_an_old_function_fails(drift, tmp_path):
    content = pip_core().read_bytes().replace(b"_ServerIsLive\0", b"_ServerIsLife\0")
    (tmp_path / "libtritonserver.so").write_bytes(content)
    status, reports = drift(tmp_path, "--release=r24.10")
    assert (status, names(reports, "changes", "breaking")) == (1, {expand("T_ServerIsLive")})
    assert expand("T_ServerIsLife") in names(reports, "changes", "additive")
    assert expand("T_ServerIsLive") in names(drift(tmp_path)[1], "changes", "breaking")


def test_what_is_no_core_is_refused(codegen, tmp_path):
    with pip_core().open("rb") as library:
        (tmp_path / "cut.so").write_bytes(library.read(5000))
    for path, message in (tmp_path / "cut.so", "cut short"), (sys.executable, "not Triton's core"):
        result = codegen("drift", path)
        assert result.status == 2
        assert message in result.err


def test_with_no_input_the_runtime_is_read_without_libclang_and_is_not_loaded():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["clang", "grpc_tools", "jinja2", "tomlkit"]))
        from tritonbind._cli import main
        assert main(["drift", "r24.01", "--fail-on=breaking"]) == 0
        assert main(["drift", "--fail-on=breaking"]) == 0
        assert "libtritonserver" not in open("/proc/self/maps").read()
        import os
        os.environ["TRITONBIND_LIBRARY"] = "nowhere"
        sys.exit(main(["drift"]))
    """
    result = run_python("-c", script)
    assert result.returncode == 2, result.stderr
    assert "TRITONBIND_LIBRARY names no readable file" in result.stderr
    assert "the runtime that would be opened" in result.stdout


def test_an_update_keeps_the_earlier_releases():
    stored = STORED["tritonserver.h"]
    newer = replace(
        without_history(stored),
        api_version=(1, 99),
        functions=without_history(stored).functions[1:],
    )
    after = recorded(history.carry_over(stored, newer, "r39.01"))
    assert after.keys() == {"r39.01", *SERVER}
    for release, facts in SERVER.items():
        assert declarations(after[release]) == declarations(facts)
        assert after[release].api_version == facts.api_version


def test_the_pythonic_names_exist():
    for function, callers in pythonic.callers().items():
        assert function in declarations(STORED["tritonserver.h"])
        for name in callers:
            *owners, last = re.match(r"[\w.]+", name)[0].split(".")
            owner = reduce(getattr, owners, tritonbind)
            assert hasattr(owner, last) or last in owner.__dataclass_fields__, name
