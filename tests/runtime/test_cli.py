"""`tritonbind doctor`, `tritonbind drift` and the command table."""

import json

from tests.support import ROOT, old_core, pip_core, run_python

HEADER = ROOT / "generated/include/triton/core/tritonserver.h"


def tritonbind(*args, **options):
    return run_python("-m", "tritonbind", *args, **options)


def test_help_lists_the_commands_and_a_wrong_one_is_refused():
    assert {"runtime", "doctor", "drift"} <= set(tritonbind("--help").stdout.split())
    assert "invalid choice" in tritonbind("docter", returncode=2).stderr


def test_doctor_describes_the_pip_runtime(pip_env):
    report = json.loads(tritonbind("doctor", "--json", env=pip_env).stdout)
    expected = {
        "library": str(pip_core().resolve()),
        "runtime_kind": "pip",
        "api_version": "1.34",
        "missing_functions": [],
        "python_backend": "worker",
        "problems": [],
    }
    assert {key: report[key] for key in expected} == expected


def test_doctor_describes_a_full_installation(full_installation, bare_env):
    report = json.loads(tritonbind("doctor", "--json", env=bare_env | full_installation[1]).stdout)
    assert (report["runtime_kind"], report["python_backend"]) == ("full", "subprocess")
    assert report["backends"] == ["fil", "onnxruntime", "python", "pytorch"]


def test_doctor_lists_what_an_old_core_lacks(bare_env):
    text = tritonbind("doctor", env={**bare_env, "TRITONBIND_LIBRARY": old_core()}).stdout
    assert "1.25" in text.split()
    assert "TRITONSERVER_MetricObserve" in text
    assert text.endswith("No problems found.\n")


def test_doctor_reports_a_problem(tmp_path):
    env = {"TRITONBIND_LIBRARY": tmp_path / "absent.so"}
    report = json.loads(tritonbind("doctor", "--json", env=env, returncode=1).stdout)
    assert report["library"] is report["api_version"] is None
    assert "absent.so" in report["problems"][0]


def test_drift_works_outside_the_checkout(tmp_path):
    tritonbind("drift", HEADER, cwd=tmp_path)
    changed = tmp_path / "tritonserver.h"
    changed.write_text(HEADER.read_text().replace("ServerIsLive", "ServerIsAlive"))
    assert "ServerIsAlive" in tritonbind("drift", changed, cwd=tmp_path, returncode=1).stdout
    assert "tritonbind drift: error:" in tritonbind("drift", "absent.h", returncode=2).stderr
