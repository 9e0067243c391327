"""An error's text is a message, which a client may see, and details, which are for the log.

Triton carries only text, and joins the errors of several models into one. So details are indented
lines under a separator, which is also the form of NVIDIA's Python backend.
"""

import re

_SEPARATOR = "\n\nAt:\n"
_DETAILS = re.compile(
    r"\n\n?At:(?:\n  .*)+"
    # A traceback that a model has put into its own message has no end that can be told.
    r"|(?:\+ Exception Group )?Traceback \(most recent call last\):[\s\S]*"
)
_PATH = re.compile(r"""(?<=['"])/[^'"\n]*/|(?<![\w./~*<)\]])/(?:[^\s/'",;()]+/)+""")


def with_details(message: str, details: str) -> str:
    """The text of an error that has both."""
    lines = [f"  {line}" for line in details.strip("\n").splitlines()]
    return message + _SEPARATOR + "\n".join(lines) if lines else message


def split_error(text: str) -> tuple[str, str]:
    """The message, with no frame, line of source or folder; and all that was taken out of it."""
    message = _DETAILS.sub("", text)
    if not (details := _DETAILS.findall(text) + _PATH.findall(message)):
        return text, ""
    return _PATH.sub(".../", message).strip() or "the model failed", "\n".join(details).strip()
