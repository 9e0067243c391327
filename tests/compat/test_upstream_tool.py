"""The tool's verdicts, on a checkout whose suites are made up."""

import subprocess

import pytest

from tests.support import run_python
from tests.support.paths import ROOT

PASSING = """
import pytest, tritonbind, tritonserver

class TestInference:
    def test_alias(self):
        assert tritonserver.Model is tritonbind.Model

    def test_gpu_output(self):
        pytest.skip("excluded in tests/README.md")
"""


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ("", None),
        ("    def test_new(self): pytest.skip()", "test_new: skipped"),
        ("    @pytest.mark.xfail(run=False)\n    def test_new(self): 1 / 0", "test_new: failure"),
        ("    def test_new(self): __import__('os')._exit(0)", "pytest ended"),
    ],
)
def test_only_listed_tests_may_fail(tmp_path, more, verdict):
    (tmp_path / "python/test").mkdir(parents=True)
    (tmp_path / "python/test/test_api.py").write_text(PASSING + more)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-qb", "r26.06"], ["add", "."], ["commit", "-qm", "Add a suite"]):
        subprocess.run([*git, *command], check=True)
    tool = [ROOT / "tools/upstream_tests.py", tmp_path, "--suite", "r26.06/test_api.py"]
    finished = run_python(*tool, returncode=1 if verdict else 0)
    assert (verdict or "Every test passed") in finished.stdout.splitlines()[-1]
