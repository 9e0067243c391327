#!/usr/bin/env python3
"""Runs NVIDIA's own tests of `tritonserver`, unmodified, against tritonbind.

A test that does not pass fails the run, unless tests/README.md lists it as excluded.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

PAGE = Path(__file__).resolve().parents[1] / "tests" / "README.md"
SUITES = ("r26.06/test_api.py", "r26.06/test_binding.py", "r24.10/test_binding.py")
SUITE_SECONDS = 1800


def exclusions(page: str) -> dict[str, list[str]]:
    """The excluded tests of each suite, from rows of the form | `suite` | `Class::test` | why |."""
    found: dict[str, list[str]] = {suite: [] for suite in SUITES}
    for suite, test in re.findall(r"^\| `(r[\d.]+/\w+\.py)` \| `(\w+::\w+)` \| \S", page, re.M):
        found[suite].append(test)
    return found


def export_tests(checkout: Path, release: str, folder: Path) -> Path:
    """Copy a release's tests out of git, since they write beside themselves."""
    git = ["git", "-C", str(checkout)]
    for ref in (release, f"origin/{release}"):
        archive = subprocess.run([*git, "archive", ref, "python/test"], capture_output=True)
        if archive.returncode == 0:
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            return folder / "python" / "test"
    sys.exit(f"cannot read branch {release} of {checkout}: {archive.stderr.decode().strip()}")


def problems(report: str, excluded: list[str]) -> list[str]:
    """What is wrong with a run, from its JUnit report."""
    cases = list(ElementTree.fromstring(report).iter("testcase"))
    found = [] if cases else ["no test ran"]
    for case in cases:
        name = f"{case.get('classname', '').rpartition('.')[2]}::{case.get('name')}"
        outcomes = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        if outcomes and name not in excluded:
            found.append(f"{name}: {outcomes[0]}")
    return found


def run_suite(checkout: Path, suite: str, excluded: list[str], backend: str) -> list[str]:
    """Run one file in a process of its own, and return its problems."""
    release, file = suite.split("/")
    with tempfile.TemporaryDirectory() as folder:
        tests = export_tests(checkout, release, Path(folder))
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "tritonbind", "run", "-m", "pytest", file, "-q"]
        command += ["--runxfail", "--tb=short", "--show-capture=no", f"--junitxml={report}"]
        environment = {**os.environ, "TRITONBIND_PYTHON_BACKEND": backend}
        status = subprocess.run(command, cwd=tests, env=environment, timeout=SUITE_SECONDS)
        if status.returncode not in (0, 1) or not report.exists():
            return [f"pytest ended with status {status.returncode}"]
        return problems(report.read_text(), excluded)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of triton-inference-server/core")
    parser.add_argument("--suite", action="append", choices=SUITES, help="the default is all")
    parser.add_argument(
        "--python-backend",
        choices=("in_process", "subprocess"),
        default="in_process",
        help="subprocess is NVIDIA's, which needs NumPy 1.26",
    )
    arguments = parser.parse_args()
    excluded = exclusions(PAGE.read_text(encoding="utf-8"))
    failures = []
    for suite in arguments.suite or SUITES:
        print(f"== {suite}", flush=True)
        found = run_suite(arguments.checkout, suite, excluded[suite], arguments.python_backend)
        failures += [f"{suite}: {problem}" for problem in found]
    print("\n".join(failures) or "Every test passed, but for those that are listed as excluded.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
