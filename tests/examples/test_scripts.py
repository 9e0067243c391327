"""Runs each example as a user would, from another folder."""

import re

from tests.support import run_python
from tests.support.paths import ROOT

EXAMPLES = ROOT / "docs/examples"


def output_of(example, folder):
    result = run_python(EXAMPLES / example, cwd=folder)
    assert result.stderr == ""
    return result.stdout


def test_sequence(tmp_path):
    assert output_of("sequence/totals.py", tmp_path) == "1 100\n3 300\n6 600\n"


def test_rollout(tmp_path):
    assert re.sub(r"to [1-9]\d*", "to N", output_of("rollout.py", tmp_path)).splitlines() == [
        "now serving version 2",
        "now serving version 1",
        "version 1 answered 10.0 to N requests",
        "version 2 answered 20.0 to N requests",
    ]


def test_observability(tmp_path):
    text = output_of("observability.py", tmp_path)
    traces = re.findall(r"request (\d): queued (\d+) ms, computed (\d+) ms", text)
    assert sorted(request for request, _, _ in traces) == ["0", "1", "2"]
    assert all(int(computed) >= 50 for _, _, computed in traces)
    metrics = dict(re.findall(r"^(\w+)\{.*\} (\S+)$", text, re.MULTILINE))
    assert metrics["nv_inference_request_success"] == metrics["queue_seconds_count"] == "3"
    queued = sum(int(milliseconds) for _, milliseconds, _ in traces)
    assert abs(float(metrics["queue_seconds_sum"]) * 1000 - queued) <= 1.5


def test_allocator(tmp_path):
    values, buffers = output_of("allocator.py", tmp_path).splitlines()
    assert values == f"kept 49, total {sum(n * n for n in range(100))}"
    assert 2 <= int(re.fullmatch(r"101 outputs used (\d+) buffers", buffers)[1]) < 50


def test_unit_testing(tmp_path):
    options = ["-p", "tritonbind.backend.pytest_plugin", "-p", "no:cacheprovider"]
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run_python(
        "-m", "pytest", *options, EXAMPLES / "unit_testing", cwd=tmp_path, env=alone
    )
    assert "3 passed" in result.stdout
