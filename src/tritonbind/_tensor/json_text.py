"""Parses JSON: exactly, and a long document in pieces, so that other threads get turns."""

import contextlib
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal, DecimalException
from typing import Any

import msgspec

# A parser holds the GIL until it returns, so it gets no more characters than this at once.
PIECE = 1 << 16
_MAX_DEPTH = 64
_CLOSING = {"[": "]", "{": "}"}
_SPACE = re.compile(r"[ \t\n\r]*")
_DELIMITER = re.compile(r"[ \t\n\r]*([,\]])[ \t\n\r]*")


class TooManyMembers(ValueError):
    pass


def parse(document: str | bytes, is_exact: bool = True, max_members: float = math.inf) -> Any:
    """Parse JSON, with a bare NaN or Infinity allowed. A mistake raises `ValueError`.

    With `is_exact`, which is several times slower, a number that a float would round to a whole
    one, or to infinity, is a `Decimal`.
    """
    try:
        if len(document) <= PIECE:
            if not is_exact:
                with contextlib.suppress(json.JSONDecodeError):
                    return _parse_quickly(document)
            return json.loads(document, parse_float=_number, object_pairs_hook=_object)
        if isinstance(document, bytes):
            document = document.decode(json.detect_encoding(document))
        return _LongDocument(document, is_exact, max_members).parse()
    except RecursionError:
        raise ValueError("the lists are nested too deeply") from None
    except DecimalException:
        raise ValueError("a number's exponent is out of range") from None


def may_have_dropped_a_member(text: bytes, parsed: Any) -> bool:
    """Whether only the exact parser can tell that no member came twice."""
    if (colons := text.count(b":")) == (len(parsed) if type(parsed) is dict else 0):
        return False
    try:
        return b"\\u003" in text or msgspec.json.encode(parsed).count(b":") != colons
    except (UnicodeEncodeError, RecursionError):
        return True


def _parse_quickly(text: str | bytes) -> Any:
    """Raises `JSONDecodeError` for all that it leaves to the exact parser."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        parsed = msgspec.json.decode(data := text.encode() if isinstance(text, str) else text)
        if not may_have_dropped_a_member(data, parsed):
            return parsed
    raise json.JSONDecodeError("", "", 0)


def _number(digits: str) -> float | Decimal:
    rounded = float(digits)
    if rounded % 1 > 0:
        return rounded
    exact = Decimal(digits)
    return rounded if exact == Decimal.from_float(rounded) else exact


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


_decoder = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object)


class _LongDocument:
    """Walks the containers that are longer than a piece, and leaves all else to a parser."""

    def __init__(self, text: str, is_exact: bool, max_members: float) -> None:
        self._text = text
        self._at = 0
        self._parsers: list[Callable[[str], Any]] = [] if is_exact else [_parse_quickly]
        self._parsers.append(_decoder.decode)
        self._max_members = max_members

    def parse(self) -> Any:
        value = self._value(0)
        if self._peek():
            raise json.JSONDecodeError("Extra data", self._text, self._at)
        return value

    def _peek(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _skip(self, character: str) -> bool:
        is_next = self._peek() == character
        self._at += is_next
        return is_next

    def _expect(self, character: str) -> None:
        if not self._skip(character):
            raise json.JSONDecodeError(f"Expecting {character!r} delimiter", self._text, self._at)

    def _value(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise RecursionError
        if self._skip("["):
            return [] if self._skip("]") else self._array(depth + 1)
        if self._skip("{"):
            return {} if self._skip("}") else self._members(depth + 1)
        value, self._at = _decoder.raw_decode(self._text, self._at)
        return value

    def _members(self, depth: int) -> dict[str, Any]:
        pairs: list[tuple[str, Any]] = []
        while len(pairs) < self._max_members:
            if self._peek() != '"':
                raise json.JSONDecodeError("Expecting property name", self._text, self._at)
            key = self._value(depth)
            self._expect(":")
            pairs.append((key, self._value(depth)))
            if self._skip("}"):
                return _object(pairs)
            self._expect(",")
        raise TooManyMembers(f"an object has more than {self._max_members} members")

    def _array(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while True:
            self._peek()
            piece = self._text[self._at : self._at + PIECE]
            if closing := _CLOSING.get(piece[:1]):
                # No such item ends after this, and finding that out would cost a whole parse.
                piece = piece[: piece.rfind(closing) + 2]
            some, length = self._together(piece) or _one_by_one(piece)
            self._at += length
            # The next item is longer than a piece, or has a mistake whose place is to be told.
            items += some or [self._value(depth)]
            if self._skip("]"):
                return items
            self._expect(",")

    def _together(self, piece: str) -> tuple[list[Any], int] | None:
        """The items at the start of a piece and their length, if a guess of their end is right."""
        closing = "}" if piece.startswith("{") else "]" * (len(piece) - len(piece.lstrip("[")))
        ends = [piece.find(f"{closing}]"), piece.rfind(f"{closing},")]
        for end in (each + len(closing) for each in ends if each >= 0):
            for parser in self._parsers:
                try:
                    return parser(f"[{piece[:end]}]"), end
                except json.JSONDecodeError:
                    pass
        return None


def _one_by_one(piece: str) -> tuple[list[Any], int]:
    items: list[Any] = []
    start = length = 0
    while True:
        try:
            item, end = _decoder.raw_decode(piece, start)
        except json.JSONDecodeError:
            return items, length
        # Without a delimiter, it may be a number that the piece cuts short.
        if (delimiter := _DELIMITER.match(piece, end)) is None:
            return items, length
        items.append(item)
        start, length = delimiter.end(), end
        if delimiter[1] == "]":
            return items, length
