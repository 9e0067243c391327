"""JSON as Triton reads and writes it, which allows a bare NaN and Infinity."""

import itertools
import json
import struct
from typing import Any, Generic, TypeVar

import msgspec

from ... import DataType, InvalidArgumentError, Tensor
from ..._tensor.json import to_lists, to_tensor
from .calls import MAX_RANK, MAX_VALUES
from .errors import TOO_LARGE, Refusal

_Message = TypeVar("_Message")

_FLOAT_TYPES = (DataType.FP16, DataType.BF16, DataType.FP32, DataType.FP64)
_CODES = {
    DataType.UINT8: "B",
    DataType.UINT16: "H",
    DataType.UINT32: "I",
    DataType.UINT64: "Q",
    DataType.INT8: "b",
    DataType.INT16: "h",
    DataType.INT32: "i",
    DataType.INT64: "q",
    DataType.FP16: "e",
    DataType.FP32: "f",
    DataType.FP64: "d",
}

encode = msgspec.json.Encoder().encode


class Decoder(Generic[_Message]):
    """Parses a body and checks it against a type."""

    def __init__(self, kind: type[_Message]) -> None:
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode

    def __call__(self, text: bytes) -> _Message:
        if len(text) > MAX_VALUES and sum(map(text.count, b",[{")) > MAX_VALUES:
            problem = f"the JSON has more than {MAX_VALUES} values: send the tensors as binary"
            raise Refusal(TOO_LARGE, problem)
        try:
            try:
                return self._decode(text)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                # msgspec knows no NaN. The slower parser does, and says on which line a mistake is.
                return msgspec.convert(json.loads(text), self._kind)
        except RecursionError:
            raise InvalidArgumentError("the JSON is nested too deeply") from None
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the request's JSON is not valid: {error}") from None


def flattened(data: list[Any]) -> list[Any]:
    """The elements of flat or nested data. Like Triton, it takes no shape from the nesting."""
    for _ in range(MAX_RANK):
        if not data or type(data[0]) is not list:
            return data
        if set(map(type, data)) != {list}:
            raise ValueError("the data mixes arrays and elements")
        data = list(itertools.chain.from_iterable(data))
    raise ValueError(f"the data is nested more than {MAX_RANK} deep")


def packed(elements: list[Any], data_type: DataType) -> bytes | Tensor:
    """The bytes of flat data. A number is rounded to a float type; nothing else may change."""
    kinds = set(map(type, elements))
    if bool in kinds and data_type is not DataType.BOOL:
        index = list(map(type, elements)).index(bool)
        raise ValueError(f"element {index} is a boolean, but the type is {data_type.name}")
    if code := _CODES.get(data_type):
        try:
            return struct.pack(f"<{len(elements)}{code}", *elements)
        except (struct.error, OverflowError):
            pass  # The general conversion names the element at fault.
    if int in kinds and data_type in _FLOAT_TYPES:
        elements = [float(each) if type(each) is int else each for each in elements]
    if data_type is DataType.BYTES and kinds != {str}:
        return to_tensor(elements, data_type)
    return Tensor.from_object(elements, data_type)


def elements_of(tensor: Tensor) -> bytes:
    """A tensor's data as a flat JSON array."""
    array = tensor.as_numpy().ravel()
    if tensor.data_type is DataType.BYTES:
        return encode(to_lists(array))
    elements = array.tolist()
    text = encode(elements)
    # msgspec writes null for what is not finite.
    return json.dumps(elements).encode() if b"n" in text else text
