"""Measures tritonbind beside its peers, and prints Markdown. Times are in µs: wall (CPU)."""

import argparse
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.paths import ROOT
from tools.benchmarks import report
from tools.benchmarks.measure import measure
from tools.benchmarks.models import FILES_VARIABLE
from tools.benchmarks.rows import ROWS, Aim
from tools.benchmarks.stacks import OTHER

_MANUAL = ROOT / "docs" / "performance.md"


def _parser():
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "rows", nargs="*", metavar="ROW", help="whole parts of a row's name, in which * is any text"
    )
    add(
        "--list", action="store_true", help="print the rows' names: table/model/door/size/in flight"
    )
    add("--rounds", type=int, help="in place of each row's own number")
    add("--seconds", type=float, help="of one side's turn, in place of each row's own")
    add("--against", metavar="PYTHON", help="take another checkout's interpreter for the only peer")
    add("--json", type=Path, metavar="FILE", help="write every round to this file")
    add("--read", type=Path, metavar="FILE", help="start from the results in this file")
    add("--publish", action="store_true", help="refresh the documents' tables, and the chart")
    return parser


def _chosen(arguments):
    patterns = [f"*/{each.strip('/')}/*" for each in arguments.rows or ["*"] * (not arguments.read)]
    for row in ROWS:
        if any(fnmatch.fnmatch(f"/{row.key}/", each) for each in patterns):
            rounds, seconds = arguments.rounds or row.rounds, arguments.seconds or row.seconds
            row = row._replace(rounds=rounds, seconds=seconds)
            if arguments.against:
                other = row.own._replace(stack=OTHER)
                row = row._replace(peers=[other], aim=Aim("speed", 0.9, None, "cpu"))
            yield row


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = "fastapi", "litserve", "mosec", "onnxruntime", "torch", "xgboost-cpu"
    return (
        f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}, "
        f"with CPython {platform.python_version()}, "
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    )


def main():
    parser = _parser()
    arguments = parser.parse_args()
    rows = list(_chosen(arguments))
    if arguments.rows and not rows:
        parser.error("no row has such a name: see --list")
    if arguments.list:
        return print(*(row.key for row in rows), sep="\n")
    if rows and shutil.which("h2load") is None:
        parser.error("h2load is not on PATH: on Debian, install nghttp2-client")
    run = {"format_version": 1, "machine": _machine(), "rows": {}}
    if arguments.read:
        run = json.loads(arguments.read.read_text())
    with tempfile.TemporaryDirectory() as folder:
        os.environ[FILES_VARIABLE] = folder
        for record in measure(rows, arguments.against):
            run["rows"][record["key"]] = record
            problem = record.get("failed") or record.get("skipped")
            print(
                f"{record['key']}: {problem}" if problem else report.Result(record), file=sys.stderr
            )
            if arguments.json:
                arguments.json.write_text(json.dumps(run))
    results = report.measured(run["rows"].values())
    parts = {"machine": f"Measured on {run['machine']}."} | report.tables(results)
    print(*(f"\n<!-- {name} -->\n\n{text}" for name, text in parts.items()), sep="\n")
    if arguments.publish:
        for page in _MANUAL, Path(__file__).with_name("README.md"):
            page.write_text(report.refreshed(page.read_text(), parts))
        _MANUAL.with_suffix(".svg").write_text(report.chart(results))
    if failed := [key for key, record in run["rows"].items() if "failed" in record]:
        sys.exit(f"These rows failed: {' '.join(failed)}")


main()
