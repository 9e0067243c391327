"""NVIDIA's load generator, unchanged."""

import csv
import os
import subprocess

import pytest

from tests.support import pip_core
from tests.support.environments import installed_apart

pytestmark = [pytest.mark.integration, pytest.mark.unsanitized]


@pytest.mark.parametrize(
    ("protocol", "model", "flags"),
    [
        ("http", "batching", "-b 2"),
        ("http", "batching", "--async --input-tensor-format json --output-tensor-format json"),
        ("grpc", "ensemble", ""),
        ("grpc", "sequence", "--streaming"),
    ],
)
def test_perf_analyzer(endpoints, tmp_path, protocol, model, flags):
    # Later releases have it in a package of their own, which needs a newer glibc.
    program = installed_apart("perf_analyzer", ["tritonclient==2.51.0"]) / "bin" / "perf_analyzer"
    for stem, version in [("libb64", "0d"), ("libcudart", "12")]:
        [library] = pip_core().parent.glob(f"{stem}-*")
        (tmp_path / f"{stem}.so.{version}").symlink_to(library)
    address = f"127.0.0.1:{getattr(endpoints, f'{protocol}_port')}"
    command = f"-i {protocol} -u {address} -m {model} --shape INPUT0:4 {flags}"
    command += " --concurrency-range 4 --request-count 200 -f report.csv"
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "no_proxy": "*"}
    subprocess.run([program, *command.split()], cwd=tmp_path, env=env, check=True, timeout=60)
    [row] = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Server Compute Infer" in row
