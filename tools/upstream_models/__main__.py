"""Runs the examples of python_backend and the QA models of server, and counts what passes."""

import argparse
import contextlib
import importlib.util
import os
import sys
import tempfile
import traceback
from pathlib import Path

import tritonbind
from tools.upstream_models import examples, qa
from tools.upstream_models.bench import Bench


def run(title, checks, bench, only):
    """Run each check, and return the names of those that failed."""
    passed, failed, skipped = [], [], []
    for name, check in checks.items():
        if only and name not in only:
            continue
        if getattr(check, "needs_torch", False) and not importlib.util.find_spec("torch"):
            skipped.append(name)
            continue
        try:
            with contextlib.closing(bench), contextlib.redirect_stdout(sys.stderr):
                check(bench)
            passed.append(name)
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc(limit=-2)}")
            failed.append(name)
    print(f"{title}: {len(passed)} passed, {len(failed)} failed {failed or ''}")
    if skipped:
        print(f"  not run, for lack of PyTorch: {', '.join(skipped)}")
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.upstream_models", description=__doc__)
    parser.add_argument("--examples", type=Path, help="a checkout of python_backend")
    parser.add_argument("--qa", type=Path, help="a checkout of server")
    parser.add_argument("--only", nargs="+", help="the names of some checks")
    parser.add_argument("--python-backend", default="in_process")
    arguments = parser.parse_args()
    suites = []
    if arguments.examples:
        suites.append(("examples", examples.CHECKS, arguments.examples / "examples"))
    if arguments.qa:
        suites.append(("qa/python_models", qa.CHECKS, arguments.qa / "qa" / "python_models"))
    if not suites or not all(source.is_dir() for _, _, source in suites):
        parser.error("give --examples or --qa, each the root of its checkout")

    failed = []
    with tempfile.TemporaryDirectory() as folder:
        # One of the models insists on this layout.
        os.environ["TRITON_DIR"] = folder
        repository = Path(folder, "qa", "L0_backend_python", "models")
        repository.mkdir(parents=True)
        backends = Path(folder, "backends")
        backends.mkdir()
        if arguments.qa:
            qa.add_backend(suites[-1][2], backends)
        with tritonbind.Server(
            model_repository=repository,
            backend_directory=backends,
            model_control_mode="explicit",
            python_backend=arguments.python_backend,
            log_error=False,
        ) as server:
            for title, checks, source in suites:
                failed += run(title, checks, Bench(server, repository, source), arguments.only)
    if arguments.qa:
        present = {path.name for path in suites[-1][2].iterdir()}
        for reason, names in qa.LEFT_OUT.items():
            print(f"  left out, {reason}: {', '.join(names)}")
        known = set(qa.CHECKS).union(*qa.LEFT_OUT.values())
        if present - known:
            print(f"  unknown to this tool: {', '.join(sorted(present - known))}")
    sys.exit(bool(failed))


main()
