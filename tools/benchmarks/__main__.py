"""Measures tritonbind beside NVIDIA's binding and the plain C API, and prints Markdown."""

import argparse
import os
import sys
from pathlib import Path

from tools.benchmarks import scaling
from tools.benchmarks.chart import bar_chart
from tools.benchmarks.comparison import CASES, compare, import_times


def main():
    everything = [*(case.key for case in CASES), "import", "scaling"]
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--rounds", type=int, default=9, help="measured rounds, at least 2")
    parser.add_argument("--requests", type=int, default=10**6, help="for the memory figure")
    parser.add_argument("--chart", type=Path, help="write the speed-ups to this SVG file")
    arguments = parser.parse_args()
    if sys.version_info[:2] != (3, 12):
        parser.error("NVIDIA's wheel needs CPython 3.12: set PYTHON to such an interpreter")
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    sys.stdout.reconfigure(line_buffering=True)

    print(f"{os.cpu_count()} cores. Median µs, ± half the interquartile range (CPU µs).\n")
    print("| Work | tritonbind | Baseline | Speed-up | C API | Against C |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {}
    cases = [case for case in CASES if case.key in arguments.only]
    for case, figures in compare(cases, arguments.rounds):
        own, baseline, c = figures["own"], figures["baseline"], figures.get("c")
        ratios[case.title] = ratio = baseline.median / own.median
        against_c = f"{c} | {own.median / c.median:.2f}x" if c else " | "
        print(f"| {case.title} | {own} | {baseline} | {ratio:.1f}x | {against_c} |")
    print()
    if arguments.chart and ratios:
        arguments.chart.write_text(bar_chart(ratios))
    if "import" in arguments.only:
        for package, milliseconds in import_times(arguments.rounds).items():
            print(f"- Importing {package} after NumPy: {milliseconds:.0f} ms")
    if "scaling" in arguments.only:
        for line in scaling.report(arguments.rounds, arguments.requests):
            print(f"- {line}")


main()
