"""A hook of mkdocs that puts each command's `--help` into the manual's command reference."""

import os
import subprocess
import sys

from public_api import COMMANDS

MARKER = "<!-- tools/manual_help.py puts each command's help here -->"


def section(command):
    ask = [sys.executable, "-m", "tritonbind", *command.split(), "--help"]
    text = subprocess.check_output(ask, text=True, env={**os.environ, "COLUMNS": "100"})
    return f"## tritonbind {command}\n\n```text\n{text}```\n"


def on_page_markdown(markdown, **_):
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n".join(map(section, COMMANDS)))
