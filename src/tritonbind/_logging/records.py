"""Reads the text of Triton's log back into records."""

import json
import re
import time
from datetime import datetime, timezone
from typing import NamedTuple

from ..capi import LogLevel

_LEVELS = {b"E": LogLevel.ERROR, b"W": LogLevel.WARN, b"I": LogLevel.INFO}
_PREAMBLE = re.compile(
    rb"^(?:(?P<level>[EWI])(?P<time>\d{4} \d\d:\d\d:\d\d\.\d{6})"
    rb"|(?P<iso_time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)Z (?P<iso_level>[EWI]))"
    rb" \d+ (?P<filename>[^\n]*?):(?P<line>-?\d+)\] ",
    re.MULTILINE,
)
_decode_json = json.JSONDecoder(strict=False).raw_decode


class Record(NamedTuple):
    """One message. The first five fields are the arguments of `log_callback`."""

    level: LogLevel
    filename: str
    line: int
    timestamp_us: int
    message: str
    text: bytes

    @classmethod
    def warning(cls, message: str) -> "Record":
        """A record from tritonbind itself."""
        text = f"tritonbind: {message}\n".encode()
        return cls(LogLevel.WARN, "tritonbind", 0, time.time_ns() // 1000, message, text)


def parse(text: bytes) -> list[Record]:
    """Split whole messages, in either format. One runs up to the next preamble."""
    preambles = list(_PREAMBLE.finditer(text))
    ends = [preamble.start() for preamble in preambles[1:]] + [len(text)]
    now = datetime.now(timezone.utc)
    return [
        Record(
            _LEVELS[preamble["level"] or preamble["iso_level"]],
            preamble["filename"].decode(errors="replace"),
            int(preamble["line"]),
            _timestamp_us(preamble, now),
            _unescaped(text[preamble.end() : end].decode(errors="replace").removesuffix("\n")),
            text[preamble.start() : end],
        )
        for preamble, end in zip(preambles, ends, strict=False)
    ]


def _timestamp_us(preamble: re.Match[bytes], now: datetime) -> int:
    if preamble["iso_time"]:
        text = preamble["iso_time"].decode()
    else:
        short = preamble["time"].decode()
        # This format has no year, and December's messages may be read in January.
        year = now.year - (int(short[:2]) > now.month)
        text = f"{year}-{short[:2]}-{short[2:]}"
    try:
        moment = datetime.fromisoformat(text + "+00:00")
    except ValueError:
        # A line inside an unescaped message can look like a preamble.
        moment = now
    return round(moment.timestamp() * 1e6)


def _unescaped(body: str) -> str:
    """Triton writes a message, or the heading of a table, as a JSON string unless told not to."""
    if not body.startswith('"'):
        return body
    try:
        message, end = _decode_json(body)
    except ValueError:
        return body
    return message + body[end:] if body[end : end + 1] in ("", "\n") else body
