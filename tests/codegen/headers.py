"""Small headers of our own, and ways to run the generator on them."""

import re
import subprocess
import sys
from pathlib import Path

from codegen.parse.header import parse

ROOT = Path(__file__).resolve().parents[2]
GENERATED_HEADERS = ROOT / "generated/include/triton/core"
SNAPSHOTS = ROOT / "generated/snapshots"
STEMS = ["tritonserver", "tritonbackend", "tritoncache", "tritonrepoagent"]
FIRST_BODY_LINE = 10


def header_text(body, version=(1, 0), prefix="TRITONSERVER"):
    """Wrap declarations in a header. `T_` is short for the prefix."""
    return f"""\
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define {prefix}_API_VERSION_MAJOR {version[0]}
#define {prefix}_API_VERSION_MINOR {version[1]}
#ifdef __cplusplus
extern "C" {{
#endif
{expand(body, prefix)}
#ifdef __cplusplus
}}
#endif
"""


def expand(text, prefix="TRITONSERVER"):
    return re.sub(r"\bT_", f"{prefix}_", text)


def write_header(path, body, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header_text(body, **options), encoding="utf-8")
    return path


def parse_body(directory, body, **options):
    return parse(write_header(directory / "api.h", body, **options))


def run_python(*arguments, cwd=ROOT, env=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)


def make_clone(directory, path, texts):
    """Clone a new repository whose file at `path` has a text for each branch."""
    origin, clone = directory / "origin", directory / "a clone"

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", origin, *identity, "-c", "commit.gpgsign=false", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    (origin / path).parent.mkdir(parents=True)
    git("init")
    for branch, text in texts.items():
        (origin / path).write_text(text)
        git("add", ".")
        git("commit", "--allow-empty", "-m", branch)
        git("branch", branch)
    git("clone", ".", clone)
    return clone
