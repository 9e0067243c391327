"""Runs scenarios.py in a network namespace that has only loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import run_script, write_model
from tests.support.paths import ROOT
from tests.support.scripts import child_environment


@pytest.mark.integration
def test_scenarios_on_a_local_ray():
    unshare = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-r", "-n"]
    scenarios = Path(__file__).with_name("scenarios.py")
    # Not a pipe, which a process that Ray left behind could keep open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            subprocess.run(
                [*unshare, sys.executable, "-m", "pytest", "-v", "--disable-warnings", scenarios],
                cwd=ROOT,
                env=child_environment(),
                stdout=log,
                stderr=log,
                timeout=300,
                check=True,
            )
        finally:
            log.seek(0)
            print(log.read())


@pytest.mark.integration
def test_a_failed_health_check_names_the_model(tmp_path):
    write_model(tmp_path, "broken", 'backend: "python"', {"1/model.py": "import not_installed"})
    script = """
        import asyncio, sys
        from tritonbind import Options
        from tritonbind.ray import TritonReplica

        replica = TritonReplica(Options(model_repository=sys.argv[1], exit_on_error=False))
        asyncio.run(replica.check_health())
    """
    message = run_script(script, tmp_path, returncode=1).stderr.rpartition("UnavailableError")[2]
    assert "not ready; 'broken'" in message
    assert "not_installed" in message


@pytest.mark.needs_gil
def test_a_missing_ray_names_the_extra():
    script = "import sys; sys.modules['ray'] = None; import tritonbind.ray"
    assert "pip install 'tritonbind[ray]'" in run_script(script, returncode=1).stderr
