"""Walks protobuf's wire format, where parsing a whole message would cost too much."""

import mmap
from collections.abc import Iterator

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def fields(data: memoryview | mmap.mmap, message: range) -> Iterator[tuple[int, range | None]]:
    """Each field's number, and where it lies if it has a length. Garbage raises `LookupError`."""
    at = message.start
    while at < message.stop:
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _DELIMITED:
            size, start = _varint(data, at)
            at = start + size
            yield number, range(start, min(at, message.stop))
        else:
            at = _varint(data, at)[1] if wire_type == _VARINT else at + _FIXED_SIZES[wire_type]
            yield number, None


def _varint(data: memoryview | mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise IndexError
