"""Runs scenarios.py in a network namespace that has only loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import run_script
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
                [*unshare, sys.executable, "-m", "pytest", "-v", "--durations=0", scenarios],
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


def test_a_missing_ray_names_the_extra():
    script = "import sys; sys.modules['ray'] = None; import tritonbind.ray"
    assert "pip install 'tritonbind[ray]'" in run_script(script, returncode=1).stderr
