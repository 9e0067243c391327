"""Write a drift report as text, Markdown or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict

from .change import Drift, dotted

FORMATS = ("text", "markdown", "json")
JSON_FORMAT = 1


def as_text(drift: Drift) -> str:
    """A summary line, one line per change, and any notice."""
    lines = [f"{drift.header}: {_summary(drift)}"]
    lines += [f"  {each.severity}  {each.name}: {each.description}" for each in drift.changes]
    return "\n".join([*lines, *_notices(drift)])


def as_markdown(drift: Drift) -> str:
    """A heading, any notice, and a table of the changes."""
    blocks = [f"## {drift.header}: {_summary(drift)}", *(f"> {each}" for each in _notices(drift))]
    if drift.changes:
        rows = ["| Class | Declaration | Change |", "|---|---|---|"]
        for change in drift.changes:
            severity = "**breaking**" if change.severity == "breaking" else change.severity
            name = f"`{change.name}`" if change.name.isidentifier() else _escape(change.name)
            rows.append(f"| {severity} | {name} | {_escape(change.description)} |")
        blocks.append("\n".join(rows))
    return "\n\n".join(blocks) + "\n"


def write(form: str, drifts: Sequence[Drift], *, several: bool) -> str:
    """The report in one of `FORMATS`. If `several` files were asked for, JSON is an array."""
    if form == "json":
        objects = [_as_object(drift) for drift in drifts]
        return json.dumps(objects if several else objects[0], indent=2)
    return "\n".join(map(as_markdown if form == "markdown" else as_text, drifts))


def _as_object(drift: Drift) -> dict[str, object]:
    return {
        "format": JSON_FORMAT,
        "header": drift.header,
        "old_api_version": drift.old_version and dotted(drift.old_version),
        "new_api_version": drift.new_version and dotted(drift.new_version),
        "version_not_bumped": drift.version_not_bumped,
        "breaking": drift.count("breaking"),
        "additive": drift.count("additive"),
        "changes": [asdict(change) for change in drift.changes],
    }


def _summary(drift: Drift) -> str:
    counts = f"{drift.count('breaking')} breaking, {drift.count('additive')} additive"
    versions = dict.fromkeys(map(dotted, filter(None, (drift.old_version, drift.new_version))))
    api = f" (API {' to '.join(versions)})" if versions else ""
    return (counts if drift.changes else "no drift") + api


def _notices(drift: Drift) -> list[str]:
    if not (drift.old_version and drift.new_version):
        return []
    if drift.version_not_bumped:
        return [f"The API changed but its version did not: both say {dotted(drift.new_version)}."]
    if drift.new_version < drift.old_version:
        return ["The header is older than the baseline, so later additions show as removed."]
    return []


def _escape(text: str) -> str:
    # An underscore inside a word is not markup, and C names are full of them.
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![A-Za-z0-9])_", r"\\\g<0>", text)
