"""Write a drift report as text, Markdown, JSON or GitHub's annotations."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from ..facts.source import Place
from .change import Change, Drift, Use, dotted, span

FORMATS = ("text", "markdown", "json", "github")
JSON_FORMAT = 1
_LEVELS = {"breaking": "error", "additive": "warning", "unavailable": "notice", "waived": "notice"}


def write(form: str, drifts: Sequence[Drift], notes: Sequence[str], *, several: bool) -> str:
    """The report in one of `FORMATS`. If `several` files were asked for, JSON is an array."""
    if form == "json":
        objects = [_as_object(drift, notes) for drift in drifts]
        return json.dumps(objects if several else objects[0], indent=2)
    if form == "github":
        lines = [line for drift in drifts for line in _annotations(drift)]
        lines += [_annotation("notice", None, "Triton drift", each) for each in notes]
        return "\n".join(lines)
    if form == "markdown":
        return "\n".join([*map(as_markdown, drifts), *(f"> {_escape(it)}\n" for it in notes)])
    return "\n".join([*map(as_text, drifts), *map(printable, notes)])


def as_text(drift: Drift) -> str:
    """A summary line, each change with what it affects, and any notice."""
    lines = [f"{drift.header}: {_summary(drift)}"]
    for label, change in _labelled(drift):
        lines.append(f"  {label}  {change.name}: {change.description}")
        details = [_effect(label, change), *(f"{it.place}: {_use(it)}" for it in change.uses)]
        lines += [f"    {each}" for each in details if each]
    return "\n".join(map(printable, [*lines, *_notices(drift)]))


def as_markdown(drift: Drift) -> str:
    """A heading, any notice, and a table of the changes."""
    blocks = [f"## {drift.header}: {_summary(drift)}", *(f"> {each}" for each in _notices(drift))]
    rows = []
    for label, change in _labelled(drift):
        name = f"`{change.name}`" if change.name.isidentifier() else _escape(change.name)
        details = [_effect(label, change), *(f"{it.place}: {_use(it)}" for it in change.uses)]
        affects = "<br>".join(map(_escape, filter(None, details)))
        label = "**breaking**" if label == "breaking" else label
        rows.append(f"| {label} | {name} | {_escape(change.description)} | {affects} |")
    if rows:
        heading = ["| Class | Declaration | Change | Affects |", "|---|---|---|---|"]
        blocks.append("\n".join(heading + rows))
    return "\n\n".join(blocks) + "\n"


def printable(text: str) -> str:
    """Text on one line, whatever a file's name or a header holds."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _labelled(drift: Drift) -> list[tuple[str, Change]]:
    """After a search, what is unavailable matters only if it is used."""
    return [
        *((each.severity, each) for each in drift.changes),
        *(
            ("unavailable", each)
            for each in drift.unavailable
            if each.uses or not drift.is_searched
        ),
        *(("waived", each) for each in drift.waived),
    ]


def _effect(label: str, change: Change) -> str:
    parts = (
        [f"breaks {' and '.join(change.breaks)}"] if label == "breaking" and change.breaks else []
    )
    parts += [f"Python: {', '.join(change.python)}"] if change.python else []
    return "; ".join(parts)


def _use(use: Use) -> str:
    return f"{'uses' if use.certain else 'may use'} {use.python}"


def _annotations(drift: Drift) -> Iterator[str]:
    yield f"{drift.header}: {_summary(drift)}"
    for label, change in _labelled(drift):
        message = "; ".join(filter(None, [change.description, _effect(label, change)]))
        yield _annotation(_LEVELS[label], change.place, f"{label}: {change.name}", message)
        for use in change.uses:
            level = "warning" if label == "additive" else "error"
            message = f"{_use(use)} ({change.name}: {change.description})"
            yield _annotation(level, use.place, f"{label}: {use.python}", message)
    yield from _notices(drift)


def _annotation(level: str, place: Place | None, title: str, message: str) -> str:
    def quoted(text: str, special: str = "%") -> str:
        return re.sub(f"[{special}]", lambda match: f"%{ord(match[0]):02X}", printable(text))

    properties = {"file": str(place.file), "line": str(place.line)} if place else {}
    pairs = (f"{key}={quoted(text, '%:,')}" for key, text in {**properties, "title": title}.items())
    return f"::{level} {','.join(pairs)}::{quoted(message)}"


def _as_object(drift: Drift, notes: Sequence[str]) -> dict[str, object]:
    return {
        "format": JSON_FORMAT,
        "header": drift.header,
        "old_api_version": drift.old_version and dotted(drift.old_version),
        "new_api_version": drift.new_version and dotted(drift.new_version),
        "version_not_bumped": drift.version_not_bumped,
        "breaking": drift.count("breaking"),
        "additive": drift.count("additive"),
        "changes": [_change_object(each) for each in drift.changes],
        "unavailable": [
            _change_object(it) | {"severity": "unavailable"} for it in drift.unavailable
        ],
        "waived": [_change_object(each) for each in drift.waived],
        "releases": drift.releases,
        "names_only": drift.names_only,
        "notes": notes,
    }


def _change_object(change: Change) -> dict[str, object]:
    def at(place: Place | None) -> dict[str, object]:
        return {"file": place and str(place.file), "line": place and place.line}

    uses = [{**at(it.place), "python": it.python, "certain": it.certain} for it in change.uses]
    stated = {key: value for key, value in vars(change).items() if key != "place"}
    return {**stated, **at(change.place), "uses": uses}


def _summary(drift: Drift) -> str:
    counts = [f"{drift.count('breaking')} breaking", f"{drift.count('additive')} additive"]
    if drift.unavailable:
        counts.append(f"{len(drift.unavailable)} unavailable")
    if drift.unavailable and drift.is_searched:
        counts.append(f"{sum(bool(each.uses) for each in drift.unavailable)} of them used")
    if drift.waived:
        counts.append(f"{len(drift.waived)} waived")
    if not (drift.changes or drift.unavailable or drift.waived):
        counts = ["the same function names" if drift.names_only else "no drift"]
    versions = dict.fromkeys(map(dotted, filter(None, (drift.old_version, drift.new_version))))
    facts = [f"API {' to '.join(versions)}"] if versions and not drift.names_only else []
    facts += [f"as in {span(drift.releases)}"] if drift.releases else []
    return ", ".join(counts) + (f" ({', '.join(facts)})" if facts else "")


def _notices(drift: Drift) -> list[str]:
    if not (drift.old_version and drift.new_version) or drift.releases:
        return []
    if drift.version_not_bumped:
        return [f"The API changed but its version did not: both say {dotted(drift.new_version)}."]
    if drift.new_version < drift.old_version:
        return ["The header is older than the baseline, so later additions show as removed."]
    return []


def _escape(text: str) -> str:
    # An underscore inside a word is not markup, and C names are full of them.
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![A-Za-z0-9])_", r"\\\g<0>", printable(text))
