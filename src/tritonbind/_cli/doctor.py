"""`tritonbind doctor`."""

import argparse
import dataclasses
import importlib.metadata
import json
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy

from .. import _native, _runtime
from .._runtime.backends import python_backend_of


@dataclasses.dataclass
class _Findings:
    """The JSON report. A field is None if a problem kept it from being found."""

    format_version: int = 1
    tritonbind: str = importlib.metadata.version("tritonbind")
    python: str = platform.python_version()
    executable: str = sys.executable
    numpy: str = numpy.__version__
    library: str | None = None
    found_through: str | None = None
    runtime_kind: str | None = None
    api_version: str | None = None
    missing_functions: list[str] | None = None
    directories: dict[str, str] | None = None
    backends: list[str] | None = None
    python_backend: str | None = None
    problems: list[str] = dataclasses.field(default_factory=list)


def main(argv: Sequence[str], prog: str) -> int:
    parser = argparse.ArgumentParser(
        prog=prog, description="Show the Triton runtime in use. Exit with 1 if it cannot be used."
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args(argv)

    findings = _Findings()
    try:
        _examine(findings)
    except (_runtime.RuntimeSetupError, ValueError) as error:
        findings.problems.append(str(error))
    print(json.dumps(vars(findings), indent=2) if arguments.json else _as_text(findings))
    return 1 if findings.problems else 0


def _examine(findings: _Findings) -> None:
    runtime = _runtime.locate()
    findings.library = str(runtime.library)
    findings.found_through = runtime.source
    findings.runtime_kind = "pip" if runtime.is_pip else "full"
    findings.api_version = "{}.{}".format(*_runtime.api_version())
    findings.missing_functions = sorted(_native.missing_functions())
    findings.directories = _runtime.default_directories()
    backends = Path(findings.directories["backend"])
    findings.backends = sorted(path.name for path in backends.iterdir() if path.is_dir())
    findings.python_backend = python_backend_of(backends)


def _as_text(findings: _Findings) -> str:
    rows = {
        "tritonbind": findings.tritonbind,
        "Python": f"{findings.python} ({findings.executable})",
        "NumPy": findings.numpy,
        "Library": findings.library,
        "Found through": findings.found_through,
        "Runtime kind": findings.runtime_kind,
        "C API": findings.api_version,
        "Missing functions": findings.missing_functions,
        **{
            f"{name.replace('_', ' ').capitalize()} directory": path
            for name, path in (findings.directories or {}).items()
        },
        "Backends": findings.backends,
        "Python backend": findings.python_backend,
    }
    width = max(map(len, rows)) + 2
    lines = []
    for label, value in rows.items():
        if isinstance(value, list):
            value = f"\n{'':{width}}".join(value) or "none"
        if value is not None:
            lines.append(f"{label:{width}}{value}")
    verdict = [f"Problem: {problem}" for problem in findings.problems] or ["No problems found."]
    return "\n".join([*lines, "", *verdict])
