"""Text arguments. Models often pass an element of a BYTES tensor where a name is wanted."""

from typing import TypeAlias

Text: TypeAlias = str | bytes


def to_str(text: Text, what: str) -> str:
    """Accept a `str`, or UTF-8 `bytes`."""
    if isinstance(text, bytes):
        return text.decode(errors="backslashreplace")
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    return text
