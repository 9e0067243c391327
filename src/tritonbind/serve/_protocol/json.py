"""JSON as Triton reads and writes it, which allows a bare NaN and Infinity."""

import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from ... import DataType, InvalidArgumentError, Tensor
from ..._tensor.json import to_lists
from ..._tensor.json_text import PIECE, TooManyMembers, parse
from .errors import TOO_LARGE, Refusal
from .limits import MAX_NAMES, MIN_VALUES

_Message = TypeVar("_Message")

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
        if len(text) > max_values and sum(text.count(each) for each in b",[{") > max_values:
            raise Refusal(
                TOO_LARGE,
                f"the JSON has more than {max_values} values: "
                "send the tensors as binary, or raise --http-max-input-size",
            )
        try:
            return msgspec.convert(parse(text, None if is_exact else _quick, MAX_NAMES), self._kind)
        except TooManyMembers as error:
            raise Refusal(TOO_LARGE, str(error)) from None
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the request's JSON is not valid: {error}") from None


def _quick(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise json.JSONDecodeError("", "", 0) from None


def elements_of(tensor: Tensor, hold: Callable[[int], None] | None = None) -> bytes:
    """A tensor's data as a flat JSON array. `hold` is told the size of each piece as it is made."""
    array = tensor.as_numpy().ravel()
    is_text = tensor.data_type is DataType.BYTES
    if hold is None:
        return _array(array, is_text)
    pieces = []
    for start in range(0, len(array), PIECE):
        pieces.append(memoryview(_array(array[start : start + PIECE], is_text))[1:-1])
        hold(len(pieces[-1]))
    return b"[%b]" % b",".join(pieces)


def _array(array: Any, is_text: bool) -> bytes:
    if is_text:
        return encode(to_lists(array))
    elements = array.tolist()
    text = encode(elements)
    # msgspec writes null for what is not finite.
    return json.dumps(elements).encode() if b"n" in text else text
