"""JSON as Triton reads and writes it, which allows a bare NaN and Infinity."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from ... import DataType, InvalidArgumentError, Tensor
from ..._tensor.json import to_lists, to_text
from ..._tensor.json_text import PIECE, TooManyMembers, parse
from .errors import TOO_LARGE, Refusal
from .limits import MAX_NAMES, MIN_VALUES

_Message = TypeVar("_Message")

OBJECT_WEIGHT = 16
# What each mark costs to parse, in numbers.
_WEIGHTS = {b",": 1, b"[": 1, b'"': 1, b"{": OBJECT_WEIGHT}

encode = msgspec.json.Encoder().encode


class Decoder(Generic[_Message]):
    """Parses a body and checks it against a type."""

    def __init__(self, kind: type[_Message]) -> None:
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode

    def __call__(
        self, text: bytes, max_values: int = MIN_VALUES, is_exact: bool = False
    ) -> _Message:
        if len(text) <= PIECE and not is_exact:
            try:
                return self._decode(text)
            except (msgspec.DecodeError, RecursionError, ValueError):
                pass  # The other parser knows NaN, and says on which line a mistake is.
        if len(text) > max_values // 4 and _weight(text) > max_values:
            raise Refusal(
                TOO_LARGE,
                f"the JSON has more than {max_values} values: "
                "send the tensors as binary, or raise --http-max-input-size",
            )
        try:
            return msgspec.convert(parse(text, is_exact, MAX_NAMES), self._kind)
        except TooManyMembers as error:
            raise Refusal(TOO_LARGE, str(error)) from None
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the request's JSON is not valid: {error}") from None


def _weight(text: bytes) -> int:
    return sum(text.count(mark) * weight for mark, weight in _WEIGHTS.items())


def encode_with_tensors(message: object, hold: Callable[[int], None] | None) -> bytes:
    """JSON in which each tensor is a flat array.

    With `hold`, it is made in pieces, so that other threads get turns, and `hold` is told the size
    of each.
    """
    if hold is None:
        return _encode_with_tensors(message)
    return _joined(_pieces(message), hold)


def encode_nested(array: Any, hold: Callable[[int], None] | None) -> bytes:
    """An array as nested lists of strict JSON. `hold` is as above."""
    return to_text(array) if hold is None else _joined(_nested_pieces(array), hold)


def _joined(pieces: Iterator[bytes], hold: Callable[[int], None]) -> bytes:
    held = []
    for piece in pieces:
        hold(len(piece))
        held.append(piece)
    return b"".join(held)


def _nested_pieces(array: Any) -> Iterator[bytes]:
    if array.size <= PIECE:
        yield to_text(array)
        return
    rows = PIECE * len(array) // array.size
    for start in range(0, len(array), rows or 1):
        yield b"," if start else b"["
        yield from (
            [to_text(array[start : start + rows])[1:-1]] if rows else _nested_pieces(array[start])
        )
    yield b"]"


def elements_of(tensor: Tensor) -> bytes:
    return _array(tensor.as_numpy().ravel(), tensor.data_type is DataType.BYTES)


_encode_with_tensors = msgspec.json.Encoder(
    enc_hook=lambda tensor: msgspec.Raw(elements_of(tensor))
).encode


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for number, (key, member) in enumerate(value.items()):
            yield b"," * bool(number) + encode(key) + b":"
            yield from _pieces(member)
        yield b"}"
    elif isinstance(value, list):
        yield b"["
        for number, item in enumerate(value):
            yield b"," * bool(number)
            yield from _pieces(item)
        yield b"]"
    elif isinstance(value, Tensor):
        array, is_text = value.as_numpy().ravel(), value.data_type is DataType.BYTES
        yield b"["
        for start in range(0, len(array), PIECE):
            yield b"," * bool(start) + _array(array[start : start + PIECE], is_text)[1:-1]
        yield b"]"
    else:
        yield encode(value)


def _array(array: Any, is_text: bool) -> bytes:
    if is_text:
        return encode(to_lists(array))
    elements = array.tolist()
    text = encode(elements)
    # msgspec writes null for what is not finite.
    return json.dumps(elements).encode() if b"n" in text else text
